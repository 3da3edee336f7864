"""Submission CSVs: written as Kaggle wants them, and read as people save them."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.formats.npz_archive import describe_impostor
from pipeline.formats.text import decode_text
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.files import write_text
from pipeline.support.progress import join_first_few

HEADER = ("ID", "TopConfigs")

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 20
_INDICES = re.compile(r"\d{1,9}(?:;\d{1,9})*+", re.ASCII)
# The rows of all the dataset's files would take about 350 MB.
MAX_BYTES = 400_000_000
MAX_LINES = 250_000
MAX_LINE_BYTES = 40_000_000
_BYTES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Row:
    line: int
    id: str
    ranking: Ints
    fault: str | None = None  # why the row could not be read

    @property
    def kind(self) -> Kind:
        return kind_of(self.id)


@dataclass(frozen=True)
class Submission:
    path: Path
    rows: Sequence[Row]
    quirks: Sequence[str]  # how the file departs from the form that Kaggle asks for


class _Header(NamedTuple):
    line: int  # counted from 1
    delimiter: str
    cells: list[str]


def kind_of(graph_id: str) -> Kind:
    return "tile" if graph_id.startswith("tile:") else "layout"


def cut_to_submission(kind: Kind, ranking: Ints) -> Ints:
    """Return the part of a ranking that a submission lists."""
    return ranking[:TILE_TOP] if kind == "tile" else ranking


def write_submission(path: Path, rankings: Mapping[str, Ints]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(HEADER)
    for graph_id, ranking in rankings.items():
        writer.writerow((graph_id, ";".join(map(str, ranking.tolist()))))
    write_text(path, text.getvalue())


def read_submission(path: Path) -> Submission:
    try:
        return _parse_submission(path, decode_text(_read_within_limits(path)))
    except csv.Error as error:
        raise InputError(f"{path}: it is no CSV file, or a quote is open ({error})") from None


def _read_within_limits(path: Path) -> bytes:
    """Read a file in chunks, so that one that is no submission is refused before it is held."""
    content = io.BytesIO()
    line_count = 0
    line_bytes = 0  # in the chunks since the last one with a line break
    try:
        with path.open("rb") as file:
            file_size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            chunk = file.read(_BYTES_AT_ONCE)
            _check_head(path, chunk)
            while chunk:
                breaks = max(chunk.count(b"\n"), chunk.count(b"\r"))
                line_count += breaks
                line_bytes = 0 if breaks else line_bytes + len(chunk)
                _check_limit(path, max(file_size, content.tell() + len(chunk)), MAX_BYTES, "bytes")
                _check_limit(path, line_count, MAX_LINES, "lines")
                _check_limit(path, line_bytes, MAX_LINE_BYTES, "bytes in one line")
                content.write(chunk)
                chunk = file.read(_BYTES_AT_ONCE)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    return content.getvalue()


def _check_limit(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise InputError(f"{path}: it has more than the limit of {limit:,} {unit}")


def _check_head(path: Path, head: bytes) -> None:
    if not head.strip():
        raise InputError(f"{path}: the file is empty")
    if head.startswith(b"PK"):
        raise InputError(f"{path}: this is a zip file or a workbook; unpack it, or save it as CSV")
    if impostor := describe_impostor(head[:512]):
        raise InputError(f"{path}: {impostor}")
    _find_header(path, decode_text(head))


def _parse_submission(path: Path, lines: Iterator[str]) -> Submission:
    header = _find_header(path, lines)
    column_names = [_normalise_name(cell) for cell in header.cells]
    id_column, ranking_column = (column_names.index(_normalise_name(name)) for name in HEADER)
    # Saved with semicolons and without quotes, the indices spill into the cells that follow.
    is_ranking_last = not any(column_names[ranking_column + 1 :])
    ranking_columns = slice(ranking_column, None if is_ranking_last else ranking_column + 1)

    rows = []
    untidy_lines = []
    for line, raw_cells, text in _read_csv_records(lines, header):
        if not _is_tidy(raw_cells, text):
            untidy_lines.append(line)
        cells = [cell.strip() for cell in raw_cells] + [""] * len(column_names)
        if not any(cells) or _repeats_header(cells, column_names):
            continue
        indices = header.delimiter.join(cells[ranking_columns]).rstrip(header.delimiter)
        rows.append(_parse_row(line, cells[id_column], indices))

    quirks = []
    if header.line != 1 or header.delimiter != "," or tuple(header.cells) != HEADER:
        quirks.append(f"its first line is not exactly {','.join(HEADER)}")
    if untidy_lines:
        quirks.append(
            f"it has spaces, empty cells or another header, in lines {join_first_few(untidy_lines)}"
        )
    return Submission(path, rows, quirks)


def _read_csv_records(
    lines: Iterator[str], header: _Header
) -> Iterator[tuple[int, list[str], str]]:
    """Yield the line number, the cells and the text of each record after the header.

    A record spans several lines if it has a line break in quotes.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines_to_parse, lines_as_saved = tee(lines)
    reader = csv.reader(lines_to_parse, delimiter=header.delimiter, skipinitialspace=True)
    lines_read = 0
    for cells in reader:
        text = "".join(islice(lines_as_saved, reader.line_num - lines_read))
        yield header.line + lines_read + 1, cells, text
        lines_read = reader.line_num


def _repeats_header(cells: Sequence[str], column_names: list[str]) -> bool:
    return [_normalise_name(cell[:100]) for cell in cells[: len(column_names)]] == column_names


def _is_tidy(cells: Sequence[str], text: str) -> bool:
    """Tell whether a record is empty, or holds only an ID and its indices, perhaps in quotes."""
    if len(cells) != len(HEADER):
        return not text.strip("\n")
    graph_id, indices = cells
    _, _, saved_indices = text.rpartition(",")
    has_spaces = graph_id != graph_id.strip() or text[0].isspace() or " " in saved_indices
    return bool(graph_id and _INDICES.fullmatch(indices) and not has_spaces)


def _parse_row(line: int, graph_id: str, cell: str) -> Row:
    indices = ";".join(part.strip() for part in cell.split(";")).removesuffix(";")
    if _INDICES.fullmatch(indices):
        return Row(line, graph_id, np.array(indices.split(";"), np.int64))
    if indices:
        wrong = next(part for part in indices.split(";") if not _INDICES.fullmatch(part))
        fault = f"{wrong[:30]!r} is not a config index; give whole numbers from 0, joined by ';'"
    else:
        fault = "it lists no configs"
    return Row(line, graph_id, np.zeros(0, np.int64), fault)


def _find_header(path: Path, lines: Iterator[str]) -> _Header:
    """Take lines up to and including the header, which may have any of `_DELIMITERS`."""
    wanted_names = {_normalise_name(name) for name in HEADER}
    first_line = ""
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), start=1):
        start = line[:10_000]
        if number == 1:
            first_line = start
        for delimiter in _DELIMITERS:
            (cells,) = csv.reader([start], delimiter=delimiter)
            if wanted_names <= {_normalise_name(cell) for cell in cells}:
                return _Header(number, delimiter, cells)
    raise InputError(
        f"{path}: there is no header; the first line should be {','.join(HEADER)}, "
        f"but is {first_line.strip()[:40]!r}"
    )


def _normalise_name(name: str) -> str:
    """Reduce a column's name to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", name).lower()
