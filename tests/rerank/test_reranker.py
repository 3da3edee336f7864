import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from pipeline.features.featurizer import layout_columns
from pipeline.features.moments import sample_columns
from pipeline.features.views import Choices
from pipeline.formats.npz import graph_from_arrays
from pipeline.graph import opcodes
from pipeline.metrics import kendall_tau, ranking_of
from pipeline.rerank.fitting import Fitter, HeldOut
from pipeline.rerank.reranker import blended
from pipeline.rerank.tables import Candidates, candidates
from tests.builders import layout_arrays, tile_arrays
from tests.networks import configured, example_of

CONFIG = configured("rerank.trees=30", "rerank.pairs=500")


def fitted(make, graphs, network):
    """A reranker on `graphs` graphs, and the table of one more."""
    examples = [example_of(graph_from_arrays(make(seed)), CONFIG) for seed in range(graphs + 1)]
    *tables, unseen = (candidates(e, network(e), CONFIG.featurize, 32, np.inf) for e in examples)
    names = list(sample_columns(examples[0], CONFIG.featurize).names)
    held = [HeldOut("any", i % 3, partial(replace, table)) for i, table in enumerate(tables)]
    return Fitter(examples[0].kind, names, CONFIG.rerank, 0).fit(held), unseen


def noise(example):
    return np.random.default_rng(len(example.opcode)).random(len(example.runtime))


@pytest.mark.parametrize(("make", "graphs"), [(layout_arrays, 9), (tile_arrays, 30)])
def test_it_takes_over_from_a_network_that_knows_nothing(make, graphs):
    result, unseen = fitted(make, graphs, noise)
    (scores,) = result.reranker.scores([unseen])
    assert result.reranker.weight >= 0.35
    assert kendall_tau(ranking_of(scores.reranker, 0), unseen.runtime) > 0.3


def test_a_perfect_network_gets_all_the_weight():
    assert fitted(layout_arrays, 8, lambda example: example.runtime)[0].reranker.weight == 0


def test_below_eight_graphs_the_weight_is_fixed():
    result, _ = fitted(layout_arrays, 7, lambda example: example.runtime)
    assert (result.reranker.weight, result.out_of_fold) == (CONFIG.rerank.weight, {})


def test_lists_beyond_lightgbms_query_limit():
    result, unseen = fitted(partial(layout_arrays, configs=16_000), 3, noise)
    (scores,) = result.reranker.scores([unseen])
    assert len(scores.blend) > 10_000 and np.isfinite(scores.blend).all()


def test_configs_off_the_shortlist_stay_behind_in_order():
    network = np.array([5.0, 1, 4, 2, 3])
    graph = Candidates(network, np.ones(5), network, np.array([1, 3, 4]), np.zeros((3, 1)))
    assert np.argsort(blended(graph, np.array([9.0, 8, 7]), 1)).tolist() == [4, 3, 1, 2, 0]


@pytest.mark.parametrize("memory", [1, np.inf])
def test_the_table_is_the_mean_over_sites(memory):
    example = example_of(graph_from_arrays(layout_arrays()), CONFIG)
    configs = np.arange(len(example.configs))
    products = np.flatnonzero(opcodes.IS_PRODUCT[example.sites.opcode])
    rows = [Choices(example, np.full(len(configs), site), configs) for site in products]
    mean = np.mean([layout_columns(each, CONFIG.featurize).values for each in rows], axis=0)
    table = candidates(example, example.runtime, CONFIG.featurize, 32, memory).features
    centred = mean - np.average(mean, axis=0, weights=example.configs.counts)
    np.testing.assert_allclose(table[:, : mean.shape[1]], centred, atol=1e-4)


def test_torch_and_lightgbm_never_share_a_process(run, data):
    script = f"""
import sys, pipeline, psutil
pipeline.load({str(run.out)!r}).score({str(data / "npz/layout/xla/default/test/hidden.npz")!r})
assert "torch" in sys.modules and "lightgbm" not in sys.modules
assert len(psutil.Process().children()) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    helper = "import sys, pipeline.rerank.trees, lightgbm; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", helper], check=True)
