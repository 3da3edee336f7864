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
from pipeline.models.gnn.shrinkage import NetworkScores
from pipeline.ensemble.blend import PARTS
from pipeline.rerank.features import candidates, option_rows
from pipeline.rerank.fitting import Fitter, HeldOut
from pipeline.support.arrays import tau_between
from tests.builders import layout_arrays, tile_arrays
from tests.networks import configured, example_of

CONFIG = configured("rerank.trees=30", "rerank.learning_rate=0.2")


def said(scores):
    return NetworkScores(scores, np.zeros(1))


def fitted(make, graphs, network, pairs=500):
    """Rerankers on `graphs` graphs, and the table of one more."""
    examples = [example_of(graph_from_arrays(make(seed)), CONFIG) for seed in range(graphs + 1)]
    *tables, unseen = (
        candidates(e, said(network(e)), CONFIG.rerank, np.inf, PARTS) for e in examples
    )
    options = replace(CONFIG.rerank, pairs=pairs)
    names, kind = list(sample_columns(examples[0]).names), examples[0].kind
    held = [
        HeldOut(
            "tile:xla" if kind == "tile" else "layout:xla:random",
            f"architecture {i}",
            i % 3,
            partial(replace, table),
        )
        for i, table in enumerate(tables)
    ]
    return Fitter(kind, names, CONFIG.featurize, options, 0).fit(held), unseen


def noise(example):
    return np.random.default_rng(len(example.opcode)).random(len(example.runtime))


@pytest.mark.parametrize(
    ("make", "graphs", "scorers"),
    [
        (partial(layout_arrays, configs=400, family=programs.cnn), 9, ["reranker", "options"]),
        (tile_arrays, 30, ["reranker"]),
    ],
)
def test_they_take_over_from_a_network_that_knows_nothing(make, graphs, scorers):
    result, unseen = fitted(make, graphs, noise)
    (scores,) = result.reranker.scores([unseen], None)
    assert min(weights["network"] for weights in result.reranker.weights.values()) < 0.5
    for scorer in scorers:
        assert kendall_tau(ranking_of(scores[scorer], 0), unseen.runtime) > 0.3


def test_no_part_is_allowed_to_spoil_a_perfect_network():
    result, _ = fitted(layout_arrays, 4, lambda example: np.log(example.runtime))
    scores = result.out_of_fold["layout:xla:random"]
    assert scores["blend"] == scores["network"] > scores["reranker"]
    assert result.reranker.weights["layout:xla:random"]["padding"] == 0


def test_the_errors_on_new_architectures_do_not_correct_a_familiar_one():
    result, unseen = fitted(partial(layout_arrays, family=programs.cnn), 4, noise, pairs=0)
    new, familiar = result.reranker.scores([unseen, replace(unseen, familiarity=np.ones(1))], None)
    assert tau_between(new["reranker"], unseen.network) < 0.95
    assert tau_between(familiar["reranker"], unseen.network) == pytest.approx(1)


def test_without_pairs_the_option_model_is_the_reranker():
    make = partial(layout_arrays, configs=400, family=programs.cnn)
    result, unseen = fitted(make, 9, noise, pairs=0)
    (scores,) = result.reranker.scores([unseen], None)
    assert result.reranker.model is None and set(scores) == {"network", "reranker", "blend"}
    assert kendall_tau(ranking_of(scores["reranker"], 0), unseen.runtime) > 0.3


def test_a_long_list_gives_the_option_rows_of_all_its_configs():
    example = example_of(graph_from_arrays(layout_arrays(configs=6000, search="default")), CONFIG)
    effects = np.random.default_rng(0).random(len(example.layouts.options)) ** 4
    network = said(np.log1p(example.layouts.summed(effects)))
    sampled = option_rows(example, network, CONFIG.rerank)
    whole = option_rows(example, network, replace(CONFIG.rerank, fitted_configs=10**6))
    assert len(example.configs) > 3000
    np.testing.assert_allclose(sampled[:, :16], whole[:, :16], atol=0.02)
    assert np.median(np.abs(sampled - whole), axis=0).max() < 0.1


def test_lists_beyond_lightgbms_query_limit():
    result, unseen = fitted(partial(layout_arrays, configs=16_000), 3, noise)
    blend = result.reranker.scores([unseen], None)[0]["blend"]
    assert len(blend) > 10_000 and np.isfinite(blend).all()


@pytest.mark.parametrize("memory", [1, np.inf])
def test_the_table_is_the_mean_over_sites(memory):
    example = example_of(graph_from_arrays(layout_arrays()), CONFIG)
    configs = np.arange(len(example.configs))
    products = np.flatnonzero(opcodes.IS_PRODUCT[example.sites.opcode])
    rows = [Choices(example, np.full(len(configs), site), configs) for site in products]
    mean = np.mean([layout_columns(each).values for each in rows], axis=0)
    table = candidates(example, said(example.runtime), CONFIG.rerank, memory, PARTS).features
    centred = mean - np.average(mean, axis=0, weights=example.configs.counts)
    np.testing.assert_allclose(table[:, : mean.shape[1]], centred, atol=1e-4)


def test_torch_and_lightgbm_never_share_a_process(run, data):
    script = f"""
import sys, pipeline, psutil
pipeline.load({str(run.out)!r}).score({str(data / "npz/layout/xla/default/test/hidden.npz")!r})
assert "torch" in sys.modules and "lightgbm" not in sys.modules
assert any("lightgbm" in m.path for c in psutil.Process().children() for m in c.memory_maps())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    helper = (
        "import sys, pipeline.rerank.lightgbm_process, lightgbm; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", helper], check=True)
