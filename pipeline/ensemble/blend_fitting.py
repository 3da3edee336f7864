"""Choosing the blend's weights, on graphs that the scorers did not train on.

This is greedy selection with replacement (Caruana et al., 2004, "Ensemble Selection from Libraries
of Models"). Each round adds the scorer that helps the most, and a scorer's weight is its share of
the picks. The result is used only if it is clearly better than the first model alone.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from pipeline.ensemble.blend import Blend, Scale, Weights, rescale_scores, weighted_mean
from pipeline.ensemble.score_table import ScoreTable
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.metrics import TILE_TOP, kendall_tau, slowdown, submitted_ranking
from pipeline.support.arrays import Floats

_ROUNDS = 10
_CONFIDENCE = 0.975  # one-sided, which with many graphs is two standard errors


@dataclass(frozen=True)
class HeldOutGraph:
    collection: str
    architecture: str
    table: ScoreTable

    def score(self, scores: Floats) -> float:
        """Return the competition's metric for these (configs,) scores."""
        return self.measure(scores)[0]

    def measure(self, scores: Floats) -> tuple[float, float]:
        """Return the competition's metric, and a smooth form of it to choose by.

        Five picks often hold a kernel's best config whatever the weights, so its smooth form is
        the mean over one to five picks.
        """
        kind = COLLECTIONS[self.collection].kind
        runtime = self.table.runtime
        ranking = submitted_ranking(kind, scores[self.table.number], self.table.number, seed=0)
        if kind == "layout":
            tau = kendall_tau(ranking, runtime)
            return tau, tau
        by_picks = [1 - slowdown(ranking, runtime, picks + 1) for picks in range(TILE_TOP)]
        return by_picks[-1], fmean(by_picks)


def fit_blend(
    graphs: Sequence[HeldOutGraph],
    scorers: Sequence[str],
    collections: Sequence[str],
    scale: Scale = "rank",
) -> Blend:
    """Choose weights for each collection's new and familiar graphs. `scorers[0]` is the default."""
    cases = group_by_case(graphs)
    new = {name: select_weights(cases[name, False], scorers, scale) for name in collections}
    familiar = {name: select_weights(cases[name, True], scorers, scale) for name in collections}
    return Blend(new, familiar)


def group_by_case(graphs: Sequence[HeldOutGraph]) -> dict[tuple[str, bool], list[HeldOutGraph]]:
    cases = defaultdict(list)
    for graph in graphs:
        cases[graph.collection, graph.table.is_familiar].append(graph)
    return cases


def select_weights(graphs: Sequence[HeldOutGraph], scorers: Sequence[str], scale: Scale) -> Weights:
    """Choose the weights for graphs of one collection and familiarity."""
    no_weight = dict.fromkeys(scorers, 0.0)
    if not graphs:
        return no_weight | {scorers[0]: 1.0}
    scorers = [name for name in scorers if name in graphs[0].table.scores]
    rescaled = [rescale_scores(graph.table, scorers, scale) for graph in graphs]
    sample = _number_samples(graphs)

    @cache
    def evaluate(picks: tuple[str, ...]) -> Floats:
        """Return (2, samples) the metric of the blend of those picks, and its smooth form."""
        weights = _to_weights(picks)
        by_graph = [
            g.measure(weighted_mean(r, weights)) for g, r in zip(graphs, rescaled, strict=True)
        ]
        return np.array([np.bincount(sample, row) for row in np.transpose(by_graph)]) / np.bincount(
            sample
        )

    def smooth_score(picks: tuple[str, ...]) -> float:
        return float(evaluate(picks)[1].mean())

    def beats_the_first(picks: tuple[str, ...]) -> bool:
        gains, smooth_gains = evaluate(picks) - evaluate(first)
        return is_clear_gain(gains) or (is_clear_gain(smooth_gains) and gains.mean() >= 0)

    candidates: list[tuple[str, ...]] = [(name,) for name in scorers]
    first = candidates[0]
    picks: tuple[str, ...] = ()
    for _ in range(_ROUNDS):
        picks = max([(*picks, name) for name in scorers], key=smooth_score)
        candidates.append(picks)
    best = max(filter(beats_the_first, candidates), key=smooth_score, default=first)
    return no_weight | _to_weights(best)


def is_clear_gain(gains: Floats) -> bool:
    """Return whether a paired t-test finds the mean of these gains to be above 0."""
    from scipy.special import stdtrit  # slow to import

    if len(gains) < 2:
        return False
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > stdtrit(len(gains) - 1, _CONFIDENCE) * standard_error)


def _number_samples(graphs: Sequence[HeldOutGraph]) -> list[int]:
    """Each graph is one sample, but the sizes of a new layout architecture are one together."""
    if COLLECTIONS[graphs[0].collection].kind == "tile" or graphs[0].table.is_familiar:
        return list(range(len(graphs)))
    return np.unique([graph.architecture for graph in graphs], return_inverse=True)[1].tolist()


def _to_weights(picks: Sequence[str]) -> Weights:
    return {name: count / len(picks) for name, count in Counter(picks).items()}
