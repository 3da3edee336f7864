"""The blend: a weighted mean of the scorers' ranks. blend_fitting.py chooses the weights.

Each collection has two sets of weights, for graphs of a new architecture and for familiar ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.ensemble.score_table import BLEND, FIRST_MODEL, ScoreTable
from pipeline.graph.metrics import TILE_TOP, find_repeated_config
from pipeline.support.arrays import Floats, Ints, score_ranks, standardise, weighted_rank

Weights = dict[str, float]  # by scorer; they add up to 1
Scale = Literal["rank", "score"]  # what is averaged: ranks, or standardised scores

_TIE_BREAK = 1e-7


@dataclass(frozen=True)
class Blend:
    """The weights for one kind of graph, layout or tile."""

    weights: Mapping[str, Weights]  # by collection, for new architectures
    weights_if_familiar: Mapping[str, Weights]
    picks_repeated: bool = False  # a kernel's repeated config is always one of its five picks

    @property
    def all_weights(self) -> list[Weights]:
        return [*self.weights.values(), *self.weights_if_familiar.values()]

    @property
    def scorers(self) -> list[str]:
        """The scorers that have some weight."""
        names = [name for weights in self.all_weights for name in weights if weights[name]]
        return list(dict.fromkeys(names))

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights:
        """Return the scorers that count for this graph, with their weights."""
        by_collection = self.weights_if_familiar if table.is_familiar else self.weights
        weights = by_collection[collection or self._guess_collection(table)]
        return {name: weight for name, weight in weights.items() if weight}

    def apply(self, table: ScoreTable, collection: str | None) -> ScoreTable:
        """Return the table with the blend's scores added."""
        weights = self.weights_of(table, collection)
        scores = table.scores[FIRST_MODEL]
        if set(weights) != {FIRST_MODEL}:
            mean_rank = weighted_mean(rescale_scores(table, list(weights), "rank"), weights)
            scores = reorder_scores(scores, mean_rank, table.counts)
        if self.picks_repeated:
            scores = move_repeated_config_up(scores, table.counts)
        return table.with_scores({BLEND: scores})

    def _guess_collection(self, table: ScoreTable) -> str:
        """A graph from outside the dataset counts as one of xla, which has all kinds of model."""
        if "tile:xla" in self.weights:
            return "tile:xla"
        looks_searched = (table.search_evidence or 0) > 0.5
        return "layout:xla:default" if looks_searched else "layout:xla:random"


@dataclass(frozen=True)
class FittedBlend:
    """A run's blend, with what its held-out graphs showed."""

    blend: Blend
    out_of_fold: Mapping[str, Mapping[str, float]]  # by collection, each scorer's score
    similarity: Mapping[str, Mapping[str, float]]  # the tau between each two scorers' rankings


def rescale_scores(table: ScoreTable, scorers: Sequence[str], scale: Scale) -> dict[str, Floats]:
    """Return each scorer's (configs,) scores on a scale that they all share."""
    rescale = score_ranks if scale == "rank" else standardise
    return {name: rescale(table.scores[name], table.counts) for name in scorers}


def weighted_mean(scores: Mapping[str, Floats], weights: Weights) -> Floats:
    """The result is rounded, so that equal means tie whatever the order of their sums."""
    return np.sum([weight * scores[name] for name, weight in weights.items()], axis=0).round(12)


def reorder_scores(scores: Floats, wanted_order: Floats, counts: Ints) -> Floats:
    """Hand the (configs,) `scores` out again, so that they sort as `wanted_order` does.

    A blended score is thus on the first model's scale, and still about the log of a runtime.
    """
    order = np.argsort(scores, kind="stable")
    quantiles = (np.cumsum(counts[order]) - counts[order] / 2) / counts.sum()
    rank = weighted_rank(wanted_order, counts)
    return np.interp(rank, quantiles, scores[order]) + _TIE_BREAK * rank


def move_repeated_config_up(scores: Floats, counts: Ints) -> Floats:
    """Put a kernel's repeated config just ahead of the fifth of the others, unless it is already.

    It is the compiler's default, which limits the loss where a model is wrong about a kernel.
    """
    repeated = find_repeated_config(counts)
    if repeated is None or len(scores) <= TILE_TOP:
        return scores
    fifth_of_the_others = np.sort(np.delete(scores, repeated))[TILE_TOP - 1]
    moved = scores.copy()
    moved[repeated] = min(scores[repeated], np.nextafter(fifth_of_the_others, -np.inf))
    return moved
