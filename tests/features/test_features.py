from dataclasses import replace

import numpy as np
import pytest

from pipeline.demo import programs
from pipeline.features.dots import Dot, dot_solutions, read_operands
from pipeline.features.example import Choices
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.features.filler import fill_lists, ranks
from pipeline.formats.hlo import Module
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.formats.protobuf import read_protobuf
from pipeline.graph import opcodes
from tests.builders import layout_arrays
from tests.networks import configured, example_of, format_1_example

CONFIG = configured()


def padded(graph, padding="all"):
    return fill_lists(graph, ranks(graph.node_feat), np.arange(len(graph.opcode)), padding)


def two_dots(layouts):
    """[2, 256] x [256, 64], tanh, then x [64, 10]. `layouts` is (configs, 2 sites, 3 slots, 2)."""
    program = programs.Program(np.random.default_rng(0), 1)
    hidden = program.dense(program.add("parameter", (2, 256)), 64, "first")
    program.dense(program.add("tanh", (2, 64), hidden), 10, "second")
    slots = np.pad(layouts, [(0, 0)] * 3 + [(0, 4)], constant_values=-1).reshape(-1, 2, 18)
    runs = {"node_config_feat": slots, "config_runtime": np.ones(len(slots))}
    ids = {"node_config_ids": np.array([site.row for site in program.sites])}
    return graph_from_arrays(Module(program.module).arrays() | runs | ids)


def columns_by_row(graph, site, config=CONFIG, featurized=example_of):
    example, number = featurized(graph, config), graph.configs.merged()[1]
    table = layout_columns(Choices(example, np.full(len(number), site), number))
    return dict(zip(table.names, table.values.T, strict=True))


USUAL, SWAPPED = [[1, 0]] * 3, [[0, 1], [1, 0], [1, 0]]


def test_padding_tells_axis_0_from_filler():
    graph = two_dots([[USUAL, USUAL]])
    assert padded(graph)[0, 134:].tolist() == [1, 0, -1, -1, -1, -1]
    assert padded(graph)[0, 21:27].tolist() == [2, 256, -1, -1, -1, -1]
    assert padded(graph, "axes")[0, 21:27].tolist() == [2, 256, 0, 0, 0, 0]
    np.testing.assert_array_equal(padded(graph, "none"), graph.node_feat)


def test_padding_equals_that_of_the_protobufs(sample):
    expected = list(sample.glob("expected/minus_one/*.npz"))
    assert len(expected) == 16
    for path in expected:
        graph = read_npz(next(sample.glob(f"npz/**/{path.name}")))
        np.testing.assert_array_equal(padded(graph), np.load(path)["node_feat"], path.name)


def test_dot_dimensions_from_shapes():
    assert dot_solutions((7, 5, 3), (7, 2, 5), (7, 2, 3)) == (Dot(True, (2,), (1,), (0,), (0,)),)
    assert len(dot_solutions((4, 4), (4, 4), (4, 4))) > 1
    assert dot_solutions((2, 3), (4, 5), (6, 7)) == ()


def test_real_convolutions_get_their_operand_order(sample):
    (converted,) = read_protobuf(sample / "protos/module_tuning_data_layout.pb")
    graph = converted.graph
    inferred = read_operands(replace(graph, exact=None), ranks(graph.node_feat))
    sure = (graph.opcode == opcodes.CONVOLUTION) & ~inferred.ambiguous
    assert sure.sum() > 40
    np.testing.assert_array_equal(inferred.rows[sure], graph.exact.operands[sure])


def test_physical_columns_of_a_worked_example():
    graph = two_dots([[USUAL, USUAL], [SWAPPED, USUAL]])
    first = columns_by_row(graph, 0)
    np.testing.assert_allclose(np.exp(first["output_minor_size"]), [64, 2], rtol=1e-5)
    np.testing.assert_allclose(np.exp(first["output_padding"]), [4, 64], rtol=1e-5)  # to 4 rows
    np.testing.assert_allclose(np.exp(first["output_needless_padding"]), [1, 16], rtol=1e-5)
    assert first["output_minor_is_row"].tolist() == [0, 1]
    second = columns_by_row(graph, 1, featurized=format_1_example)
    assert second["operand_mismatch_0"].tolist() == [0, 1]  # seen through the tanh


def test_frequency_counts_duplicates():
    graph = two_dots([[USUAL, USUAL]] * 3 + [[SWAPPED, USUAL]])
    assert example_of(graph, CONFIG).frequencies.share[:2].tolist() == [0.25, 0.75]
    shares = np.exp(columns_by_row(graph, 0, featurized=format_1_example)["output_frequency"])
    np.testing.assert_allclose(shares, [0.75, 0.75, 0.75, 0.25], atol=2e-3)


@pytest.mark.parametrize(
    ("group", "column"),
    [
        ("dots", "output_minor_is_row"),
        ("physical", "output_padding"),
        ("frequency", "output_rarity"),
    ],
)
def test_each_group_is_a_switch(group, column):
    graph = two_dots([[USUAL, USUAL]])
    assert column in columns_by_row(graph, 0)
    assert column not in columns_by_row(graph, 0, configured(f"featurize.groups.{group}=false"))


def test_hiding_operand_slots_keeps_the_outputs():
    graph = graph_from_arrays(layout_arrays())
    hidden = graph.configs.without_operand_slots().expand()
    np.testing.assert_array_equal(hidden[..., :6], graph.configs.expand()[..., :6])
    assert (hidden[..., 6:] == -1).all()


def test_tile_counts_follow_the_physical_shape():
    program = programs.Program(np.random.default_rng(0), 1)
    program.add("parameter", (32, 5, 5, 256))
    arrays = Module(program.module).arrays()
    arrays["node_feat"][0, 134:138] = [3, 0, 2, 1]  # covered whole by the bounds [5, 5, 4, 2]
    bounds = np.zeros((1, 24))
    bounds[0, 8:12] = [2, 5, 1, 2]
    graph = graph_from_arrays(arrays | {"config_feat": bounds, "config_runtime": np.ones(1)})
    table = tile_columns(example_of(graph, CONFIG))
    row = dict(zip(table.names, table.values[0], strict=True))
    assert np.exp(row["output_tiles"]) == pytest.approx(3 * 4)
    assert row["output_remainder_3"] == pytest.approx(0.5)


def test_equal_sizes_do_not_multiply_the_readings_of_a_dot():
    solutions = dot_solutions((4,) * 6, (4,) * 6, (4,) * 6)
    assert solutions[0] == Dot(False, (5,), (4,), (0, 1, 2, 3), (0, 1, 2, 3))
    assert 1 < len(solutions) < 100_000  # with every order of the batch axes, over a million
