"""Blending the networks, the rerankers and the rules: a weighted mean of their ranks."""

from collections.abc import Mapping

import numpy as np

from pipeline.arrays import Floats, Ints, weighted_rank
from pipeline.graph.collections import COLLECTIONS, Collection

PARTS = ("network", "reranker", "options", "counting", "padding")

Weights = dict[str, float]  # by part; they add up to 1

_DECIMALS = 7  # the networks compute in float32, and ranks would magnify the noise
_TIE_BREAK = 1e-7


def collection_by_candidates(collection: str, trust: float) -> str:
    """The candidates tell whether they were searched; only the source is from the path."""
    named = COLLECTIONS[collection]
    if named.kind == "tile":
        return collection
    return Collection("layout", named.source, "default" if trust > 0.5 else "random").name


def weights_for(
    by_collection: Mapping[str, Weights], collection: str | None, trust: float
) -> Weights:
    """Between the weights for random and for searched candidates, by the trust in the search.

    A graph of no known source gets the mean over sources.
    """
    named = COLLECTIONS.get(collection or "")
    known = [COLLECTIONS[name] for name in by_collection]
    chosen = [each for each in known if named and each.source == named.source] or known
    shares = {None: 1, "default": trust, "random": 1 - trust}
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
