"""Scoring with a fitted reranker, and blending that with the networks' scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.arrays import Floats, starts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.graph.graph import Kind
from pipeline.rerank import trees
from pipeline.rerank.tables import DECIMALS, Candidates, candidates, standardised

_CONFIGS_PER_CALL = 2048


class Scores(NamedTuple):
    """Each is (configs,), lower = faster."""

    network: Floats
    reranker: Floats | None
    blend: Floats


@dataclass(frozen=True)
class Reranker:
    kind: Kind
    model: str  # LightGBM's text format
    weight: float  # of the reranker in the blend
    anchors: int
    shortlist: int

    def scores(self, graphs: Sequence[Candidates]) -> list[Scores]:
        return [
            Scores(graph.network, blended(graph, opinion, 1), blended(graph, opinion, self.weight))
            for graph, opinion in zip(graphs, self.opinions(graphs), strict=True)
        ]

    def opinions(self, graphs: Sequence[Candidates]) -> list[Floats]:
        """The trees' own score for each graph's reranked rows."""
        if self.kind == "layout":
            return [self._against_anchors(graph) for graph in graphs]
        gains = trees.predict(self.model, np.concatenate([graph.features for graph in graphs]))
        return np.split(-gains, starts(np.array([len(graph.rows) for graph in graphs]))[1:-1])

    def _against_anchors(self, graph: Candidates) -> Floats:
        """Each config's mean log-odds of being slower than an anchor: linear in the configs."""
        table = with_network(graph)
        anchors = _anchors(table, graph.counts, self.anchors)
        odds = [
            trees.predict(self.model, pair_rows(chunk[:, None], anchors[None]))
            for chunk in np.split(table, range(_CONFIGS_PER_CALL, len(table), _CONFIGS_PER_CALL))
        ]
        return np.concatenate(odds).reshape(len(table), -1).mean(axis=1)


def with_network(graph: Candidates) -> Floats:
    """(configs, 1 + columns) a layout graph's standardised network score, then its features."""
    network = standardised(graph.network, graph.counts).astype(np.float32)
    return np.column_stack([network, graph.features])


def pair_rows(first: Floats, second: Floats) -> Floats:
    """One config's columns beside its difference from another's. The arguments broadcast."""
    difference = first - second
    difference[..., 0] = difference[..., 0].round(DECIMALS - 2)  # the network computes in float32
    rows = np.concatenate([np.broadcast_to(first, difference.shape), difference], axis=-1)
    return rows.reshape(-1, rows.shape[-1])


def blended(graph: Candidates, opinion: Floats, weight: float) -> Floats:
    """A weighted mean of standard scores. Configs off the shortlist follow, in their order."""
    if weight == 0:
        return graph.network
    counts, network = graph.counts[graph.rows], graph.network[graph.rows]
    mixed = (1 - weight) * standardised(network, counts) + weight * standardised(opinion, counts)
    scores = mixed.max() + 1 + graph.network - network.max()
    scores[graph.rows] = mixed
    return np.asarray(scores)


def _anchors(table: Floats, counts: Floats, wanted: int) -> Floats:
    """Evenly spaced configs, in an order that depends on their features alone.

    The network's score takes no part in that order: rounding could swap two near-equal configs.
    """
    features = table[:, 1:].astype(np.float64)
    key = (features * np.cos(np.arange(features.shape[1]))).sum(axis=1)
    _, first, alike = np.unique(key, return_index=True, return_inverse=True)
    mass = np.bincount(alike, counts)
    chosen = np.cumsum(mass).searchsorted((np.arange(wanted) + 0.5) / wanted * mass.sum())
    anchors = table[first[chosen]]
    anchors[:, 0] = (np.bincount(alike, counts * table[:, 0]) / mass)[chosen]
    return anchors


def reranked(
    reranker: Reranker | None,
    examples: Sequence[Example],
    network: Sequence[Floats],
    features: FeatureSettings,
    memory: float,
) -> list[Scores]:
    if reranker is None:
        return [Scores(scores, None, scores) for scores in network]
    return reranker.scores(
        [
            candidates(example, scores, features, reranker.shortlist, memory)
            for example, scores in zip(examples, network, strict=True)
        ]
    )
