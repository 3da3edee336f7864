from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import pipeline
from pipeline.demo import programs
from pipeline.features.moments import sample_columns
from pipeline.formats.npz import graph_from_arrays
from pipeline.models.inference import score_examples
from pipeline.models.serialization import from_bytes, to_bytes
from pipeline.models.trees.tables import build_tables, config_names
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays, tile_arrays, with_nodes_shuffled
from tests.conftest import fail, quick, succeed
from tests.models.trees.builders import CONFIG, cnn
from tests.networks import (
    PRIOR,
    example_of,
    storable,
    train,
    trained_on,
)
from tests.runs import LAYOUT, rows


def scores(model, example, memory=np.inf):
    return score_examples([model], [example], memory)[0][0]


@pytest.fixture(scope="module")
def model():
    return trained_on([cnn(seed) for seed in range(3)], CONFIG, 15)


def test_it_learns_what_is_no_sum_over_options():
    """The runtime is the distance from the graph's mean padding, in either direction."""
    example = cnn()
    names = config_names("layout", sample_columns(example).names)
    padding = build_tables(example, PRIOR).configs[:, names.index("output_padding.products")]
    example = replace(example, runtime=1 + np.abs(padding.astype(float)))
    held = np.arange(len(example.configs)) % 3 == 0
    hidden = replace(example, runtime=np.where(held, np.nan, example.runtime))
    predicted = scores(trained_on([hidden], CONFIG, 60), example)
    assert tau_between(predicted[held], example.runtime[held]) > 0.35


def test_it_learns_tile_sizes_that_the_rule_gets_wrong():
    kernels = [example_of(graph_from_arrays(tile_arrays(seed)), CONFIG) for seed in range(21)]
    *known, unseen = (replace(kernel, runtime=1 / kernel.runtime) for kernel in kernels)
    assert tau_between(scores(trained_on(known, CONFIG, 150), unseen), unseen.runtime) > 0.3


def test_scores_depend_on_neither_the_memory_nor_the_nodes_order_nor_storing(model):
    whole, stored = scores(model, cnn()), to_bytes(storable(model, CONFIG))
    assert tau_between(whole, cnn().runtime) > 0.7
    np.testing.assert_allclose(scores(model, cnn(), 2**20), whole)
    np.testing.assert_allclose(scores(from_bytes(stored, model.device).network, cnn()), whole)
    shuffled = cnn(change=with_nodes_shuffled)
    np.testing.assert_allclose(np.sort(scores(model, shuffled)), np.sort(whole), atol=1e-5)


def test_on_a_new_architecture_the_prior_counts(model):
    other = example_of(graph_from_arrays(layout_arrays(family=programs.transformer)), CONFIG)
    without = from_bytes(to_bytes(storable(model, CONFIG)), model.device).network
    without.settings = replace(model.settings, prior_weight=0)
    added = scores(model, other) - scores(without, other)
    np.testing.assert_allclose(added, 32 * build_tables(other, PRIOR).prior, atol=1e-6)
    np.testing.assert_array_equal(scores(model, cnn()), scores(without, cnn()))


def test_training_again_goes_on_from_the_trees_that_it_has():
    example = cnn()
    short = trained_on([example], CONFIG, 2)
    before, leaves = tau_between(scores(short, example), example.runtime), short.size
    train(short, [example], CONFIG, 2)
    assert short.size > leaves and tau_between(scores(short, example), example.runtime) > before


def test_it_stops_when_its_time_is_up():
    example = cnn()
    history = train(trained_on([example], CONFIG, 1), [example], CONFIG, 500, deadline=0)
    assert history.out_of_time and len(history.losses) == 1


def test_a_run_with_no_network(data, cache, tmp_path):
    out, overrides = tmp_path / "run", [*quick(data, tmp_path / "run", cache), "model=lightgbm"]
    assert len(pipeline.run([*overrides, "dry_run=true"])["networks"]) == 2
    succeed("run", *overrides, "submit.report=true")
    succeed("rank", out, *data.glob("npz/**/test"), "-o", tmp_path / "a.csv")
    assert rows(tmp_path / "a.csv") == rows(out / "submission.csv")
    table = pl.DataFrame(pipeline.read_run(out)["importances"].to_dict("list"))
    shares = table.group_by("trees").agg(pl.col("share").sum())
    trees = dict.fromkeys(["layout parts", "layout configs", "tile configs"], pytest.approx(1))
    assert dict(shares.iter_rows()) == trees and "copy.minor_differs" in table["column"]

    graph = data / "npz/layout/xla/default/valid/held.out.npz"
    assert "only ranks" in succeed("explain", out, graph, "--config", 1).err
    command = ["compress", f"bundle={out}", f"data.root={data}", f"out={tmp_path}/small", LAYOUT]
    assert "only a network has weights" in fail(*command, f"cache={cache}", "compress=int8")
