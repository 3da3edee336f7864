"""Featurized graphs in the cache.

These are references: small, so that a task can carry thousands, and read only when needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl

from pipeline.arrays import Floats, Ints, fixed_sample
from pipeline.data.graph_file import GraphFile
from pipeline.entry import Entry
from pipeline.features.example import Example
from pipeline.features.moments import Moments
from pipeline.formats.records import read_record

MERGED, MOMENTS, SIZES = "merged.bin", "moments.bin", "sizes.parquet"


@dataclass(frozen=True)
class MergedGraph:
    """A featurized graph with its duplicate configs merged, and the way back to the file's rows."""

    example: Example
    number: Ints  # (file rows,) each row's config in the example
    runtime: Floats  # (file rows,)


@dataclass(frozen=True)
class PreparedGraph:
    file: GraphFile
    entry: Entry
    index: int  # among the entry's records
    labelled: bool
    learnable: bool  # two of its distinct configs differ in runtime
    sample: int | None = None  # read only this many of the file's rows, always the same ones

    @property
    def key(self) -> tuple[str, int, int | None]:
        return self.entry.digest, self.index, self.sample

    def load(self) -> MergedGraph:
        whole = read_record(MergedGraph, self.entry / MERGED, self.index)
        if self.sample is None or len(whole.number) <= self.sample:
            return whole
        rows = fixed_sample(len(whole.number), self.sample)
        example, number = whole.example.drawn(whole.number[rows])
        return MergedGraph(example, number, whole.runtime[rows])

    def moments(self) -> Moments:
        return read_record(Moments, self.entry / MOMENTS, self.index)


def by_shard(graphs: Sequence[PreparedGraph]) -> Iterator[list[PreparedGraph]]:
    return (list(alike) for _, alike in groupby(graphs, key=lambda graph: graph.entry))


def sizes_of(graphs: Sequence[PreparedGraph]) -> pl.DataFrame:
    """One row for each graph of their shards."""
    entries = dict.fromkeys(graph.entry for graph in graphs)
    return pl.concat(pl.read_parquet(entry / SIZES) for entry in entries)
