from dataclasses import replace

import numpy as np
import pytest

from pipeline.features.baselines import rule_scores
from pipeline.features.featurizer import tile_columns
from pipeline.features.tile_sizes import covers, tile_costs
from pipeline.formats.npz import graph_from_arrays, read_npz
from tests.builders import layout_arrays
from tests.features.test_features import SWAPPED, USUAL, two_dots
from tests.networks import configured, example_of

CONFIG = configured()


@pytest.mark.parametrize(("swapped", "expected"), [(1, 1 + np.log(19)), (4, 0.05 * np.log(4))])
def test_the_rules_on_a_worked_example(swapped, expected):
    graph = two_dots([[SWAPPED, USUAL]] * swapped + [[USUAL, USUAL]] * (20 - swapped))
    rules = rule_scores(example_of(graph, CONFIG))
    np.testing.assert_allclose(rules["counting"], [expected, 0])
    first, second = np.array([2 * 256 * 64, 2 * 64 * 10]) / (2 * 256 * 64 + 2 * 64 * 10)
    np.testing.assert_allclose(rules["padding"], first * np.array([64, 8]) + second * 12.8 * 4)


@pytest.mark.parametrize(
    ("search", "configs", "low", "high"),
    [
        ("default", 1000, 0.95, 1),
        ("random", 1000, 0, 0),
        ("random", 30, 0, 0.1),
        ("default", 3, 0, 0.01),
    ],
)
def test_the_evidence_of_a_search(search, configs, low, high):
    example = example_of(graph_from_arrays(layout_arrays(search=search, configs=configs)), CONFIG)
    assert low <= example.search_evidence <= high


def test_copies_of_a_few_configs_are_no_evidence():
    example = example_of(graph_from_arrays(layout_arrays(configs=3)), CONFIG)
    counts = np.ones(len(example.configs), int)
    counts[0] = 5000
    assert replace(example, configs=replace(example.configs, counts=counts)).search_evidence < 0.01


def test_the_evidence_in_real_files(sample):
    for path in sample.glob("npz/layout/*/*/*/*.npz"):
        evidence = example_of(read_npz(path).sampled(1000), CONFIG).search_evidence
        assert evidence > 0.95 if path.parts[-3] == "default" else evidence == 0, path


def test_no_tile_of_a_real_kernel_exceeds_its_tensor(sample):
    paths = list(sample.glob("npz/tile/xla/*/*.npz"))
    assert len(paths) == 21
    for path in paths:
        for cover in covers(example_of(read_npz(path), CONFIG)):
            assert (cover.tile <= cover.extent).all() and cover.waste.min() < 1.1, path


@pytest.mark.parametrize(("revision", "waste"), [(1, 1352), (2, 1.3)])
def test_the_waste_of_a_real_reduce(sample, revision, waste):
    config = configured(f"featurize.revision={revision}")
    example = example_of(read_npz(sample / "npz/tile/xla/valid/op_tuning_fusion.232.npz"), config)
    table = tile_columns(example)
    worst = np.exp(table.values[:, table.names.index("output_waste")].max())
    assert worst == pytest.approx(waste, rel=0.04)


def test_a_split_product_reads_its_operands_again(sample):
    """[32, 4096] x [4096, 1000], whole, and in 4 x 8 output tiles of 16 steps each."""
    example = example_of(read_npz(sample / "npz/tile/xla/train/op_tuning_fusion.205.npz"), CONFIG)
    bounds = np.zeros((2, 24), np.float32)
    bounds[:, [0, 1, 8, 9]] = [[125, 32, 4, 8], [16, 2, 1, 1]]
    tiled = replace(example, configs=replace(example.configs, bounds=bounds))
    costs = tile_costs(tiled, *covers(tiled))
    out, lhs, rhs = example.sites.tensors.nbytes[-1]
    assert costs.steps.tolist() == [1, 4 * 8 * 16]
    np.testing.assert_allclose(
        costs.bytes_moved, [2 * out + lhs + rhs, 2 * out + 8 * lhs + 4 * rhs * 128 / 125], rtol=1e-5
    )
    assert costs.step_bytes[0] == out + lhs + rhs > 50 * costs.step_bytes[1]
