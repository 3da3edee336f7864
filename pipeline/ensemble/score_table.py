"""The score table, which every scorer writes: in memory, and as `scores.parquet`."""

import errno
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import polars as pl

from pipeline.formats.parquet import scan_table, write_table
from pipeline.graph.configs import partition
from pipeline.graph.metrics import submitted_ranking
from pipeline.support.arrays import Floats, Ints
from pipeline.support.files import replace_atomically

SCORES = "scores.parquet"
FIRST_MODEL = "network"  # the name of the first model
RERANKER = "reranker"
BLEND = "blend"  # what is submitted
RULES_ENTRY = "the rules"  # their entry beside the models, none of which can have this name
FACTS = {  # the columns before the scorers'
    "id": pl.String,
    "split": pl.String,
    "config": pl.Int32,
    "seed": pl.Int64,
    "fold": pl.Int32,
    "familiarity": pl.Float64,
    "runtime": pl.Float64,
}


@dataclass(frozen=True)
class ScoreTable:
    """A table has some scorers' scores of one graph. Rows that repeat a config share a score."""

    scores: Mapping[str, Floats]  # by scorer, (distinct configs,); lower is faster
    number: Ints  # (rows,) each row's distinct config
    runtime: Floats  # (rows,)
    config: Ints  # (rows,) each row's place in the file
    familiarity: float = 0  # the share of its sites that are like those trained on
    search_evidence: float | None = None  # that a search found the configs, if that was judged

    @property
    def counts(self) -> Ints:
        return np.bincount(self.number)

    @property
    def is_familiar(self) -> bool:
        return self.familiarity > 0.5

    def by_row(self, scorer: str) -> Floats:
        return self.scores[scorer][self.number]

    def ranking(self, scorer: str, kind: str, seed: int) -> Ints:
        """Return the rows in the order in which that scorer would submit them."""
        return submitted_ranking(kind, self.by_row(scorer), self.number, seed)

    def with_scores(self, scores: Mapping[str, Floats]) -> Self:
        return replace(self, scores={**self.scores, **scores})

    def join(self, other: Self) -> Self:
        """Add the other table's scorers. One model may tell configs apart that another cannot."""
        if np.array_equal(self.number, other.number):
            return self.with_scores(other.scores)
        numbers = [self.number.astype(np.int64), other.number.astype(np.int64)]
        distinct = partition(numbers, [number.max() + 1 for number in numbers], len(self.number))
        scores = {}
        for table in (self, other):
            for name in table.scores:
                scores[name] = table.by_row(name)[distinct.example]
        return replace(self, scores=scores, number=distinct.label)

    def average_by_config(self, row_scores: Floats) -> Floats:
        """Turn (rows,) scores of the same graph into one per distinct config of this table."""
        return np.bincount(self.number, row_scores) / self.counts

    def to_frame(self, **facts: Any) -> pl.DataFrame:
        """Return its rows of `scores.parquet`. Each of `facts` is one value for the whole graph."""
        columns = {"config": self.config, "runtime": self.runtime}
        frame = pl.DataFrame(columns | {name: self.by_row(name) for name in self.scores})
        facts = {"familiarity": self.familiarity} | facts
        return frame.with_columns(**{name: pl.lit(value) for name, value in facts.items()})


def write_scores(
    path: Path, scorers: Sequence[str], batches: Iterable[Iterable[pl.DataFrame]]
) -> None:
    """Write `scores.parquet`. A column that a frame lacks is null in its rows.

    Each batch of frames goes to disk before the next is made, so memory does not grow with them.
    """
    empty = pl.DataFrame(schema=FACTS | dict.fromkeys(scorers, pl.Float64))
    with TemporaryDirectory() as folder:
        parts = [empty.lazy()]
        for frames in batches:
            batch = pl.concat([empty, *frames], how="diagonal_relaxed").cast(empty.schema)
            part = Path(folder, str(len(parts)))
            write_table(part, batch.select(empty.columns))
            parts.append(scan_table(part))
        with replace_atomically(path) as draft, draft.open("wb") as file:
            try:
                pl.concat(parts).sink_parquet(file)
            except pl.exceptions.ComputeError as error:  # polars reports a failed write as this
                raise OSError(errno.ENOSPC, str(error)) from None
