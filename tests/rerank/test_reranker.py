import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pipeline.demo import programs
from pipeline.features.example import Choices
from pipeline.features.featurizer import layout_columns
from pipeline.features.moments import sample_columns
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph import opcodes
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import candidates, option_rows
from pipeline.rerank.fitting import Fitter, HeldOut
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays, tile_arrays
from tests.networks import PRIOR, configured, example_of

CONFIG = configured("rerank.trees=30", "rerank.learning_rate=0.2")


def columns(example, scores, memory=np.inf):
    network = NetworkScores(scores, 0)
    return candidates(example, network, PRIOR, CONFIG.rerank, memory, with_pairs=True)


def fitted(make, graphs, network, pairs=500):
    """A reranker on `graphs` graphs, and the columns of one more."""
    examples = [example_of(graph_from_arrays(make(seed)), CONFIG) for seed in range(graphs + 1)]
    *tables, unseen = (columns(example, network(example)) for example in examples)
    names, kind = list(sample_columns(examples[0]).names), examples[0].kind
    held = [HeldOut(f"design {i}", i % 3, partial(replace, t)) for i, t in enumerate(tables)]
    return Fitter(kind, names, replace(CONFIG.rerank, pairs=pairs), 0).fit(held).reranker, unseen


def noise(example):
    return np.random.default_rng(len(example.opcode)).random(len(example.runtime))


CNN = partial(layout_arrays, configs=400, family=programs.cnn)


@pytest.mark.parametrize(
    ("make", "graphs", "pairs", "rerankers"),
    [(CNN, 9, 500, 2), (CNN, 9, 0, 1), (tile_arrays, 30, 0, 1)],
)
def test_each_learns_where_the_network_knows_nothing(make, graphs, pairs, rerankers):
    reranker, unseen = fitted(make, graphs, noise, pairs)
    (scores,) = reranker.scores([unseen])
    assert len(scores) == rerankers
    assert all(kendall_tau(ranking_of(each, 0), unseen.runtime) > 0.3 for each in scores)


def test_the_errors_on_new_architectures_do_not_correct_a_familiar_one():
    reranker, unseen = fitted(partial(layout_arrays, family=programs.cnn), 4, noise, pairs=0)
    (new,), (familiar,) = reranker.scores([unseen, replace(unseen, familiarity=1)])
    assert tau_between(new, unseen.network) < 0.95
    assert tau_between(familiar, unseen.network) == pytest.approx(1)


def test_a_kernels_other_configs_follow_its_shortlist_in_the_networks_order():
    reranker, unseen = fitted(partial(tile_arrays, configs=200), 3, noise)
    order = unseen.network.argsort()
    ((scores,),) = reranker.scores([replace(unseen, rows=order[:8], features=unseen.features[:8])])
    assert len(order) > 12 and (scores.argsort()[8:] == order[8:]).all()


def test_a_long_list_gives_the_option_rows_of_all_its_configs():
    example = example_of(graph_from_arrays(layout_arrays(configs=6000, search="default")), CONFIG)
    effects = np.random.default_rng(0).random(len(example.layouts.options)) ** 4
    network = NetworkScores(np.log1p(example.layouts.summed(effects)), 0)
    sampled = option_rows(example, network, PRIOR, CONFIG.rerank)
    whole = option_rows(example, network, PRIOR, replace(CONFIG.rerank, fitted_configs=10**6))
    assert len(example.configs) > 3000
    np.testing.assert_allclose(sampled[:, :16], whole[:, :16], atol=0.02)
    assert np.median(np.abs(sampled - whole), axis=0).max() < 0.1


def test_lists_beyond_lightgbms_query_limit():
    reranker, unseen = fitted(partial(layout_arrays, configs=16_000), 3, noise)
    scores = np.array(reranker.scores([unseen])[0])
    assert scores.shape[1] > 10_000 and np.isfinite(scores).all()


@pytest.mark.parametrize("memory", [1, np.inf])
def test_the_table_is_the_mean_over_sites(memory):
    example = example_of(graph_from_arrays(layout_arrays()), CONFIG)
    configs = np.arange(len(example.configs))
    products = np.flatnonzero(opcodes.IS_PRODUCT[example.sites.opcode])
    rows = [Choices(example, np.full(len(configs), site), configs) for site in products]
    mean = np.mean([layout_columns(each).values for each in rows], axis=0)
    table = columns(example, example.runtime, memory).features
    centred = mean - np.average(mean, axis=0, weights=example.configs.counts)
    np.testing.assert_allclose(table[:, : mean.shape[1]], centred, atol=1e-4)


def test_torch_and_lightgbm_never_share_a_process(run, data):
    script = f"""
import sys, pipeline, psutil
graph = pipeline.read_graph({str(data / "npz/tile/xla/test/kernel13.npz")!r})
pipeline.load({str(run.out)!r}).score_table(graph, None, None, whole=True)
assert "torch" in sys.modules and "lightgbm" not in sys.modules
assert any("lightgbm" in m.path for c in psutil.Process().children() for m in c.memory_maps())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    helper = (
        "import sys, pipeline.rerank.lightgbm_process, lightgbm; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", helper], check=True)
