"""The pairwise reranker's rows: one layout config's features, and the difference to another's."""

import numpy as np

from pipeline.rerank.features import DECIMALS, Candidates
from pipeline.rerank.lightgbm_process import predict_trees
from pipeline.support.arrays import Floats, standardised

_CONFIGS_PER_CALL = 2048


def sampled(graph: Candidates, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Pairs drawn as tau counts them, and whether the first is slower. A tie is a coin toss."""
    mass = graph.counts * ~np.isnan(graph.runtime) + 1e-12
    first, second = rng.choice(len(mass), (2, count), p=mass / mass.sum())
    gap = graph.runtime[first] - graph.runtime[second]
    table = _with_network(graph)
    is_slower = np.where(gap == 0, rng.random(count) < 0.5, gap > 0)
    return _pair_rows(table[first], table[second]), is_slower


def against_anchors(model: str, graph: Candidates, count: int) -> Floats:
    """Each config's mean log-odds of being slower than an anchor: linear in the configs."""
    table = _with_network(graph)
    anchors = _anchors(table, graph.counts, count)
    odds = [
        predict_trees(model, _pair_rows(chunk[:, None], anchors[None]))
        for chunk in np.split(table, range(_CONFIGS_PER_CALL, len(table), _CONFIGS_PER_CALL))
    ]
    return np.concatenate(odds).reshape(len(table), -1).mean(axis=1)


def _with_network(graph: Candidates) -> Floats:
    """(configs, 1 + columns) a layout graph's standardised network score, then its features."""
    network = standardised(graph.network, graph.counts).astype(np.float32)
    return np.column_stack([network, graph.features])


def _pair_rows(first: Floats, second: Floats) -> Floats:
    """One config's columns beside its difference from another's. The arguments broadcast."""
    difference = first - second
    difference[..., 0] = difference[..., 0].round(DECIMALS - 2)  # the network computes in float32
    rows = np.concatenate([np.broadcast_to(first, difference.shape), difference], axis=-1)
    return rows.reshape(-1, rows.shape[-1])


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
