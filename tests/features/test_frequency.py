"""What the candidates say of their search, and what a user says of them."""

from dataclasses import replace

import numpy as np
import pytest

import pipeline
from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays, read_npz
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays, save, with_configs
from tests.conftest import fail, succeed
from tests.features.builders import SWAPPED, USUAL, columns_by_row, two_dots
from tests.networks import configured, example_of, format_1_example

CONFIG = configured()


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
    paths = list(sample.glob("npz/layout/*/*/*/*.npz"))
    assert len(paths) == 11
    for path in paths:
        evidence = example_of(read_npz(path).sample_configs(1000), CONFIG).search_evidence
        assert evidence > 0.95 if path.parts[-3] == "default" else evidence == 0, path


def cnn(search):
    return layout_arrays(family=programs.cnn, configs=480, search=search)


@pytest.mark.parametrize("search", ["random", "default"])
@pytest.mark.parametrize(("added", "free"), [(1, True), (5, True), (30, False)])
def test_a_few_odd_or_repeated_configs_leave_the_others_order(run, search, added, free):
    arrays, bundle = cnn(search), pipeline.load(run.out)
    longer = with_configs(arrays, [*range(480), *[7] * added])
    if free:
        longer["node_config_feat"][480:] = -1
    assert tau_between(bundle.score(longer)[:480], bundle.score(arrays)) > 0.95


def test_history_says_what_the_candidates_are(run):
    bundle = pipeline.load(run.out)
    for search, searched in [("random", False), ("default", True)]:
        judged, told, denied = (
            bundle.score(cnn(search), history=history) for history in (None, searched, not searched)
        )
        assert tau_between(judged, told) > 0.99 > tau_between(judged, denied)


def test_a_random_file_reads_the_default_file_beside_it(run, tmp_path):
    bundle, tree = pipeline.load(run.out), tmp_path / "npz/layout/xla"
    path = save(tree / "random/test/a.npz", cnn("random"))
    alone = bundle.score(path)
    save(tree / "default/test/a.npz", layout_arrays(search="default"))  # another graph
    np.testing.assert_array_equal(bundle.score(path), alone)
    with pytest.raises(pipeline.InputError, match="another graph"):
        bundle.score(path, history=tree / "default/test/a.npz")

    unlabelled = cnn("default") | {"config_runtime": np.zeros(480)}
    other = save(tree / "default/test/a.npz", unlabelled)
    paired = bundle.score(cnn("random"), history=cnn("default"))
    np.testing.assert_array_equal(bundle.score(path), paired)
    np.testing.assert_array_equal(bundle.score(path, history=False), alone)

    def ranked(*flags):
        succeed("rank", run.out, path, "-o", tmp_path / "out.csv", *flags)
        return (tmp_path / "out.csv").read_text()

    assert ranked() == ranked("--history", other) != ranked("--history", "False")
    assert "missing.npz" in fail(
        "rank", run.out, path, "-o", other.parent / "x", "--history", "missing.npz"
    )


def test_frequency_counts_duplicates():
    graph = two_dots([[USUAL, USUAL]] * 3 + [[SWAPPED, USUAL]])
    assert example_of(graph, CONFIG).frequencies.share[:2].tolist() == [0.25, 0.75]
    shares = np.exp(columns_by_row(graph, 0, featurize=format_1_example)["output_frequency"])
    np.testing.assert_allclose(shares, [0.75, 0.75, 0.75, 0.25], atol=2e-3)
