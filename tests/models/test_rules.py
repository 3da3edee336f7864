from dataclasses import replace

import numpy as np
import pytest

from pipeline.features.featurizer import tile_columns
from pipeline.features.tensors import tile_padding
from pipeline.features.tile_sizes import compute_covers, tile_costs
from pipeline.formats.npz import read_npz
from pipeline.models.rules import rule_scores
from tests.features.builders import SWAPPED, USUAL, two_dots
from tests.networks import PRIOR, configured, example_of, format_1_example

CONFIG = configured()


@pytest.mark.parametrize(("swapped", "expected"), [(1, 1 + np.log(19)), (4, 0.05 * np.log(4))])
def test_the_rules_on_a_worked_example(swapped, expected):
    graph = two_dots([[SWAPPED, USUAL]] * swapped + [[USUAL, USUAL]] * (20 - swapped))
    rules = rule_scores(
        example_of(graph, configured("featurize.frequency.most_copies=null")), PRIOR
    )
    np.testing.assert_allclose(rules["counting"], [expected, 0])
    first, second = np.array([2 * 256 * 64, 2 * 64 * 10]) / (2 * 256 * 64 + 2 * 64 * 10)
    np.testing.assert_allclose(rules["padding"], first * np.array([64, 8]) + second * 12.8 * 4)


@pytest.mark.parametrize(
    ("itemsize", "rows", "padding"), [(2, 1, 4), (2, 2, 2), (2, 4, 1), (4, 1, 2), (1, 4, 2)]
)
def test_narrow_elements_pack_more_rows_into_the_least_tile(itemsize, rows, padding):
    assert tile_padding(512, rows, np.array(itemsize), CONFIG.featurize.tpu) == padding


def test_no_tile_of_a_real_kernel_exceeds_its_tensor(sample):
    paths = list(sample.glob("npz/tile/xla/*/*.npz"))
    assert len(paths) == 21
    for path in paths:
        for cover in compute_covers(example_of(read_npz(path), CONFIG)):
            assert (cover.tile <= cover.extent).all() and cover.waste.min() < 1.1, path


@pytest.mark.parametrize(("featurized", "waste"), [(format_1_example, 1352), (example_of, 1.3)])
def test_the_waste_of_a_real_reduce(sample, featurized, waste):
    example = featurized(read_npz(sample / "npz/tile/xla/valid/op_tuning_fusion.232.npz"), CONFIG)
    table = tile_columns(example)
    worst = np.exp(table.values[:, table.names.index("output_waste")].max())
    assert worst == pytest.approx(waste, rel=0.04)


def test_a_split_product_reads_its_operands_again(sample):
    """[32, 4096] x [4096, 1000], whole, and in 4 x 8 output tiles of 16 steps each."""
    example = example_of(read_npz(sample / "npz/tile/xla/train/op_tuning_fusion.205.npz"), CONFIG)
    bounds = np.zeros((2, 24), np.float32)
    bounds[:, [0, 1, 8, 9]] = [[125, 32, 4, 8], [16, 2, 1, 1]]
    tiled = replace(example, configs=replace(example.configs, bounds=bounds))
    costs = tile_costs(tiled, *compute_covers(tiled))
    out, lhs, rhs = example.sites.tensors.nbytes[-1]
    assert costs.steps.tolist() == [1, 4 * 8 * 16]
    np.testing.assert_allclose(
        costs.bytes_moved, [2 * out + lhs + rhs, 2 * out + 8 * lhs + 4 * rhs * 128 / 125], rtol=1e-5
    )
    assert costs.step_bytes[0] == out + lhs + rhs > 50 * costs.step_bytes[1]
