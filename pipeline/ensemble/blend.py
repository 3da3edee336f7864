"""The blend: a weighted mean of the scorers' ranks.

Each collection has two sets of weights: for graphs of a new architecture, and for familiar ones.
Which of them a graph gets is decided without labels. blend_fitting.py chooses the weights.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np

from pipeline.ensemble.score_table import BLEND, FIRST, RERANKER, ScoreTable
from pipeline.graph.collections import COLLECTIONS
from pipeline.support.arrays import Floats, Ints, score_ranks, standardised, weighted_rank
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json

Weights = dict[str, float]  # by scorer; they add up to 1
Scale = Literal["rank", "score"]  # what is averaged: ranks, or standardised scores

_TIE_BREAK = 1e-7
_FITTED = "blend.json"


@dataclass(frozen=True)
class Blend:
    """The weights for one kind of graph, layout or tile."""

    weights: Mapping[str, Weights]  # by collection, for new architectures
    weights_if_familiar: Mapping[str, Weights]
    models: Sequence[str]  # which of the scorers are models
    shortlist: int | None  # only this many of each model's best configs are blended; None: all
    stacked: Sequence[str] = field(default_factory=list)  # further models that the reranker reads

    @property
    def all_weights(self):
        return [*self.weights.values(), *self.weights_if_familiar.values()]

    @property
    def kept_models(self) -> list[str]:
        """The first, which gives the scale, and those that have weight or are read by what has."""
        cases = [*self.weights.values(), *self.weights_if_familiar.values()]
        weighted = {FIRST, *(name for weights in cases for name in weights if weights[name])}
        weighted.update(self.stacked if RERANKER in weighted else ())
        return [name for name in self.models if name in weighted]

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights:
        """The scorers that count for this graph.

        A graph lies between new and familiar, and its candidates between searched and uniform, so
        it gets a mixture of those cases' weights. Without a collection, xla and nlp count alike.
        """
        named, evidence = COLLECTIONS.get(collection or ""), table.search_evidence
        if evidence is None:
            evidence = bool(named and named.search == "default")
        known = [COLLECTIONS[name] for name in self.weights]
        chosen = [each for each in known if named and each.source == named.source] or known
        shares = {None: 1, "default": evidence, "random": 1 - evidence}
        total, mixed = sum(shares[each.search] for each in chosen), Counter[str]()
        for by_collection, share in [
            (self.weights, 1 - table.familiarity),
            (self.weights_if_familiar, table.familiarity),
        ]:
            for each in chosen:
                factor = share * shares[each.search] / total
                mixed.update({name: factor * w for name, w in by_collection[each.name].items()})
        return {name: weight for name, weight in mixed.items() if weight}

    def scores(self, table: ScoreTable, collection: str | None) -> Floats:
        weights = self.weights_of(table, collection)
        if set(weights) == {FIRST}:
            return table.scores[FIRST]
        weighted = [name for name in self.models if name in weights]
        configs = shortlisted(table, weighted or [FIRST], self.shortlist)
        mixed = weighted_mean(comparable(table, list(weights), configs, "rank"), weights)
        return _on_first_models_scale(table, mixed, configs)

    def apply(self, table: ScoreTable, collection: str | None) -> ScoreTable:
        """With the blend's scores, and with the rerankers' on the same scale as those."""
        configs = shortlisted(table, [FIRST], self.shortlist)
        rescaled = {
            name: _on_first_models_scale(table, table.scores[name][configs], configs)
            for name in (RERANKER, "options")
            if name in table.scores
        }
        return table.with_scores(rescaled | {BLEND: self.scores(table, collection)})


@dataclass(frozen=True)
class FittedBlend:
    """A run's blend as the cache holds it, with what its out-of-fold graphs showed."""

    blend: Blend
    out_of_fold: Mapping[str, Mapping[str, float]]  # each scorer's score, by collection
    similarity: Mapping[str, Mapping[str, float]]  # the tau between each two scorers' rankings

    def write(self, folder: Path) -> None:
        write_json(folder / _FITTED, asdict(self))

    @classmethod
    def read(cls, entry: Entry) -> Self:
        found = read_json(entry / _FITTED)
        return cls(**found | {"blend": Blend(**found["blend"])})


def shortlisted(table: ScoreTable, models: Sequence[str], length: int | None) -> Ints:
    """The distinct configs that one of the models has among its best `length`."""
    best = [np.argsort(table.scores[name], kind="stable")[:length] for name in models]
    return np.unique(np.concatenate(best))


def comparable(
    table: ScoreTable, scorers: Sequence[str], configs: Ints, scale: Scale
) -> dict[str, Floats]:
    """Each scorer's scores of those configs, on a scale that they all share."""
    rescale, counts = score_ranks if scale == "rank" else standardised, table.counts[configs]
    return {name: rescale(table.scores[name][configs], counts) for name in scorers}


def weighted_mean(scores: Mapping[str, Floats], weights: Weights) -> Floats:
    """Rounded, so that equal means tie whatever the order of their sums."""
    return np.sum([weight * scores[name] for name, weight in weights.items()], axis=0).round(12)


def _on_first_models_scale(table: ScoreTable, wanted: Floats, configs: Ints) -> Floats:
    """The first model's scores of `configs`, handed out again in the order of `wanted`.

    So a blended score is still about the log of a relative runtime. The other configs follow.
    """
    first, counts = table.scores[FIRST], table.counts[configs]
    order = np.argsort(first[configs], kind="stable")
    place = (np.cumsum(counts[order]) - counts[order] / 2) / counts.sum()
    rank = weighted_rank(wanted.round(12), counts)
    lowest = np.sort(first)[: len(configs)]
    scores = np.maximum(first, lowest[-1]) + 2 * _TIE_BREAK
    scores[configs] = np.interp(rank, place, lowest) + _TIE_BREAK * rank
    return scores
