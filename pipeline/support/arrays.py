"""Array aliases, and the row and ragged-list operations that numpy lacks."""

from dataclasses import fields, is_dataclass, replace
from itertools import count, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.support.errors import InputError

Ints = NDArray[Any]
Floats = NDArray[Any]
Bools = NDArray[np.bool_]


def distinct_rows(rows: NDArray[Any]) -> tuple[Ints, Ints]:
    """The first occurrence of each distinct row, and each row's number among those.

    Several times faster on wide rows than `np.unique(axis=0)`, which sorts them.
    """
    width = rows.itemsize * rows.shape[1]
    content = np.ascontiguousarray(rows).view(f"V{width}").ravel().tolist() if width else None
    return _numbered([b""] * len(rows) if content is None else content)


def distinct_runs(rows: NDArray[Any], bounds: Ints) -> tuple[Ints, Ints]:
    """Likewise, of the runs of rows between consecutive `bounds`."""
    content, ends = rows.tobytes(), (bounds * rows[:1].nbytes).tolist()
    return _numbered([content[first:last] for first, last in pairwise(ends)])


def _numbered(contents: list[bytes]) -> tuple[Ints, Ints]:
    firsts: dict[bytes, int] = {}
    first_alike = np.fromiter(map(firsts.setdefault, contents, count()), np.int64, len(contents))
    first = np.fromiter(firsts.values(), np.int64, len(firsts))
    return first, first.searchsorted(first_alike)


def starts(sizes: Ints) -> Ints:
    """Boundaries of consecutive runs: [2, 3] -> [0, 2, 5]."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=bounds[1:])
    return bounds


def ranges(first: Ints, sizes: Ints) -> Ints:
    """Concatenated ranges: first [5, 0] and sizes [2, 3] -> [5, 6, 0, 1, 2]."""
    bounds = starts(sizes)
    return np.arange(bounds[-1]) + (first - bounds[:-1]).repeat(sizes)


def run_of(places: Ints, sizes: Ints) -> Ints:
    """Which of consecutive runs each place is in: places [4, 1] and sizes [2, 3] -> [1, 0]."""
    return np.cumsum(sizes).searchsorted(places, "right")


def signed_log(values: Floats) -> Floats:
    return np.copysign(np.log1p(np.abs(values)), values)


def weighted_rank(values: Floats, weights: Floats | None = None) -> Floats:
    """Each value's mid-rank in (0, 1), as if it occurred `weights` times. Ties share a rank."""
    order = values.argsort()
    ascending = values[order]
    first = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1])[: len(values)])
    sizes = np.diff(first, append=len(values))
    mass = sizes if weights is None else np.add.reduceat(weights[order], first)
    ranks = np.empty(len(values))
    ranks[order] = ((np.cumsum(mass) - mass / 2) / mass.sum()).repeat(sizes)
    return ranks


def score_ranks(scores: Floats, weights: Floats) -> Floats:
    """`weighted_rank`, with ties where scores differ only by a network's float32 rounding."""
    return weighted_rank(scores.round(7), weights)


def fixed_sample(total: int, wanted: int) -> Ints:
    """At most `wanted` of the numbers below `total`, in a random order that is always the same."""
    return np.random.default_rng(0).permutation(total)[:wanted]


def numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    """What a user gave, as an array."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError):  # ragged, or a tensor that numpy cannot read
        array = None
    if array is None or array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a rectangular array of numbers")
    return array


def tau_between(first: Floats, second: Floats) -> float:
    """Tau-b over the places where neither is NaN; 0 if either is constant there."""
    from scipy.stats import kendalltau  # takes most of a second to import

    known = ~np.isnan(first) & ~np.isnan(second)
    if known.sum() < 2 or not np.ptp(first[known]) or not np.ptp(second[known]):
        return 0.0
    return float(kendalltau(first[known], second[known]).statistic)


def read_only(value: Any) -> Any:
    """A view of an array, or of all those in a dataclass, that cannot be written to."""
    if isinstance(value, np.ndarray):
        return np.broadcast_to(value, value.shape)
    if is_dataclass(value) and not isinstance(value, type):
        own = {each.name: getattr(value, each.name) for each in fields(value)}
        views = {name: view for name, old in own.items() if (view := read_only(old)) is not old}
        return replace(value, **views) if views else value
    return value


def standardised(values: Floats, weights: Floats) -> Floats:
    centred = values - np.average(values, weights=weights)
    deviation = np.sqrt(np.average(centred**2, weights=weights))
    return centred / max(deviation, 1e-4)  # a spread this small is rounding, not a preference
