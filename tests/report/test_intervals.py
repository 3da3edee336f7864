from math import isnan

import pytest
from scipy.stats import ttest_ind

from pipeline.report.intervals import estimate_interval


def test_seeds_that_shift_every_graph_widen_the_interval():
    def margin(shifts):
        graphs = {f"layout:xla:default:{i}": 0.05 + 0.001 * i for i in range(6)}
        scores = {
            (s, name): v + shift for s, shift in enumerate(shifts) for name, v in graphs.items()
        }
        return estimate_interval(scores).margin

    assert margin([0, 0, 0]) < 0.01 and margin([-0.1, 0, 0.1]) > 0.2
    alone = estimate_interval(
        {(seed, "tile:xla:a"): score for seed, score in enumerate([0.1, 0.3, 0.4])}
    )
    assert isnan(alone.margin)  # seeds say nothing of other graphs


def test_that_collections_differ_adds_no_error():
    def scores(**by_collection):
        return {
            (0, f"layout:xla:{name}:{i}"): score
            for name, graph_scores in by_collection.items()
            for i, score in enumerate(graph_scores)
        }

    low, high = [0.1, 0.14, 0.11], [0.9, 0.8, 0.97, 0.85]
    welch = ttest_ind(high, low, equal_var=False).confidence_interval()
    both = estimate_interval(scores(default=low, random=high))
    assert both.margin == pytest.approx((welch.high - welch.low) / 4)
    # A single graph scatters as the others do: (1/3 + 1) / 2^2 of a variance, as 1/3 is.
    alone = estimate_interval(scores(default=low)).margin
    assert estimate_interval(scores(default=low, random=[0.9])).margin == pytest.approx(alone)
    assert estimate_interval(scores(default=[0.1], random=[0.9])).margin > 1
