"""Blending the networks, the rerankers and the untrained rules: a weighted mean of their ranks.

Each case gets its own weights: searched or uniform candidates, of a new or a familiar architecture.
A graph tells its case without labels. The weights come from graphs that the parts did not train on.
With n such graphs the best weights count n / (n + 12), and the defaults the rest. A part that
lowers the out-of-fold score gives its weight to the networks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import graph_score, ranking_of
from pipeline.models.baselines import RULES
from pipeline.support.arrays import Floats, Ints, weighted_rank

PARTS = ("network", "reranker", "options", *RULES)

Weights = dict[str, float]  # by part; they add up to 1

_DECIMALS = 7  # the networks compute in float32, and ranks would magnify the noise
_TIE_BREAK = 1e-7
_STEPS = (0.4, 0.2, 0.1)
_HALF_SURE_AT = 12  # graphs
_MOST_SLOWDOWN = 0.5


def weights_for(
    by_collection: Mapping[str, Weights], collection: str | None, evidence: float
) -> Weights:
    """Between the weights for random and for searched candidates, by the evidence of a search.

    Bundles of format 2 have weights by source. There a graph of no known source gets their mean.
    """
    named = COLLECTIONS.get(collection or "")
    known = [COLLECTIONS[name] for name in by_collection]
    chosen = [each for each in known if named and each.source == named.source] or known
    shares = {None: 1, "default": evidence, "random": 1 - evidence}
    total = sum(shares[each.search] for each in chosen)
    return {
        part: sum(shares[each.search] * by_collection[each.name].get(part, 0) for each in chosen)
        / total
        for part in PARTS
    }


def ranks(scores: Floats, counts: Ints) -> Floats:
    return weighted_rank(scores.round(_DECIMALS), counts)


def in_order_of(mixed: Floats, rows: Ints, network: Floats, counts: Ints) -> Floats:
    """The networks' scores, dealt out again among `rows` in the order of `mixed`.

    So a blended score is still about the log of a relative runtime. Other configs follow.
    """
    order = np.argsort(network[rows], kind="stable")
    weight = counts[rows][order]
    place = (np.cumsum(weight) - weight / 2) / weight.sum()
    rank = weighted_rank(mixed.round(12), counts[rows])
    scores = network + 2 * _TIE_BREAK
    scores[rows] = np.interp(rank, place, network[rows][order]) + _TIE_BREAK * rank
    return scores


@dataclass(frozen=True)
class Ranked:
    """One held-out graph. Each array has an entry per row of its file, duplicates included."""

    parts: Mapping[str, Floats]  # ranks
    runtime: Floats
    reranked: Ints  # the rows that the ranks are of; the others cannot reach the top
    weight: float = 1


@dataclass(frozen=True)
class BlendFitter:
    kind: Kind
    graphs: Sequence[Ranked]
    seed: int

    @property
    def _least(self) -> float:
        return 1 - _MOST_SLOWDOWN if self.kind == "tile" else -1

    def choose(self, default: Weights) -> Weights:
        """The best weights, shrunk toward `default`; then without the parts that do harm."""
        best = self.climb(default)
        count = sum(graph.weight for graph in self.graphs)
        sure = count / (count + _HALF_SURE_AT)
        weights = {part: sure * best[part] + (1 - sure) * default[part] for part in default}
        for part in [part for part in default if part != "network"]:
            without = weights | {part: 0, "network": weights["network"] + weights[part]}
            if weights[part] and self.score(without) > self.score(weights):
                weights = without
        # Two parts can do harm together although neither's leaving helps.
        alone = dict.fromkeys(weights, 0.0) | {"network": 1.0}
        return alone if self.score(alone) > self.score(weights) else weights

    def score(self, weights: Weights) -> float:
        scores = []
        for graph in self.graphs:
            mixed = np.sum([weight * graph.parts[part] for part, weight in weights.items()], axis=0)
            ranking = graph.reranked[ranking_of(mixed.round(12), self.seed)]
            # A slowdown has no bound, and one kernel must not decide for all.
            scores.append(max(graph_score(self.kind, ranking, graph.runtime), self._least))
        return float(np.average(scores, weights=[graph.weight for graph in self.graphs]))

    def climb(self, weights: Weights) -> Weights:
        """From those to better ones, a part at a time."""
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
