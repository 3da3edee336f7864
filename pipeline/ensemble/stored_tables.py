"""Score tables in the cache, where an entry of scores holds no more than those.

The rows that they score are in an entry of their own, which all scorers, seeds and jobs with the
same features share.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pipeline.ensemble.score_table import ScoreTable
from pipeline.formats.records import read_record, write_records
from pipeline.support.arrays import Floats, Ints
from pipeline.support.entry import Entry

_ROWS = "rows.bin"
_SCORES = "scores.bin"


# `ScoreTable` describes the fields of these two.
@dataclass(frozen=True)
class TableRows:
    number: Ints
    runtime: Floats
    config: Ints


@dataclass(frozen=True)
class _TableScores:
    scores: Mapping[str, Floats]
    familiarity: float
    search_evidence: float | None = None


@dataclass(frozen=True)
class StoredTables:
    """These entries hold one scorer's table for each graph of a shard."""

    rows: Entry
    scores: Entry

    def read(self, index: int) -> ScoreTable:
        rows = _read_rows(self.rows, index)
        stored = read_record(_TableScores, self.scores / _SCORES, index)
        return ScoreTable(
            scores=stored.scores,
            number=rows.number,
            runtime=rows.runtime,
            config=rows.config,
            familiarity=stored.familiarity,
            search_evidence=stored.search_evidence,
        )


def store_rows(folder: Path, graphs: Iterable[TableRows]) -> None:
    write_records(folder / _ROWS, graphs)


def store_scores(folder: Path, tables: Iterable[ScoreTable]) -> None:
    records = (_TableScores(t.scores, t.familiarity, t.search_evidence) for t in tables)
    write_records(folder / _SCORES, records)


@lru_cache(maxsize=1)  # a graph's scorers are read one after another
def _read_rows(entry: Entry, index: int) -> TableRows:
    return read_record(TableRows, entry / _ROWS, index)
