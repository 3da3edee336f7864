"""Scores in the cache: the networks' own, and the final ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.data.prepared import PreparedGraph
from pipeline.formats.parquet import scan_table
from pipeline.formats.records import read_record, write_records
from pipeline.formats.score_table import SCORES
from pipeline.support.arrays import Floats
from pipeline.support.entry import Entry

_CONFIG_SCORES = "scores.bin"


@dataclass(frozen=True)
class _Scores:
    values: Floats


@dataclass(frozen=True)
class ConfigScores:
    """One score for each distinct config of the graphs of one shard."""

    graphs: Sequence[PreparedGraph]
    entry: Entry

    def scores(self) -> list[Floats]:
        return [self.scores_of(index) for index in range(len(self.graphs))]

    def scores_of(self, index: int) -> Floats:
        return self.by_network(index).mean(axis=0)

    def by_network(self, index: int) -> Floats:
        """(networks, configs)."""
        return read_record(_Scores, self.entry / _CONFIG_SCORES, index).values

    @property
    def key(self) -> object:
        return [graph.key for graph in self.graphs], self.entry


def write_config_scores(folder: Path, scores: Sequence[Floats]) -> None:
    write_records(folder / _CONFIG_SCORES, map(_Scores, scores))


@dataclass(frozen=True)
class Predictions:
    """What one trial's networks say."""

    seed: int
    ensemble: int  # the number of networks that score a target
    targets: Sequence[ConfigScores]  # by the whole ensemble
    out_of_fold: Sequence[tuple[int, ConfigScores]]  # the training graphs, with their folds


@dataclass(frozen=True)
class FinalScores:
    """Every scorer's score for each row of the files of one shard."""

    graphs: Sequence[PreparedGraph]
    entry: Entry

    def tables(self) -> Iterator[tuple[PreparedGraph, pl.DataFrame]]:
        """The scorers that the run lacks are null."""
        by_id = {graph.file.id: graph for graph in self.graphs}
        parts = self.rows().collect().partition_by("id", as_dict=True)
        return ((by_id[name], table) for (name,), table in parts.items())

    def rows(self) -> pl.LazyFrame:
        return scan_table(self.entry / SCORES)

    @property
    def key(self) -> object:
        return [(graph.file.id, graph.file.split, graph.key) for graph in self.graphs], self.entry


def labelled_tables(shards: Sequence[FinalScores]) -> Iterator[tuple[PreparedGraph, pl.DataFrame]]:
    for shard in shards:
        if shard.graphs[0].file.split != "test":
            yield from ((graph, table) for graph, table in shard.tables() if graph.labelled)
