"""Featurized graphs in the cache.

A `PreparedGraph` is a small reference, so that a task can carry thousands. It is read when needed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from pipeline.data.labels import GraphEffects, first_half
from pipeline.data.tree import GraphFile
from pipeline.features.example import Example
from pipeline.features.moments import Moments
from pipeline.features.settings import FeatureSettings
from pipeline.formats.parquet import scan_table
from pipeline.formats.records import read_record
from pipeline.graph.collections import TEST_FILE
from pipeline.graph.effects import fitted_runtime, uniform_draws
from pipeline.support.arrays import Floats, Ints, fixed_sample
from pipeline.support.entry import Entry

MERGED, MOMENTS, EFFECTS, SIZES = "merged.bin", "moments.bin", "effects.bin", "sizes.parquet"


@dataclass(frozen=True)
class MergedGraph:
    """A featurized graph with its duplicate configs merged, and the way back to the file's rows."""

    example: Example
    number: Ints  # (file rows,) each row's config in the example
    runtime: Floats  # (file rows,)
    taken: Ints | None = None  # which of the file's rows these are, unless they are all

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.number)) if self.taken is None else self.taken

    def take(self, rows: Ints) -> "MergedGraph":
        return MergedGraph(
            *self.example.drawn(self.number[rows]), self.runtime[rows], self.rows[rows]
        )


@dataclass(frozen=True)
class PreparedGraph:
    file: GraphFile
    entry: Entry
    index: int  # among the entry's records
    features: FeatureSettings = field(hash=False)
    labelled: bool
    learnable: bool  # two of its distinct configs differ in runtime
    additive_tau: float | None = None  # of the additive fit, on configs left out of it
    weight: float = 1  # less if its measurements are noisy
    effects_weight: float = 0  # of its option effects; less if runtime is not additive
    fingerprint: str = ""  # of its nodes and edges
    content: str = ""  # of those and its runtimes
    warnings: tuple[tuple[str, str], ...] = ()  # see input_warnings.py
    searched: "PreparedGraph | None" = None  # the same graph's default file; see `paired`
    # Which configs are read. Each choice always gives the same ones.
    half: Literal["first", "second"] | None = None
    sample: int | None = None  # at most this many of the file's rows
    uniform: bool = False  # in their place, `sample` uniform draws with fitted labels

    @property
    def key(self) -> tuple[object, ...]:
        searched = self.searched.entry.digest if self.searched and self.features.pairs_files else ""
        return self.entry.digest, self.index, self.half, self.sample, self.uniform, searched

    @property
    def place(self) -> tuple[object, ...]:
        """Graphs are put in this order wherever one matters, so that file names decide nothing."""
        return self.uniform, self.file.collection, self.fingerprint, self.content

    @property
    def has_plausible_runtimes(self) -> bool:
        """If not, it chooses no checkpoint or weight: one absurd runtime would outvote the rest."""
        return "runtime" not in dict(self.warnings)

    def load(self) -> MergedGraph:
        """The graph as its model sees it."""
        graph = self.measured()
        if not self.features.operand_slots:
            example, number = graph.example.visible()
            graph = replace(graph, example=example, number=number[graph.number])
        if not (self.features.pairs_files and (searched := self.search_history())):
            return graph
        return replace(graph, example=replace(graph.example, searched=searched.example()))

    def search_history(self) -> "PreparedGraph | None":
        """For uniform candidates: a sample of those that a search found for the same graph."""
        searched = self.searched or (replace(self, uniform=False) if self.uniform else None)
        return searched and replace(searched, sample=TEST_FILE)

    def example(self) -> Example:
        return self.load().example

    def measured(self) -> MergedGraph:
        """The chosen configs with nothing hidden. These rows are the same for every model."""
        graph = read_record(MergedGraph, self.entry / MERGED, self.index, features=self.features)
        if self.uniform and self.sample:
            effects = self.effects()
            configs = uniform_draws(effects, graph.example.layouts, self.sample)
            runtime = fitted_runtime(effects, configs)
            drawn = replace(graph.example, configs=configs, runtime=runtime)
            return MergedGraph(*drawn.distinct(), runtime)
        if self.half:
            wanted = first_half(graph.example) == (self.half == "first")
            graph = graph.take(np.flatnonzero(wanted[graph.number]))
        if self.sample is None or len(graph.number) <= self.sample:
            return graph
        return graph.take(fixed_sample(len(graph.number), self.sample))

    def moments(self) -> Moments:
        """Of the file's own configs."""
        return read_record(Moments, self.entry / MOMENTS, self.index)

    def effects(self) -> Floats:
        """Of a learnable layout graph. Either half gets the first half's."""
        both = read_record(GraphEffects, self.entry / EFFECTS, self.index)
        return both.of_first_half if self.half else both.of_all


def paired(graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
    """Each random file with the default file of the same name and graph."""
    searched = {
        (graph.file.family, graph.fingerprint): graph
        for graph in graphs
        if graph.file.search == "default"
    }
    twins = {g.file: searched.get((g.file.family, g.fingerprint)) for g in graphs}
    return [replace(g, searched=twins[g.file]) if g.file.search == "random" else g for g in graphs]


def in_families(graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
    """With each family named by its contents. Layout files of one graph are one, by any names."""
    kernels = defaultdict(list)
    for graph in (each for each in graphs if each.file.kind == "tile"):
        kernels[graph.file.family].append((graph.file.split != "train", graph.content))
    first = {model: min(contents)[1] for model, contents in kernels.items()}

    def family(graph: PreparedGraph) -> str:
        return first[graph.file.family] if graph.file.kind == "tile" else graph.fingerprint

    return [replace(graph, file=replace(graph.file, family=family(graph))) for graph in graphs]


def by_shard(graphs: Sequence[PreparedGraph]) -> Iterator[list[PreparedGraph]]:
    shards = defaultdict(list)
    for graph in graphs:
        shards[graph.entry, graph.uniform].append(graph)
    return iter(shards.values())


def sizes_of(graphs: Sequence[PreparedGraph]) -> pl.DataFrame:
    """One row for each graph of their shards."""
    entries = dict.fromkeys(graph.entry for graph in graphs)
    return pl.concat(scan_table(entry / SIZES).collect() for entry in entries)
