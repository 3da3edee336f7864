"""The competition's rules for a submission's rows, with the liberties that its organisers took."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.formats.submission import Row
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.progress import join_first_few

# The liberties, which are the ways in which a row may depart from the rules and still count.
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
class ValidRows:
    rankings: dict[str, Ints]  # by ID, as they count for the score
    notes: list[str]  # one for each liberty that the rows take


class _Fault(NamedTuple):
    kind: str
    detail: str  # the rest of the message, which follows the kind


def check_rows(name: str, rows: Sequence[Row], configs: Mapping[str, int] | None) -> ValidRows:
    """Check the rows of the submission `name`, and raise with a list of all their problems.

    `configs` has the number of configs of each expected ID. It is None if the data is not at hand.
    """
    config_counts = configs or {}
    rankings = {}
    messages_by_kind: dict[str, list[str]] = defaultdict(list)
    lines_by_liberty: dict[str, list[int]] = defaultdict(list)
    first_lines: dict[str, int] = {}  # by ID
    rows_without_file = []
    for row in rows:
        config_count = config_counts.get(row.id)
        ranking, liberties = _apply_liberties(row, config_count)
        rankings[row.id] = ranking
        for liberty in liberties:
            lines_by_liberty[liberty].append(row.line)
        for kind, detail in _find_faults(row, ranking, config_count, first_lines):
            messages_by_kind[kind].append(f"line {row.line} ({row.id[:100]}): {kind}{detail}")
        if configs is not None and config_count is None and _has_known_prefix(row):
            rows_without_file.append(row)
        first_lines.setdefault(row.id, row.line)

    ids_without_row = [graph_id for graph_id in config_counts if graph_id not in first_lines]
    fault_count = sum(len(messages) for messages in messages_by_kind.values())
    problem_count = fault_count + len(rows_without_file) + len(ids_without_row)
    if problem_count:
        problems = _summarise_faults(messages_by_kind)
        problems += _describe_missing_rows(ids_without_row)
        problems += _describe_missing_files(rows_without_file)
        noun = "problem" if problem_count == 1 else "problems"
        raise InputError(format_bullets(f"{name} has {problem_count} {noun}:", problems))
    if not rows:
        raise InputError(f"{name}: there are no rows")

    notes = []
    for liberty, lines in lines_by_liberty.items():
        noun = "line" if len(lines) == 1 else "lines"
        notes.append(f"{name}, {noun} {join_first_few(lines)}: {_NOTES[liberty]}")
    return ValidRows(rankings, notes)


def _apply_liberties(row: Row, config_count: int | None) -> tuple[Ints, list[str]]:
    """Return the ranking as it counts, and the keys in `_NOTES` of the liberties that it takes."""
    if row.kind == "layout":
        return _complete_layout_ranking(row.ranking, config_count)
    return _trim_tile_ranking(row.ranking, config_count)


def _complete_layout_ranking(ranking: Ints, config_count: int | None) -> tuple[Ints, list[str]]:
    length = len(ranking)
    if length + 1 == config_count and np.array_equal(np.sort(ranking), np.arange(length)):
        return np.append(ranking, length), ["short"]
    return ranking, []


def _trim_tile_ranking(ranking: Ints, config_count: int | None) -> tuple[Ints, list[str]]:
    liberties = []
    top = ranking[:TILE_TOP]
    while len(top) and top[-1] == 0 and 0 in top[:-1]:
        top = top[:-1]
    if len(top) < len(ranking):
        liberties.append("long")
    kept = top
    if config_count is not None and (top < config_count).any():
        # An index of five or more is a fault and no liberty, so it stays to be reported.
        kept = top[(top < config_count) | (top >= TILE_TOP)]
    if len(kept) < len(top):
        liberties.append("beyond")
    return kept, liberties


def _has_known_prefix(row: Row) -> bool:
    return row.id.startswith(("tile:", "layout:"))


def _find_faults(
    row: Row, ranking: Ints, config_count: int | None, first_lines: Mapping[str, int]
) -> Iterator[_Fault]:
    if not _has_known_prefix(row):
        yield _Fault("unknown ID", ": each begins with 'tile:' or 'layout:'")
    elif "\n" in row.id or "\r" in row.id:
        yield _Fault("unknown ID", ": it has a line break")
    elif row.id in first_lines:
        yield _Fault("the ID is repeated", f" from line {first_lines[row.id]}")
    elif row.fault:
        yield _Fault("unreadable", f": {row.fault}")
    else:
        yield from _find_index_faults(row.kind, ranking, config_count)


def _find_index_faults(kind: Kind, ranking: Ints, config_count: int | None) -> Iterator[_Fault]:
    indices, counts = np.unique(ranking, return_counts=True)
    if (counts > 1).any():
        yield _Fault("repeated indices", f": {join_first_few(indices[counts > 1].tolist())}")
    if config_count is not None and indices[-1] >= config_count:
        beyond = join_first_few(indices[indices >= config_count].tolist())
        yield _Fault("indices out of range", f" 0 to {config_count - 1}: {beyond}")
    if kind == "layout":
        absent = np.setdiff1d(np.arange(config_count or len(indices)), indices).tolist()
        if absent:
            detail = f": a layout row lists every config, and it lacks {join_first_few(absent)}"
            yield _Fault("incomplete", detail)


def _summarise_faults(messages_by_kind: Mapping[str, Sequence[str]]) -> list[str]:
    """List a few faults of each kind. The rarest kind is first, as it is easiest to overlook."""
    lines: list[str] = []
    for kind in sorted(messages_by_kind, key=lambda kind: len(messages_by_kind[kind])):
        messages = messages_by_kind[kind]
        lines += messages[:_LISTED_PER_KIND]
        if len(messages) > _LISTED_PER_KIND:
            lines.append(f"and {len(messages) - _LISTED_PER_KIND} more of that kind ({kind})")
    return lines


def _describe_missing_rows(graph_ids: Sequence[str]) -> list[str]:
    if len(graph_ids) > _LISTED_ABSENT:
        return [f"{len(graph_ids)} files have no row: {join_first_few(graph_ids)}"]
    return [f"{graph_id}: its row is missing" for graph_id in graph_ids]


def _describe_missing_files(rows: Sequence[Row]) -> list[str]:
    if len(rows) > _LISTED_ABSENT:
        names = join_first_few([row.id[:100] for row in rows], 3)
        return [f"{len(rows)} rows have no file here, so the data may be partial: {names}"]
    return [
        f"line {row.line} ({row.id[:100]}): unknown ID: this split has no such file" for row in rows
    ]
