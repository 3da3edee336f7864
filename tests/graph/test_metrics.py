from itertools import permutations

import numpy as np
import pytest
from scipy.stats import kendalltau

from pipeline.graph import metrics


def test_tau_of_a_worked_example():
    # Of the six pairs, only (30, 20) is the wrong way round.
    assert metrics.kendall_tau(np.arange(4), np.array([10.0, 30, 20, 40])) == pytest.approx(4 / 6)


def test_tau_agrees_with_scipy_when_runtimes_tie():
    rng = np.random.default_rng(0)
    scores, runtime = rng.random(200), rng.integers(1, 20, 200).astype(float)
    tau = metrics.kendall_tau(metrics.ranking_of(scores, 0), runtime)
    assert tau == pytest.approx(kendalltau(scores, runtime).statistic)


def test_equal_scores_do_not_reveal_the_row_order():
    ranking = metrics.ranking_of(np.zeros(2000), seed=0)
    assert abs(metrics.kendall_tau(ranking, np.arange(2000.0))) < 0.05
    assert (ranking == metrics.ranking_of(np.zeros(2000), seed=0)).all()


def test_tile_score_of_a_worked_example():
    runtime = np.array([2.0, 1.5, 3, 4, 5, 1.2])
    assert metrics.slowdown(np.arange(6), runtime, 1) == pytest.approx(2 / 1.2 - 1)
    assert metrics.graph_score("tile", np.arange(6), runtime) == pytest.approx(0.75)


@pytest.mark.parametrize("k", [1, 2, 5, 7])
def test_a_random_order_is_the_mean_over_all_orders(k):
    runtime = np.array([3.0, 1, 4, 1.5, 9])
    every = [metrics.slowdown(np.array(order), runtime, k) for order in permutations(range(5))]
    assert metrics.random_slowdown(runtime, np.arange(5), k) == pytest.approx(np.mean(every))


def test_collections_count_equally_whatever_their_size():
    score, means = metrics.competition_score([("a", 0.0), ("a", 0.2), ("a", 0.4), ("b", 1.0)])
    assert (score, means) == (pytest.approx(0.6), {"a": pytest.approx(0.2), "b": 1})
