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


def submitted_ranking(kind: str, scores: Floats, config: Ints, seed: int) -> Ints:
    """Order the rows as a submission does. Rows with equal `config` are copies of each other.

    A kernel gets only five picks, so all its different configs come before any further copy.
    """
    ranking = ranking_of(scores, seed)
    if kind == "layout":
        return ranking
    is_further_copy = np.ones(len(config), bool)
    is_further_copy[choose_one_copy(config)] = False
    return ranking[np.argsort(is_further_copy[ranking], kind="stable")]


def choose_one_copy(config: Ints) -> Ints:
    """Return one row of each config. It is the same for every seed, so that submissions merge."""
    shuffle = np.random.default_rng(0).permutation(len(config))
    _, first = np.unique(config[shuffle], return_index=True)
    return shuffle[first]


def find_repeated_config(counts: Ints) -> int | None:
    """Return the config that a kernel's file repeats more often than any other, if there is one."""
    if not len(counts) or counts.max() == 1 or (counts == counts.max()).sum() > 1:
        return None
    return int(counts.argmax())


def kendall_tau(ranking: Ints, runtime: Floats) -> float:
    """Return tau-b between position and runtime, or 0 where no two runtimes differ."""
    return tau_between(np.arange(len(ranking)), runtime[ranking])


def slowdown(ranking: Ints, runtime: Floats, k: int) -> float:
    """Return how much slower the best of the first k configs is than the best; 0.1 is 10 %."""
    in_ranked_order = runtime[ranking]
    picked = in_ranked_order[~np.isnan(in_ranked_order)][:k]
    best_picked = picked.min() if len(picked) else np.nanmax(runtime)
    return float(best_picked / np.nanmin(runtime) - 1)


def random_slowdown(runtime: Floats, picked_from: Ints, k: int) -> float:
    """Return the expected slowdown of k random picks among the rows `picked_from`."""
    candidates = runtime[picked_from]
    ascending = np.sort(candidates[~np.isnan(candidates)])
    remaining = np.arange(len(ascending), 0, -1)
    # Entry i is the chance that none of the i fastest configs is among the k picks.
    all_missed = np.cumprod([1, *(1 - k / remaining).clip(min=0)])
    is_best_pick = -np.diff(all_missed)
    return float(is_best_pick @ ascending / np.nanmin(runtime) - 1)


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
