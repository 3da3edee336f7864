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
    """Tau-b between position and runtime; 0 where no two runtimes differ."""
    return tau_between(np.arange(len(ranking)), runtime[ranking])


def slowdown(ranking: Ints, runtime: Floats, k: int) -> float:
    """How much slower the best of the first k configs is than the best of all; 0.1 is 10 %."""
    picked = _measured(ranking, runtime)[:k]
    return float((picked.min() if len(picked) else np.nanmax(runtime)) / np.nanmin(runtime) - 1)


def random_slowdown(runtime: Floats, k: int) -> float:
    """The expected slowdown at k of a random order."""
    ordered = np.sort(runtime[~np.isnan(runtime)])
    left = np.arange(len(ordered), 0, -1)
    missed = np.cumprod([1, *(1 - k / left).clip(min=0)])  # the chance that the i best are missed
    return float(-np.diff(missed) @ ordered / ordered[0] - 1)


def graph_score(kind: str, ranking: Ints, runtime: Floats) -> float:
    if kind == "tile":
        return 1 - slowdown(ranking, runtime, TILE_TOP)
    return kendall_tau(ranking, runtime)


def competition_score(graphs: Iterable[tuple[str, float]]) -> tuple[float, dict[str, float]]:
    """From (collection, graph score) pairs: the mean over collections, and each one's mean."""
    scores: dict[str, list[float]] = {}
    for collection, score in graphs:
        scores.setdefault(collection, []).append(score)
    means = {name: float(np.mean(values)) for name, values in sorted(scores.items())}
    return float(np.mean(list(means.values()))), means


def _measured(ranking: Ints, runtime: Floats) -> Floats:
    ordered = runtime[ranking]
    return ordered[~np.isnan(ordered)]
