"""Submission CSVs: written as Kaggle wants them, and read as people save them."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path

import numpy as np

from pipeline.formats.npz_archive import describe_impostor
from pipeline.formats.text import decoded
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError
from pipeline.support.files import write_text
from pipeline.support.progress import some

HEADER = ("ID", "TopConfigs")

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 20
_INDICES = re.compile(r"\d{1,9}(?:;\d{1,9})*+", re.ASCII)
# The rows of all the dataset's files would take about 350 MB.
MAX_BYTES, MAX_LINES, MAX_LINE_BYTES = 400_000_000, 250_000, 40_000_000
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


def kind_of(graph_id: str) -> Kind:
    return "tile" if graph_id.startswith("tile:") else "layout"


def submitted(kind: Kind, ranking: Ints) -> Ints:
    return ranking[:TILE_TOP] if kind == "tile" else ranking


def write_submission(path: Path, rankings: Mapping[str, Ints]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(HEADER)
    writer.writerows((name, ";".join(map(str, row.tolist()))) for name, row in rankings.items())
    write_text(path, text.getvalue())


def read_submission(path: Path) -> Submission:
    try:
        return _parse(path, decoded(_read(path)))
    except csv.Error as error:
        raise InputError(f"{path}: it is no CSV file, or a quote is open ({error})") from None


def _read(path: Path) -> bytes:
    """A file that is no submission is refused from its size or its first bytes."""
    content, lines, line_bytes = io.BytesIO(), 0, 0
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            _check_head(path, chunk := file.read(_BYTES_AT_ONCE))
            while chunk:
                breaks = max(chunk.count(b"\n"), chunk.count(b"\r"))
                lines, line_bytes = lines + breaks, 0 if breaks else line_bytes + len(chunk)
                for amount, limit, what in [
                    (max(size, content.tell() + len(chunk)), MAX_BYTES, "bytes"),
                    (lines, MAX_LINES, "lines"),
                    (line_bytes, MAX_LINE_BYTES, "bytes in one line"),
                ]:
                    if amount > limit:
                        raise InputError(f"{path}: it has more than the limit of {limit:,} {what}")
                content.write(chunk)
                chunk = file.read(_BYTES_AT_ONCE)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    return content.getvalue()


def _check_head(path: Path, head: bytes) -> None:
    if not head.strip():
        raise InputError(f"{path}: the file is empty")
    if head.startswith(b"PK"):
        raise InputError(f"{path}: this is a zip file or a workbook; unpack it, or save it as CSV")
    if impostor := describe_impostor(head[:512]):
        raise InputError(f"{path}: {impostor}")
    _find_header(path, decoded(head))


def _parse(path: Path, lines: Iterator[str]) -> Submission:
    first, delimiter, header = _find_header(path, lines)
    names = [_normal(cell) for cell in header]
    id_column, ranking_column = (names.index(_normal(name)) for name in HEADER)
    # Saved with semicolons and without quotes, the indices spill into the cells that follow.
    last = not any(names[ranking_column + 1 :])

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines, as_saved = tee(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line, untidy = [], first + 2, []
    for raw in reader:
        if not _is_tidy(raw, "".join(islice(as_saved, first + 2 + reader.line_num - line))):
            untidy.append(line)
        cells = [cell.strip() for cell in raw] + [""] * len(header)
        if any(cells) and [_normal(cell[:100]) for cell in cells[: len(names)]] != names:
            spilled = cells[ranking_column : None if last else ranking_column + 1]
            rows.append(_row(line, cells[id_column], delimiter.join(spilled).rstrip(delimiter)))
        line = first + 2 + reader.line_num

    quirks = []
    if first or delimiter != "," or tuple(header) != HEADER:
        quirks.append(f"its first line is not exactly {','.join(HEADER)}")
    if untidy:
        quirks.append(f"it has spaces, empty cells or another header, in lines {some(untidy)}")
    return Submission(path, rows, quirks)


def _is_tidy(cells: Sequence[str], text: str) -> bool:
    """An ID and its indices, perhaps in quotes, and nothing else; or an empty line."""
    if len(cells) != len(HEADER):
        return not text.strip("\n")
    name, indices = cells
    has_spaces = name != name.strip() or text[0].isspace() or " " in text.rpartition(",")[2]
    return bool(name and _INDICES.fullmatch(indices) and not has_spaces)


def _row(line: int, name: str, cell: str) -> Row:
    indices = ";".join(part.strip() for part in cell.split(";")).removesuffix(";")
    if _INDICES.fullmatch(indices):
        return Row(line, name, np.array(indices.split(";"), np.int64))
    wrong = next(part for part in indices.split(";") if not _INDICES.fullmatch(part))
    fault = f"{wrong[:30]!r} is not a config index; give whole numbers from 0, joined by ';'"
    return Row(line, name, np.zeros(0, np.int64), fault if indices else "it lists no configs")


def _find_header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line's number, its delimiter and its cells. `lines` goes on after it."""
    seen = []
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER)):
        seen.append(line[:10_000])
        for delimiter in _DELIMITERS:
            (cells,) = csv.reader(seen[-1:], delimiter=delimiter)
            if set(map(_normal, HEADER)) <= set(map(_normal, cells)):
                return number, delimiter, cells
    raise InputError(
        f"{path}: there is no header; the first line should be {','.join(HEADER)}, "
        f"but is {''.join(seen[:1]).strip()[:40]!r}"
    )


def _normal(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
