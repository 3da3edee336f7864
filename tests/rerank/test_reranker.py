import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pipeline.demo import programs
from pipeline.features.moments import sample_columns
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import build_rerank_table
from pipeline.rerank.fitting import fit_reranker, label_rows
from tests.builders import layout_arrays, tile_arrays
from tests.networks import PRIOR, configured, example_of

CONFIG = configured("rerank.trees=30", "rerank.learning_rate=0.2")


def columns(example, scores, options=CONFIG.rerank):
    return build_rerank_table(example, NetworkScores(scores, 0), PRIOR, options, [])


def fitted(make, graphs, further=None):
    """The fit to `graphs` graphs on which the network is noise, and one more with its runtimes."""
    examples = [example_of(graph_from_arrays(make(seed)), CONFIG) for seed in range(graphs + 1)]
    *tables, unseen = (
        columns(e, noise(e)).with_further_models([further(e)] if further else []) for e in examples
    )
    names, kind = list(sample_columns(examples[0]).names), examples[0].kind
    rows = [label_rows(table, e.runtime, 1) for table, e in zip(tables, examples, strict=False)]
    folds = [rows[fold::3] for fold in range(3)]
    further_models = ["other"] if further else []
    fit = fit_reranker(kind, folds, names, further_models, CONFIG.rerank, 0)
    return fit, unseen, examples[-1].runtime


def noise(example):
    return np.random.default_rng(len(example.opcode)).random(len(example.runtime))


def tau(fit, graph, runtime):
    return kendall_tau(ranking_of(fit.reranker.score([graph])[0], 0), runtime)


def cnn_with_hidden_effects(seed):
    """No column tells of these runtimes."""
    arrays = CNN(seed)
    configs = graph_from_arrays(arrays).configs
    effects = np.random.default_rng(seed).random(len(configs.options))
    return arrays | {"config_runtime": (1e6 * configs.sum_by_config(effects)).astype(np.int64)}


def kernel_with_hidden_runtimes(seed):
    return tile_arrays(seed) | {"config_runtime": np.random.default_rng(seed).permutation(30) + 99}


CNN = partial(layout_arrays, configs=400, family=programs.cnn)


@pytest.mark.parametrize(("make", "graphs"), [(CNN, 9), (tile_arrays, 30)])
def test_it_learns_where_the_network_knows_nothing(make, graphs):
    assert tau(*fitted(make, graphs)) > 0.3


@pytest.mark.parametrize(
    ("make", "graphs"), [(cnn_with_hidden_effects, 9), (kernel_with_hidden_runtimes, 30)]
)
def test_it_learns_what_only_a_further_model_knows(make, graphs):
    fit, unseen, runtime = fitted(make, graphs, further=lambda example: example.runtime)
    assert tau(fit, unseen, runtime) > 0.45 > 0.25 > tau(*fitted(make, graphs))
    (gains,) = fit.importances.values()
    assert max(gains, key=gains.get).startswith("other_rank") and "disagreement" in gains


def test_the_trees_that_score_a_fold_never_read_its_labels():
    examples = [example_of(graph_from_arrays(CNN(seed)), CONFIG) for seed in range(3)]
    names = list(sample_columns(examples[0]).names)
    folds = [[label_rows(columns(e, noise(e)), e.runtime, 1)] for e in examples]
    before = fit_reranker("layout", folds, names, [], CONFIG.rerank, 0).by_fold
    folds[1] = [rows._replace(labels=-rows.labels) for rows in folds[1]]
    after = fit_reranker("layout", folds, names, [], CONFIG.rerank, 0).by_fold
    assert [old == new for old, new in zip(before, after, strict=True)] == [False, True, False]


def test_a_kernels_grades_tell_small_slowdowns_apart_and_leave_out_the_unmeasured():
    example = example_of(graph_from_arrays(tile_arrays(0)), CONFIG)
    table = columns(example, np.arange(len(example.runtime), dtype=float))
    runtime = np.full(len(example.runtime), np.nan)
    runtime[:6] = [1.002, 1, np.nan, 1.01, 1.1, 50]
    assert label_rows(table, runtime, 1).labels.tolist() == [11, 12, 8, 4, 0]


def test_a_kernels_other_configs_follow_its_shortlist_in_the_networks_order():
    fit, unseen, _ = fitted(partial(tile_arrays, configs=200), 3)
    order = unseen.network.argsort()
    (scores,) = fit.reranker.score([replace(unseen, rows=order[:8], columns=unseen.columns[:8])])
    assert len(order) > 12 and (scores.argsort()[8:] == order[8:]).all()


def test_a_long_list_gives_the_option_rows_of_all_its_configs():
    example = example_of(graph_from_arrays(layout_arrays(configs=6000, search="default")), CONFIG)
    effects = np.random.default_rng(0).random(len(example.layouts.options)) ** 4
    scores = np.log1p(example.layouts.sum_by_config(effects))
    sampled = columns(example, scores).columns
    whole = columns(example, scores, replace(CONFIG.rerank, fitted_configs=10**6)).columns
    assert len(example.configs) > 3000
    np.testing.assert_allclose(sampled[:, :16], whole[:, :16], atol=0.02)
    assert np.median(np.abs(sampled - whole), axis=0).max() < 0.1


def test_torch_and_lightgbm_never_share_a_process(run, data):
    script = f"""
import sys, pipeline, psutil
graph = pipeline.read_graph({str(data / "npz/tile/xla/test/kernel13.npz")!r})
pipeline.load({str(run.out)!r}).score_table(graph, None, None, whole=True)
assert "torch" in sys.modules and "lightgbm" not in sys.modules
assert any("lightgbm" in m.path for c in psutil.Process().children() for m in c.memory_maps())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    helper = "import sys, pipeline.models.trees.lightgbm_process; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", helper], check=True)
