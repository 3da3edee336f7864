"""Submission CSVs: written as Kaggle wants them, and read as people save them."""

import codecs
import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.arrays import Ints
from pipeline.errors import InputError
from pipeline.files import write_text
from pipeline.formats.npz_archive import describe_impostor
from pipeline.graph.graph import Kind
from pipeline.metrics import TILE_TOP

HEADER = ("ID", "TopConfigs")

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 20
_INDICES = re.compile(r"\d{1,9}(;\d{1,9})*", re.ASCII)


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
    text = _decode(path).replace("\r\n", "\n").replace("\r", "\n")
    lines = [line + "\n" for line in text.split("\n")]
    first, delimiter, header = _find_header(path, lines)
    names = [_normal(cell) for cell in header]
    id_column, ranking_column = (names.index(_normal(name)) for name in HEADER)
    # Saved with semicolons and without quotes, the indices spill into the cells that follow.
    last = not any(names[ranking_column + 1 :])

    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(lines[first + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows, line = [], first + 2
    for raw in reader:
        cells = [cell.strip() for cell in raw] + [""] * len(header)
        if any(cells) and [_normal(cell) for cell in cells[: len(names)]] != names:
            spilled = cells[ranking_column : None if last else ranking_column + 1]
            rows.append(_row(line, cells[id_column], delimiter.join(spilled).rstrip(delimiter)))
        line = first + 2 + reader.line_num

    quirks = []
    if first or delimiter != "," or tuple(header) != HEADER:
        quirks.append(f"its first line is not exactly {','.join(HEADER)}")
    return Submission(path, rows, quirks)


def _row(line: int, name: str, cell: str) -> Row:
    indices = ";".join(part.strip() for part in cell.split(";")).removesuffix(";")
    if _INDICES.fullmatch(indices):
        return Row(line, name, np.array(indices.split(";"), np.int64))
    wrong = next(part for part in indices.split(";") if not _INDICES.fullmatch(part))
    fault = f"{wrong[:30]!r} is not a config index; give whole numbers from 0, joined by ';'"
    return Row(line, name, np.zeros(0, np.int64), fault if indices else "it lists no configs")


def _decode(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if not content.strip():
        raise InputError(f"{path}: the file is empty")
    if content.startswith(b"PK"):
        raise InputError(f"{path}: this is a zip file or a workbook; unpack it, or save it as CSV")
    if impostor := describe_impostor(content[:512]):
        raise InputError(f"{path}: {impostor}")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")  # Excel's default on Windows


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER]):
        for delimiter in _DELIMITERS:
            (cells,) = csv.reader([line[:10_000]], delimiter=delimiter)
            if set(map(_normal, HEADER)) <= set(map(_normal, cells)):
                return number, delimiter, cells
    raise InputError(
        f"{path}: there is no header; the first line should be {','.join(HEADER)}, "
        f"but is {lines[0].strip()[:40]!r}"
    )


def _normal(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
