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
    """Return the first occurrence of each distinct row, and each row's number among those.

    This is several times faster on wide rows than `np.unique(axis=0)`, which sorts them.
    """
    row_bytes = rows.itemsize * rows.shape[1]
    if row_bytes == 0:
        return _number_distinct([b""] * len(rows))
    contents = np.ascontiguousarray(rows).view(f"V{row_bytes}").ravel().tolist()
    return _number_distinct(contents)


def distinct_runs(rows: NDArray[Any], bounds: Ints) -> tuple[Ints, Ints]:
    """Do as `distinct_rows` does, for the runs of rows that lie between consecutive `bounds`."""
    content = rows.tobytes()
    byte_bounds = (bounds * rows[:1].nbytes).tolist()
    return _number_distinct([content[start:end] for start, end in pairwise(byte_bounds)])


def _number_distinct(contents: list[bytes]) -> tuple[Ints, Ints]:
    first_index: dict[bytes, int] = {}
    # `setdefault` returns the index at which a content first occurred, and `map` loops in C.
    lookups = map(first_index.setdefault, contents, count())
    first_equal = np.fromiter(lookups, np.int64, len(contents))
    first_occurrences = np.fromiter(first_index.values(), np.int64, len(first_index))
    return first_occurrences, first_occurrences.searchsorted(first_equal)


def starts(sizes: Ints) -> Ints:
    """Return the boundaries of consecutive runs: sizes [2, 3] -> [0, 2, 5]."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=bounds[1:])
    return bounds


def ranges(first: Ints, sizes: Ints) -> Ints:
    """Concatenate ranges: first [5, 0] and sizes [2, 3] -> [5, 6, 0, 1, 2]."""
    bounds = starts(sizes)
    return np.arange(bounds[-1]) + (first - bounds[:-1]).repeat(sizes)


def run_of(places: Ints, sizes: Ints) -> Ints:
    """Return the run that each place lies in: places [4, 1] and sizes [2, 3] -> [1, 0]."""
    return np.cumsum(sizes).searchsorted(places, "right")


def signed_log(values: Floats) -> Floats:
    return np.copysign(np.log1p(np.abs(values)), values)


def weighted_rank(values: Floats, weights: Floats | None = None) -> Floats:
    """Return each value's mid-rank in (0, 1), as if it occurred `weights` times.

    Tied values share a rank.
    """
    order = values.argsort()
    ascending = values[order]
    starts_tie = np.append(True, ascending[1:] != ascending[:-1])[: len(values)]
    tie_starts = np.flatnonzero(starts_tie)
    tie_sizes = np.diff(tie_starts, append=len(values))
    tie_weights = tie_sizes if weights is None else np.add.reduceat(weights[order], tie_starts)
    tie_ranks = (np.cumsum(tie_weights) - tie_weights / 2) / tie_weights.sum()
    ranks = np.empty(len(values))
    ranks[order] = tie_ranks.repeat(tie_sizes)
    return ranks


def score_ranks(scores: Floats, weights: Floats) -> Floats:
    """Return `weighted_rank`, with ties where scores differ only by float32 rounding."""
    return weighted_rank(scores.round(7), weights)


def fixed_sample(total: int, wanted: int) -> Ints:
    """Return at most `wanted` numbers below `total`, in a random order that is always the same."""
    return np.random.default_rng(0).permutation(total)[:wanted]


def parse_numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    """Convert a user's input to an array of numbers. An error calls the input `name`."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError):  # ragged, or a tensor that numpy cannot read
        array = None
    if array is None or array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a rectangular array of numbers")
    return array


def tau_between(first: Floats, second: Floats) -> float:
    """Return Kendall's tau-b over the places where neither is NaN, or 0 if either is constant."""
    from scipy.stats import kendalltau  # takes most of a second to import

    known = ~np.isnan(first) & ~np.isnan(second)
    if known.sum() < 2 or not np.ptp(first[known]) or not np.ptp(second[known]):
        return 0.0
    return float(kendalltau(first[known], second[known]).statistic)


def read_only(value: Any) -> Any:
    """Return a view that cannot be written to, of an array or of all those in a dataclass."""
    if isinstance(value, np.ndarray):
        return np.broadcast_to(value, value.shape)
    if not is_dataclass(value) or isinstance(value, type):
        return value
    views = {}
    for field in fields(value):
        original = getattr(value, field.name)
        view = read_only(original)
        if view is not original:
            views[field.name] = view
    return replace(value, **views) if views else value


def standardise(values: Floats, weights: Floats) -> Floats:
    centred = values - np.average(values, weights=weights)
    deviation = np.sqrt(np.average(centred**2, weights=weights))
    return centred / max(deviation, 1e-4)  # a spread this small is rounding, not a preference
