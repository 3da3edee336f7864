"""Array aliases, and the row and ragged-list operations that numpy lacks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[Any]
Floats = NDArray[Any]
Bools = NDArray[np.bool_]


def distinct_rows(rows: NDArray[Any]) -> tuple[Ints, Ints]:
    """The first occurrence of each distinct row, and each row's number among those.

    Several times faster on wide rows than `np.unique(axis=0)`, which sorts them.
    """
    numbers: dict[bytes, int] = {}
    label = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows], np.int64)
    return np.unique(label, return_index=True)[1], label


def starts(sizes: Ints) -> Ints:
    """Boundaries of consecutive runs: [2, 3] -> [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(first: Ints, sizes: Ints) -> Ints:
    """Concatenated ranges: first [5, 0] and sizes [2, 3] -> [5, 6, 0, 1, 2]."""
    bounds = starts(sizes)
    return np.arange(bounds[-1]) + np.repeat(first - bounds[:-1], sizes)


def signed_log(values: Floats) -> Floats:
    return np.copysign(np.log1p(np.abs(values)), values)


def weighted_rank(values: Floats, weights: Floats | None = None) -> Floats:
    """Each value's mid-rank in (0, 1), as if it occurred `weights` times. Ties share a rank."""
    _, label = np.unique(values, return_inverse=True)
    mass = np.bincount(label, weights)
    return ((np.cumsum(mass) - mass / 2) / mass.sum())[label]


def fixed_sample(total: int, wanted: int) -> Ints:
    """At most `wanted` of the numbers below `total`, in a random order that is always the same."""
    return np.random.default_rng(0).permutation(total)[:wanted]
