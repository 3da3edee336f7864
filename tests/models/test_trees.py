"""`model=lightgbm`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.sparse import csr_array

import pipeline
from pipeline.demo import programs
from pipeline.features.example import Choices
from pipeline.features.featurizer import layout_columns
from pipeline.features.moments import sample_columns
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph import opcodes
from pipeline.models.gnn.untrained import implied_copies
from pipeline.models.inference import score
from pipeline.models.serialization import from_bytes, to_bytes
from pipeline.models.trees.lightgbm_process import Pairs
from pipeline.models.trees.tables import config_names, part_names, tables_of
from pipeline.support.arrays import tau_between
from pipeline.training.fitting import NewNetwork, Schedule, fit_network
from tests.builders import layout_arrays, tile_arrays, with_nodes_shuffled
from tests.conftest import fail, quick, succeed
from tests.networks import (
    PRIOR,
    configured,
    example_of,
    storable,
    train,
    trained_on,
    training_graphs,
)
from tests.workflows.test_run import LAYOUT, rows

CONFIG = configured("model=lightgbm", "model.width=8", "train.layout.learning_rate=0.3")


def cnn(seed=0, change=lambda arrays: arrays):
    arrays = layout_arrays(seed, configs=400, family=programs.cnn)
    return example_of(graph_from_arrays(change(arrays)), CONFIG)


def scores(model, example, memory=np.inf):
    return score([model], [example], memory)[0][0]


@pytest.fixture(scope="module")
def model():
    return trained_on([cnn(seed) for seed in range(3)], CONFIG, 15)


def test_the_derivatives_are_those_of_the_loss():
    rng = np.random.default_rng(0)
    has = csr_array((rng.random((9, 5)) < 0.5).astype(float))
    pairs = Pairs(rng.integers(9, size=(2, 40)), rng.normal(size=9), has)
    costs = torch.tensor(rng.normal(size=5), requires_grad=True)
    total = torch.tensor(pairs.start) + torch.tensor(has.toarray()) @ costs
    expected = torch.nn.functional.softplus(total[pairs.configs[1]] - total[pairs.configs[0]])
    expected.sum().backward()
    loss, first, second = pairs.derivatives(costs.detach().numpy())
    assert loss == pytest.approx(expected.mean().item()) and (second > 0).all()
    np.testing.assert_allclose(first, costs.grad)


def test_a_configs_columns_are_those_of_its_sites_and_its_copies():
    example = cnn()
    names, tables = sample_columns(example).names, tables_of(example, PRIOR)
    table = dict(zip(config_names("layout", names), tables.configs.T, strict=True))
    configs = np.arange(len(example.configs))
    products = np.flatnonzero(opcodes.IS_PRODUCT[example.sites.opcode])
    by_site = [layout_columns(Choices(example, 0 * configs + i, configs)).values for i in products]
    given = np.mean(by_site, axis=0)[:, names.index("output_given")]
    wanted = {"output_given.products": given, "copied_bytes": implied_copies(example)[0]}
    for name, values in wanted.items():
        centred = values - np.average(values, weights=example.configs.counts)
        assert np.ptp(values) > 0.01
        np.testing.assert_allclose(table[name], centred, atol=1e-4)
    assert tables.parts.columns.shape[1] == len(set(part_names(names)))


def test_it_learns_what_is_no_sum_over_options():
    """The runtime is the distance from the graph's mean padding, in either direction."""
    example = cnn()
    names = config_names("layout", sample_columns(example).names)
    padding = tables_of(example, PRIOR).configs[:, names.index("output_padding.products")]
    example = replace(example, runtime=1 + np.abs(padding.astype(float)))
    held = np.arange(len(example.configs)) % 3 == 0
    hidden = replace(example, runtime=np.where(held, np.nan, example.runtime))
    said = scores(trained_on([hidden], CONFIG, 60), example)
    assert tau_between(said[held], example.runtime[held]) > 0.35


def test_it_learns_tile_sizes_that_the_rule_gets_wrong():
    kernels = [example_of(graph_from_arrays(tile_arrays(seed)), CONFIG) for seed in range(21)]
    *known, unseen = (replace(each, runtime=1 / each.runtime) for each in kernels)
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
    without.options = replace(model.options, prior_weight=0)
    added = scores(model, other) - scores(without, other)
    np.testing.assert_allclose(added, 32 * tables_of(other, PRIOR).prior, atol=1e-6)
    np.testing.assert_array_equal(scores(model, cnn()), scores(without, cnn()))


def test_training_again_goes_on_from_the_trees_that_it_has():
    example = cnn()
    short = trained_on([example], CONFIG, 2)
    before, leaves = tau_between(scores(short, example), example.runtime), short.size
    train(short, [example], CONFIG, 2)
    assert short.size > leaves and tau_between(scores(short, example), example.runtime) > before


def test_it_stops_when_its_time_is_up():
    schedule = Schedule("test", CONFIG.train, 500, 0, seconds=0)
    graphs, new = training_graphs([cnn()]), NewNetwork(CONFIG.model)
    _, history = fit_network(new, graphs, schedule, CONFIG.resources)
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
