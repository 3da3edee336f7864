import numpy as np
import pytest

from pipeline.demo import programs
from pipeline.features.copies import describe_copies, find_copy_edges
from pipeline.features.example import PRODUCER_KINDS
from pipeline.formats.hlo import Module
from pipeline.formats.npz import graph_from_arrays
from tests.networks import configured, example_of

CONFIG = configured()


def example_with(program, layouts):
    """`layouts` is (configs, sites, 3 slots, 2)."""
    slots = np.pad(layouts, [(0, 0)] * 3 + [(0, 4)], constant_values=-1)
    runs = {
        "node_config_feat": slots.reshape(len(slots), -1, 18),
        "config_runtime": np.ones(len(slots)),
        "node_config_ids": np.array([site.row for site in program.sites]),
    }
    return example_of(graph_from_arrays(Module(program.module).arrays() | runs), CONFIG)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_mismatch_is_seen_through_many_operations_with_its_axes_mapped(transposed):
    program = programs.Program(np.random.default_rng(0), 100)
    x = program.activation(program.dense(program.add("parameter", (48, 256)), 64, "first"))
    if transposed:
        x = program.add("transpose", (64, 48), x, dimensions=[1, 0])
    program.dense(x, 10, "second")
    usual, swapped = [1, 0], [0, 1]
    example = example_with(program, [[[usual] * 3] * 2, [[swapped, usual, usual], [usual] * 3]])
    producers = example.sites.producers
    rows = zip(producers.site, producers.slot, producers.kind, producers.distance, strict=True)
    assert [
        (site, slot, PRODUCER_KINDS[kind], distance) for site, slot, kind, distance in rows
    ] == [
        (0, 1, "parameter", 0),
        (0, 2, "parameter", 0),
        (1, 1, "product", 101 + transposed),
        (1, 2, "parameter", 0),
    ]
    (edge,) = find_copy_edges(example)
    *_, terms = describe_copies(example, np.array([edge, edge]), np.arange(2))
    made_minor = example.layouts.expand()[:, 0, 0]
    assert (terms[:, 0] > 0).tolist() == (made_minor == int(transposed)).tolist()


def test_a_hub_adds_no_copy_edges():
    program = programs.Program(np.random.default_rng(0), 1)
    made = [program.dense(program.add("parameter", (8, 16)), 24, i) for i in range(40)]
    hub = program.add("tanh", (8, 24), program.add("add", (8, 24), *made))
    for i in range(40):
        program.dense(hub, 32, -i)
    flips = np.random.default_rng(0).integers(2, size=(30, 80, 3, 1))
    assert len(find_copy_edges(example_with(program, np.concatenate([flips, 1 - flips], -1)))) == 0
