"""The uncertainty of a mean score, from the graphs that it is on and from the seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import nan, sqrt
from typing import NamedTuple

import numpy as np

from pipeline.graph.collections import collection_in
from pipeline.support.arrays import Floats

Scores = Mapping[tuple[int, str], float]  # by seed and graph ID


class Interval(NamedTuple):
    mean: float  # graphs are weighted as in the competition's metric
    margin: float  # half of the 95 % t interval; NaN for a single graph
    detectable: float  # a true mean this far from 0 would be told from 0 four times in five


class _Component(NamedTuple):
    """One source's part in the variance of the mean."""

    variance: float
    degrees_of_freedom: int


def estimate_interval(scores: Scores) -> Interval:
    """Return the mean score and its 95 % interval, with Satterthwaite's degrees of freedom.

    A finding should hold on other graphs and with other seeds, so both add to the error.
    """
    from scipy.special import stdtrit  # slow to import

    if not scores:
        return Interval(nan, nan, nan)
    seeds = sorted({seed for seed, _ in scores})
    graphs = sorted({graph for _, graph in scores})
    table = np.array([[scores.get((seed, graph), nan) for graph in graphs] for seed in seeds])
    graph_means = np.nanmean(table, axis=0)
    collections = [collection_in(graph) for graph in graphs]
    sizes = Counter(collections)
    weights = np.array([1 / sizes[collection] / len(sizes) for collection in collections])
    mean = float(weights @ graph_means)
    if len(graphs) == 1:  # seeds alone would say nothing of other graphs
        return Interval(mean, nan, nan)

    strata = [graph_means[[collection == name for collection in collections]] for name in sizes]
    components = _variance_between_graphs(strata)
    if len(seeds) > 1:
        components.append(_variance_between_seeds(table - graph_means, weights))
    variance = sum(component.variance for component in components)
    if not variance:
        return Interval(mean, 0, 0)
    degrees_of_freedom = variance**2 / sum(
        component.variance**2 / component.degrees_of_freedom for component in components
    )
    margin, margin_for_power = sqrt(variance) * stdtrit(degrees_of_freedom, [0.975, 0.8])
    return Interval(mean, float(margin), float(margin + margin_for_power))


def _variance_between_graphs(strata: Sequence[Floats]) -> list[_Component]:
    """Return a component for each collection's scores.

    The collections are fixed strata, so that their levels differ adds no error. One with a single
    graph is taken to scatter as the others do.
    """
    with_several = [scores for scores in strata if len(scores) > 1]
    if not with_several:
        return _variance_between_graphs([np.concatenate(strata)])
    single_count = len(strata) - len(with_several)
    total_freedom = sum(len(scores) - 1 for scores in with_several)
    components = []
    for scores in with_several:
        freedom = len(scores) - 1
        for_single_graphs = single_count * freedom / total_freedom
        share = (1 / len(scores) + for_single_graphs) / len(strata) ** 2
        components.append(_Component(scores.var(ddof=1) * share, freedom))
    return components


def _variance_between_seeds(deviations: Floats, weights: Floats) -> _Component:
    """`deviations` (seeds, graphs) are from each graph's mean, and NaN where a score is missing."""
    seed_count = len(deviations)
    weighted = np.nan_to_num(deviations) * weights
    # Only what a seed does to all graphs counts. The rest is in the graphs' components already.
    common = np.sum(weighted.sum(axis=1) ** 2) - np.sum(weighted**2)
    return _Component(max(common, 0) / (seed_count - 1) / seed_count, seed_count - 1)


def select_collection(scores: Scores, collection: str) -> Scores:
    return {
        (seed, graph): score
        for (seed, graph), score in scores.items()
        if collection_in(graph) == collection
    }
