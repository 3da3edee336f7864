"""Featurized graphs in the cache.

A `PreparedGraph` is a small reference, so that a task can carry thousands. It is read when needed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from pipeline.data.labels import GraphEffects, mark_first_half
from pipeline.data.tree import GraphFile
from pipeline.features.example import Example
from pipeline.features.moments import Moments
from pipeline.features.settings import FeatureSettings
from pipeline.formats.parquet import scan_table
from pipeline.formats.records import read_record
from pipeline.graph.collections import TEST_FILE
from pipeline.graph.effects import draw_uniformly, fitted_runtime
from pipeline.support.arrays import Floats, Ints, fixed_sample
from pipeline.support.entry import Entry

# The files of a shard's cache entry.
MERGED = "merged.bin"
MOMENTS = "moments.bin"
EFFECTS = "effects.bin"
SIZES = "sizes.parquet"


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
        example, number = self.example.draw_rows(self.number[rows])
        return MergedGraph(example, number, self.runtime[rows], self.rows[rows])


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
    # These two are like the two above, but the same whatever the order of the nodes.
    structure: str = ""
    measured_structure: str = ""
    warnings: tuple[tuple[str, str], ...] = ()  # see input_warnings.py
    searched: "PreparedGraph | None" = None  # the same graph's default file; see `pair_files`
    # These say which configs are read. Each choice always gives the same ones.
    half: Literal["first", "second"] | None = None
    sample: int | None = None  # at most this many of the file's rows
    uniform: bool = False  # in their place, `sample` uniform draws with fitted labels

    @property
    def key(self) -> tuple[object, ...]:
        """All that decides what `load` returns, for the keys of tasks."""
        searched = self.searched.entry.digest if self.searched and self.features.pairs_files else ""
        return self.entry.digest, self.index, self.half, self.sample, self.uniform, searched

    @property
    def sort_key(self) -> tuple[object, ...]:
        """Graphs are put in this order wherever one matters, so that file names decide nothing."""
        return self.uniform, self.file.collection, self.fingerprint, self.content

    @property
    def identity(self) -> str:
        """Its copies share this. Kernels recur, so a kernel's copy has its runtimes too."""
        return self.measured_structure if self.file.kind == "tile" else self.structure

    @property
    def has_plausible_runtimes(self) -> bool:
        """Only such a graph chooses checkpoints or weights, since one absurd runtime would rule."""
        return "runtime" not in dict(self.warnings)

    def load(self) -> MergedGraph:
        """Return the chosen configs as the graph's model sees them."""
        graph = self.load_unmasked()
        if not self.features.operand_slots:
            example, number = graph.example.as_model_reads()
            graph = replace(graph, example=example, number=number[graph.number])
        searched = self.search_history()
        if searched and self.features.pairs_files:
            graph = replace(graph, example=replace(graph.example, searched=searched.load_example()))
        return graph

    def load_example(self) -> Example:
        return self.load().example

    def load_unmasked(self) -> MergedGraph:
        """Return the chosen configs with nothing hidden. Every model has these same rows."""
        graph = read_record(MergedGraph, self.entry / MERGED, self.index, features=self.features)
        if self.uniform and self.sample:
            effects = self.read_effects()
            configs = draw_uniformly(effects, graph.example.layouts, self.sample)
            runtime = fitted_runtime(effects, configs)
            example, number = replace(
                graph.example, configs=configs, runtime=runtime
            ).merge_duplicates()
            return MergedGraph(example, number, runtime)
        if self.half:
            is_wanted = mark_first_half(graph.example) == (self.half == "first")
            graph = graph.take(np.flatnonzero(is_wanted[graph.number]))
        if self.sample is None or len(graph.number) <= self.sample:
            return graph
        return graph.take(fixed_sample(len(graph.number), self.sample))

    def search_history(self) -> "PreparedGraph | None":
        """For uniform candidates, return a sample of those that a search found for the graph."""
        if self.searched:
            return replace(self.searched, sample=TEST_FILE)
        if self.uniform:
            return replace(self, uniform=False, sample=TEST_FILE)
        return None

    def read_moments(self) -> Moments:
        """Return the moments of all the file's own configs."""
        return read_record(Moments, self.entry / MOMENTS, self.index)

    def read_effects(self) -> Floats:
        """Return a learnable layout graph's option effects. Either half gets the first half's."""
        effects = read_record(GraphEffects, self.entry / EFFECTS, self.index)
        return effects.of_first_half if self.half else effects.of_all


def pair_files(graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
    """Link each random file to the default file of the same name and graph."""
    default_files = {
        (graph.file.family, graph.fingerprint): graph
        for graph in graphs
        if graph.file.search == "default"
    }
    paired = []
    for graph in graphs:
        if graph.file.search == "random":
            searched = default_files.get((graph.file.family, graph.fingerprint))
            graph = replace(graph, searched=searched)
        paired.append(graph)
    return paired


def name_families_by_content(graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
    """Replace each family's name by a hash, so that file names decide nothing.

    The layout files of one graph become one family, whatever they are called and however they
    number its nodes. So do a model's kernels. A family is named after the first of its train files.
    """

    def family_key(graph: PreparedGraph) -> tuple[str, str]:
        return graph.file.kind, graph.file.family if graph.file.kind == "tile" else graph.structure

    names = defaultdict(list)
    for graph in graphs:
        name = graph.content if graph.file.kind == "tile" else graph.fingerprint
        names[family_key(graph)].append((graph.file.split != "train", name))
    first_name = {key: min(candidates)[1] for key, candidates in names.items()}
    return [
        replace(graph, file=replace(graph.file, family=first_name[family_key(graph)]))
        for graph in graphs
    ]


def find_twins(
    training: Sequence[PreparedGraph], valid: Sequence[PreparedGraph]
) -> dict[str, list[str]]:
    """Return by ID each valid graph that train files hold too, with the IDs of those files."""
    train_ids = defaultdict(list)
    for graph in training:
        if graph.file.split == "train":
            train_ids[graph.identity].append(graph.file.id)
    return {g.file.id: sorted(train_ids[g.identity]) for g in valid if g.identity in train_ids}


def group_by_shard(graphs: Sequence[PreparedGraph]) -> list[list[PreparedGraph]]:
    shards = defaultdict(list)
    for graph in graphs:
        shards[graph.entry, graph.uniform].append(graph)
    return list(shards.values())


def read_sizes(graphs: Sequence[PreparedGraph]) -> pl.DataFrame:
    """Return the rows of `graphs.parquet` for all the graphs of these graphs' shards."""
    entries = dict.fromkeys(graph.entry for graph in graphs)
    return pl.concat(scan_table(entry / SIZES).collect() for entry in entries)
