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


def interval(scores: Scores) -> Interval:
    """A finding should hold on other graphs and with other seeds, so both add to the error.

    The degrees of freedom are Satterthwaite's.
    """
    from scipy.special import stdtrit  # slow to import

    if not scores:
        return Interval(nan, nan, nan)
    seeds, graphs = (sorted(set(each)) for each in zip(*scores, strict=True))
    table = np.array([[scores.get((seed, graph), nan) for graph in graphs] for seed in seeds])
    by_graph = np.nanmean(table, axis=0)
    sizes = Counter(map(collection_in, graphs))
    weights = np.array([1 / sizes[collection_in(graph)] / len(sizes) for graph in graphs])
    mean = float(weights @ by_graph)
    if len(graphs) == 1:  # seeds alone would say nothing of other graphs
        return Interval(mean, nan, nan)
    parts = _between_graphs([by_graph[[collection_in(g) == c for g in graphs]] for c in sizes])
    if (free := len(seeds) - 1) > 0:
        scatter = np.nan_to_num(table - by_graph) * weights
        # What each graph scatters by alone is in the graphs' part already.
        common = np.sum(scatter.sum(axis=1) ** 2) - np.sum(scatter**2)
        parts.append((max(common, 0) / free / len(seeds), free))
    if not (variance := sum(part for part, _ in parts)):
        return Interval(mean, 0, 0)
    freedom = variance**2 / sum(part**2 / free for part, free in parts)
    sure, likely = sqrt(variance) * stdtrit(freedom, [0.975, 0.8])
    return Interval(mean, float(sure), float(sure + likely))


def _between_graphs(collections: Sequence[Floats]) -> list[tuple[float, int]]:
    """Each collection's part in the variance of the mean, and its degrees of freedom.

    The collections are fixed strata, so that their levels differ adds no error. One with a single
    graph is taken to scatter as the others do.
    """
    several = [scores for scores in collections if len(scores) > 1]
    if not several:
        return _between_graphs([np.concatenate(collections)])
    single, free = len(collections) - len(several), [len(scores) - 1 for scores in several]
    shares = [(1 / (own + 1) + single * own / sum(free)) / len(collections) ** 2 for own in free]
    return [(s.var(ddof=1) * share, len(s) - 1) for s, share in zip(several, shares, strict=True)]


def within(scores: Scores, collection: str) -> Scores:
    return {key: score for key, score in scores.items() if collection_in(key[1]) == collection}
