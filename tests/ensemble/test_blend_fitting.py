from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from pipeline.ensemble.blend_fitting import fit_blend
from tests.ensemble.builders import RANDOM, SEARCHED, noisy_graphs

SCORERS = ["network", "other"]


def weight_of_other(graphs):
    collection = graphs[0].collection
    blend = fit_blend(graphs, SCORERS, [collection])
    return blend.weights_of(graphs[0].table, collection).get("other", 0)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    count=st.integers(1, 12),
    collection=st.sampled_from([RANDOM, "tile:xla"]),
    familiarity=st.sampled_from([0, 0.3, 0.7, 1]),
    seed=st.integers(0, 999),
    noise=st.lists(st.sampled_from([0, 0.3, 1, 3, 99]), min_size=2, max_size=4),
)
def test_a_blend_is_never_worse_than_the_first_model_nor_clearly_worse_than_any_scorer(
    count, collection, familiarity, seed, noise
):
    noise = dict(zip(["network", "a", "b", "c"], noise, strict=False))
    graphs = noisy_graphs(count, collection, familiarity, seed, configs=30, **noise)
    blend = fit_blend(graphs, list(noise), [collection])

    def metrics(scorer):
        return np.array([g.score(blend.apply(g.table, collection).scores[scorer]) for g in graphs])

    blended = metrics("blend")
    assert blended.mean() >= metrics("network").mean() - 1e-12
    for scorer in noise:
        if count > 1 and metrics(scorer).mean() > blended.mean() + 1e-12:
            assert ttest_rel(metrics(scorer), blended, alternative="greater").pvalue >= 0.025


def test_two_models_with_errors_of_their_own_share_the_weight():
    assert 0.25 < weight_of_other(noisy_graphs(30, network=1, other=1)) < 0.75


def test_a_far_better_scorer_gets_all_the_weight():
    assert weight_of_other(noisy_graphs(3, network=99, other=0.01)) == 1


def test_nothing_joins_a_perfect_model():
    assert weight_of_other(noisy_graphs(4, network=0, other=0.3)) == 0


@pytest.mark.parametrize("collection", [RANDOM, "tile:xla"])
def test_a_model_of_pure_noise_seldom_gets_weight(collection):
    weights = [
        weight_of_other(noisy_graphs(8, collection, seed=seed, configs=40, network=1.5, other=1e6))
        for seed in range(20)
    ]
    assert np.count_nonzero(weights) <= 1


def test_the_sizes_of_one_new_architecture_count_as_one_graph():
    def weight(familiarity):
        graphs = noisy_graphs(9, familiarity=familiarity, network=99, other=0.1)
        return weight_of_other([replace(graph, architecture="one") for graph in graphs])

    assert weight(familiarity=0) == 0 < weight(familiarity=1)


def test_each_collection_and_familiarity_has_its_own_weights():
    graphs = [
        *noisy_graphs(5, network=0.01, other=9),
        *noisy_graphs(5, familiarity=0.7, network=9, other=0.01),
        *noisy_graphs(5, SEARCHED, network=9, other=0.01),
    ]
    blend = fit_blend(graphs, SCORERS, [RANDOM, SEARCHED])
    assert [blend.weights[name]["other"] for name in (RANDOM, SEARCHED)] == [0, 1]
    assert blend.weights_if_familiar[RANDOM]["other"] == 1
    assert blend.weights_if_familiar[SEARCHED] == {"network": 1, "other": 0}  # it had no graphs


def test_a_better_first_pick_counts_where_five_picks_always_hold_the_best():
    assert weight_of_other(noisy_graphs(40, "tile:xla", configs=5, network=9, other=0.01)) == 1
