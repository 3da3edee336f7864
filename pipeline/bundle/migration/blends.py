"""The blends of formats 1 to 4."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.bundle.migration.reranking import RERANKERS
from pipeline.ensemble.blend import Weights, reorder_scores, weighted_mean
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL, RERANKER, ScoreTable
from pipeline.graph.collections import COLLECTIONS
from pipeline.support.arrays import Floats, Ints, score_ranks, standardise

_TIE_BREAK = 1e-7


@dataclass(frozen=True)
class MixtureBlend:
    """Formats 2 to 4 mix the weights of the cases that a graph lies between."""

    weights: Mapping[str, Weights]  # by collection, for new architectures
    weights_if_familiar: Mapping[str, Weights]
    models: Sequence[str]  # which of the scorers are models
    shortlist: int | None  # only this many of each model's best configs are blended; None: all

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights:
        """A graph lies between new and familiar, and its candidates between searched and uniform.

        Without a collection, xla and nlp count alike.
        """
        named = COLLECTIONS.get(collection or "")
        evidence = table.search_evidence
        if evidence is None:
            evidence = bool(named and named.search == "default")
        known = [COLLECTIONS[name] for name in self.weights]
        cases = [case for case in known if named and case.source == named.source] or known
        shares = {None: 1, "default": evidence, "random": 1 - evidence}
        total = sum(shares[case.search] for case in cases)
        mixed = Counter[str]()
        for by_collection, share in [
            (self.weights, 1 - table.familiarity),
            (self.weights_if_familiar, table.familiarity),
        ]:
            for case in cases:
                factor = share * shares[case.search] / total
                mixed.update({name: factor * w for name, w in by_collection[case.name].items()})
        return {name: weight for name, weight in mixed.items() if weight}

    def apply(self, table: ScoreTable, collection: str | None) -> ScoreTable:
        weights = self.weights_of(table, collection)
        scores = table.scores[FIRST_MODEL]
        if set(weights) != {FIRST_MODEL}:
            models = [name for name in self.models if name in weights] or [FIRST_MODEL]
            configs = _shortlist(table, models, self.shortlist)
            counts = table.counts[configs]
            ranks = {name: score_ranks(table.scores[name][configs], counts) for name in weights}
            scores = _to_first_models_scale(table, weighted_mean(ranks, weights), configs)
        return _rescale_rerankers(table, self.shortlist).with_scores({BLEND: scores})


@dataclass(frozen=True)
class StandardScoreBlend:
    """Format 1 blends the standardised scores of the networks and one reranker."""

    weight: float  # of the reranker
    shortlist: int | None

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights:
        return {RERANKER: self.weight} if self.weight else {}

    def apply(self, table: ScoreTable, collection: str | None) -> ScoreTable:
        scores = table.scores[FIRST_MODEL]
        if self.weight:
            configs = _shortlist(table, [FIRST_MODEL], self.shortlist)
            counts = table.counts[configs]
            network = standardise(scores[configs], counts)
            reranker = standardise(table.scores[RERANKER][configs], counts)
            mixed = (1 - self.weight) * network + self.weight * reranker
            scores = mixed.max() + 1 + scores - scores[configs].max()  # these follow the shortlist
            scores[configs] = mixed
        return _rescale_rerankers(table, self.shortlist).with_scores({BLEND: scores})


def _shortlist(table: ScoreTable, models: Sequence[str], length: int | None) -> Ints:
    """Return the distinct configs that one of the models has among its best `length`."""
    best = [np.argsort(table.scores[name], kind="stable")[:length] for name in models]
    return np.unique(np.concatenate(best))


def _rescale_rerankers(table: ScoreTable, shortlist: int | None) -> ScoreTable:
    configs = _shortlist(table, [FIRST_MODEL], shortlist)
    rescaled = {
        name: _to_first_models_scale(table, table.scores[name][configs], configs)
        for name in RERANKERS
        if name in table.scores
    }
    return table.with_scores(rescaled)


def _to_first_models_scale(table: ScoreTable, wanted_order: Floats, configs: Ints) -> Floats:
    """Give `configs` the first model's lowest scores, in the wanted order. The others follow."""
    first = table.scores[FIRST_MODEL]
    lowest = np.empty(len(configs))
    lowest[np.argsort(first[configs], kind="stable")] = np.sort(first)[: len(configs)]
    scores = np.maximum(first, lowest.max()) + 2 * _TIE_BREAK
    scores[configs] = reorder_scores(lowest, wanted_order.round(12), table.counts[configs])
    return scores
