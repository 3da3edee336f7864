"""Scores in the cache: the networks' own, and the final ones."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pipeline.data.prepared import PreparedGraph
from pipeline.formats.parquet import scan_table
from pipeline.formats.records import read_record, write_records
from pipeline.formats.score_table import SCORES
from pipeline.models.shrinkage import NetworkScores
from pipeline.support.arrays import Floats
from pipeline.support.entry import Entry
from pipeline.support.files import read_json

FAMILIARITY, _CONFIG_SCORES = "familiarity.json", "scores.bin"


@dataclass(frozen=True)
class ConfigScores:
    """One score for each distinct config of the graphs of one shard."""

    graphs: Sequence[PreparedGraph]
    entry: Entry

    def scores(self) -> list[Floats]:
        return [self.of(index).scores for index in range(len(self.graphs))]

    def of(self, index: int) -> NetworkScores:
        return read_record(NetworkScores, self.entry / _CONFIG_SCORES, index)

    @property
    def key(self) -> object:
        return [graph.key for graph in self.graphs], self.entry


def write_config_scores(folder: Path, scores: Iterable[NetworkScores]) -> None:
    write_records(folder / _CONFIG_SCORES, scores)


@dataclass(frozen=True)
class Predictions:
    """What one trial's networks say."""

    seed: int
    strength: float | None  # of their corrections on new nodes, if they have shrinkage
    targets: Sequence[ConfigScores]  # by the whole ensemble
    out_of_fold: Sequence[tuple[int, ConfigScores]]  # the training graphs, with their folds
    architectures: Mapping[str, str]  # of the training graphs, by family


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

    def familiarity(self) -> dict[str, float]:
        """By ID."""
        return dict(read_json(self.entry / FAMILIARITY))

    def rows(self) -> pl.LazyFrame:
        return scan_table(self.entry / SCORES)

    @property
    def key(self) -> object:
        return [(graph.file.id, graph.file.split, graph.key) for graph in self.graphs], self.entry


def labelled_tables(shards: Sequence[FinalScores]) -> Iterator[tuple[PreparedGraph, pl.DataFrame]]:
    for shard in shards:
        if shard.graphs[0].file.split != "test":
            yield from ((graph, table) for graph, table in shard.tables() if graph.labelled)
