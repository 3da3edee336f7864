"""The competition's metrics. A ranking lists config indices, fastest first.

A runtime of NaN means "not measured"; such configs are passed over.
"""

from collections.abc import Iterable

import numpy as np

from pipeline.support.arrays import Floats, Ints, tau_between

TILE_TOP = 5
BY_CHANCE = "random"  # what results call the expected score of a random order


def ranking_of(scores: Floats, seed: int) -> Ints:
    """Order configs by score. A shuffle breaks ties, since row numbers can leak the labels."""
    shuffle = np.random.default_rng(seed).permutation(len(scores))
    return shuffle[np.argsort(scores[shuffle], kind="stable")]


def kendall_tau(ranking: Ints, runtime: Floats) -> float:
    """Return tau-b between position and runtime, or 0 where no two runtimes differ."""
    return tau_between(np.arange(len(ranking)), runtime[ranking])


def slowdown(ranking: Ints, runtime: Floats, k: int) -> float:
    """Return how much slower the best of the first k configs is than the best; 0.1 is 10 %."""
    in_ranked_order = runtime[ranking]
    picked = in_ranked_order[~np.isnan(in_ranked_order)][:k]
    best_picked = picked.min() if len(picked) else np.nanmax(runtime)
    return float(best_picked / np.nanmin(runtime) - 1)


def random_slowdown(runtime: Floats, k: int) -> float:
    """Return the expected slowdown at k of a random order."""
    ascending = np.sort(runtime[~np.isnan(runtime)])
    remaining = np.arange(len(ascending), 0, -1)
    # Entry i is the chance that none of the i fastest configs is among the k picks.
    all_missed = np.cumprod([1, *(1 - k / remaining).clip(min=0)])
    is_best_pick = -np.diff(all_missed)
    return float(is_best_pick @ ascending / ascending[0] - 1)


def graph_score(kind: str, ranking: Ints, runtime: Floats) -> float:
    if kind == "tile":
        return 1 - slowdown(ranking, runtime, TILE_TOP)
    return kendall_tau(ranking, runtime)


def competition_score(graphs: Iterable[tuple[str, float]]) -> tuple[float, dict[str, float]]:
    """Return the overall score and each collection's mean, from (collection, score) pairs."""
    scores: dict[str, list[float]] = {}
    for collection, score in graphs:
        scores.setdefault(collection, []).append(score)
    means = {name: float(np.mean(values)) for name, values in sorted(scores.items())}
    return float(np.mean(list(means.values()))), means
