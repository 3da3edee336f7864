"""The competition's rules for a submission's rows, with the liberties that its organisers took."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.formats.submission import Row
from pipeline.graph.metrics import TILE_TOP
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError, bulleted
from pipeline.support.progress import some

_NOTES = {
    "long": "only the first five indices count, and a 0 that pads them counts once, as in the "
    "dataset authors' baseline",
    "beyond": "the kernel has fewer than five configs, so the indices beyond them are passed over, "
    "as in Kaggle's sample submission",
    "short": "the last config is left out and counts as the slowest, as in Kaggle's sample "
    "submission",
}
_LISTED_PER_KIND = 10
_LISTED_ABSENT = 3  # more than this many rows or files are summed up in one line


@dataclass(frozen=True)
class Checked:
    rankings: dict[str, Ints]  # by ID, as they count
    notes: list[str]  # one for each liberty that it takes


def checked(name: str, rows: Sequence[Row], configs: Mapping[str, int] | None) -> Checked:
    """Raises with its problems. `configs` has each expected ID's number of configs, if known."""
    faults, noted = defaultdict[str, list[str]](list), defaultdict[str, list[int]](list)
    seen, unknown, rankings = dict[str, int](), list[Row](), {}
    for row in rows:
        count = (configs or {}).get(row.id)
        rankings[row.id], liberties = _as_it_counts(row, count)
        for liberty in liberties:
            noted[liberty].append(row.line)
        for kind, detail in _faults(row, rankings[row.id], count, seen):
            faults[kind].append(f"line {row.line} ({row.id[:100]}): {kind}{detail}")
        if configs is not None and count is None and _has_a_kind(row):
            unknown.append(row)
        seen.setdefault(row.id, row.line)
    missing = [each for each in configs or () if each not in seen]
    if count := sum(map(len, faults.values())) + len(unknown) + len(missing):
        problems = [*_grouped(faults), *_absent(unknown, missing)]
        raise InputError(bulleted(f"{name} has {count} problem{'s' * (count > 1)}:", problems))
    if not rows:
        raise InputError(f"{name}: there are no rows")
    notes = [f"{name}, line{'s' * (len(n) > 1)} {some(n)}: {_NOTES[k]}" for k, n in noted.items()]
    return Checked(rankings, notes)


def _as_it_counts(row: Row, configs: int | None) -> tuple[Ints, list[str]]:
    ranking = row.ranking
    if row.kind == "layout":
        last = len(ranking)
        if last + 1 == configs and np.array_equal(np.sort(ranking), np.arange(last)):
            return np.append(ranking, last), ["short"]
        return ranking, []
    top = ranking[:TILE_TOP]
    while len(top) and top[-1] == 0 and 0 in top[:-1]:
        top = top[:-1]
    kept = top
    if configs is not None and (top < configs).any():
        kept = top[(top < configs) | (top >= TILE_TOP)]
    return kept, ["long"] * (len(top) < len(ranking)) + ["beyond"] * (len(kept) < len(top))


def _has_a_kind(row: Row) -> bool:
    return row.id.startswith(("tile:", "layout:"))


def _faults(
    row: Row, ranking: Ints, configs: int | None, seen: Mapping[str, int]
) -> Iterator[tuple[str, str]]:
    """Each one's kind, and the rest of its message."""
    if not _has_a_kind(row):
        yield "unknown ID", ": each begins with 'tile:' or 'layout:'"
    elif "\n" in row.id or "\r" in row.id:
        yield "unknown ID", ": it has a line break"
    elif row.id in seen:
        yield "the ID is repeated", f" from line {seen[row.id]}"
    elif row.fault:
        yield "unreadable", f": {row.fault}"
    else:
        indices, counts = np.unique(ranking, return_counts=True)
        if (counts > 1).any():
            yield "repeated indices", f": {some(indices[counts > 1].tolist())}"
        if configs is not None and indices[-1] >= configs:
            beyond = some(indices[indices >= configs].tolist())
            yield "indices out of range", f" 0 to {configs - 1}: {beyond}"
        wanted = np.arange((configs or len(indices)) * (row.kind == "layout"))
        if absent := np.setdiff1d(wanted, indices).tolist():
            yield "incomplete", f": a layout row lists every config, and it lacks {some(absent)}"


def _grouped(faults: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """The rarest kind first, since it is the easiest to overlook."""
    for kind, listed in sorted(faults.items(), key=lambda pair: len(pair[1])):
        yield from listed[:_LISTED_PER_KIND]
        if more := len(listed[_LISTED_PER_KIND:]):
            yield f"and {more} more of that kind ({kind})"


def _absent(unknown: Sequence[Row], missing: Sequence[str]) -> Iterator[str]:
    if len(missing) > _LISTED_ABSENT:
        yield f"{len(missing)} files have no row: {some(missing)}"
    else:
        yield from (f"{each}: its row is missing" for each in missing)
    if len(unknown) > _LISTED_ABSENT:
        names = some([row.id[:100] for row in unknown], 3)
        yield f"{len(unknown)} rows have no file here, so the data may be partial: {names}"
    else:
        for row in unknown:
            yield f"line {row.line} ({row.id[:100]}): unknown ID: this split has no such file"
