"""Choosing the blend's weights for one collection, from graphs that its parts did not train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.graph.graph import Kind
from pipeline.metrics import graph_score, ranking_of
from pipeline.rerank.blend import Weights

_STEPS = (0.4, 0.2, 0.1)
_HALF_SURE_AT = 12  # graphs
_MOST_SLOWDOWN = 0.5


@dataclass(frozen=True)
class Ranked:
    """One held-out graph. Each array has an entry per row of its file, duplicates included."""

    parts: Mapping[str, Floats]  # ranks; `network` is the mean of the fold's networks
    single: Sequence[Floats]  # ranks by each of those networks alone
    runtime: Floats
    reranked: Ints  # the rows that the ranks are of; the others cannot reach the top


@dataclass(frozen=True)
class Weigher:
    kind: Kind
    graphs: Sequence[Ranked]
    ensemble: int  # the number of networks that the weights will be used with
    seed: int

    @property
    def _least(self) -> float:
        return 1 - _MOST_SLOWDOWN if self.kind == "tile" else -1

    def choose(self, default: Weights) -> Weights:
        """The best weights, shrunk toward `default`; then without the parts that do harm."""
        best = self._climb(default)
        sure = len(self.graphs) / (len(self.graphs) + _HALF_SURE_AT)
        weights = {part: sure * best[part] + (1 - sure) * default[part] for part in default}
        for part in [part for part in default if part != "network"]:
            without = weights | {part: 0, "network": weights["network"] + weights[part]}
            if weights[part] and self.score(without) > self.score(weights):
                weights = without
        # Two parts can do harm together although neither's leaving helps.
        alone = dict.fromkeys(weights, 0.0) | {"network": 1.0}
        return alone if self.score(alone) > self.score(weights) else weights

    def score(self, weights: Weights) -> float:
        """With the whole ensemble as the partner, although each graph has few networks of its own.

        The error of a mean of n networks goes as 1 / n, so the score is extrapolated along that.
        """
        count = len(self.graphs[0].single)
        together = self._mean(weights, None)
        if count < 2 or not weights["network"]:
            return together
        alone = float(np.mean([self._mean(weights, i) for i in range(count)]))
        return together + (together - alone) * (1 / count - 1 / self.ensemble) / (1 - 1 / count)

    def _mean(self, weights: Weights, single: int | None) -> float:
        scores = []
        for graph in self.graphs:
            parts = (
                graph.parts if single is None else {**graph.parts, "network": graph.single[single]}
            )
            mixed = np.sum([weight * parts[part] for part, weight in weights.items()], axis=0)
            ranking = graph.reranked[ranking_of(mixed.round(12), self.seed)]
            # A slowdown has no bound, and one kernel must not decide for all.
            scores.append(max(graph_score(self.kind, ranking, graph.runtime), self._least))
        return float(np.mean(scores))

    def _climb(self, weights: Weights) -> Weights:
        score = self.score(weights)
        for step in _STEPS:
            for part in weights:
                for tried in (_moved(weights, part, step), _moved(weights, part, -step)):
                    if tried != weights and (better := self.score(tried)) > score:
                        weights, score = tried, better
        return weights


def _moved(weights: Weights, part: str, step: float) -> Weights:
    changed = weights | {part: max(weights[part] + step, 0)}
    total = sum(changed.values())
    return {name: weight / total for name, weight in changed.items()} if total else weights
