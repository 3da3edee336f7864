"""Stage 3: pruned graphs -> examples, with duplicate configs merged and counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.arrays import Floats, Ints
from pipeline.features import featurizer
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.moments import Moments, moments_of
from pipeline.formats.dataset import GraphFile, protobuf_beside
from pipeline.formats.parquet import write_table
from pipeline.formats.protobuf import with_exact_dimensions
from pipeline.formats.records import read_record, write_records
from pipeline.graph.graph import Graph
from pipeline.graph.prune import Pruned
from pipeline.progress import log
from pipeline.stages.cache import Task, entry, stamp
from pipeline.stages.ingest import RECORDS, TABLE, Shard
from pipeline.stages.runner import Runner

_MOMENTS = "moments.bin"


@dataclass(frozen=True)
class Featurized:
    example: Example  # with distinct configs
    number: Ints  # (file rows,) each row's config in the example
    runtime: Floats  # (file rows,)


@dataclass(frozen=True)
class Item:
    """A featurized graph in the cache. Small, so that tasks can carry many."""

    file: GraphFile
    folder: Path
    index: int
    labelled: bool
    learnable: bool  # two of its distinct configs differ in runtime
    sample: int | None = None  # read only this many of the file's rows, always the same ones

    @property
    def key(self) -> tuple[str, int, int | None]:
        return self.folder.name, self.index, self.sample

    def load(self) -> Featurized:
        whole = read_record(Featurized, self.folder / RECORDS, self.index)
        if self.sample is None or len(whole.number) <= self.sample:
            return whole
        rows = np.random.default_rng(0).permutation(len(whole.number))[: self.sample]
        example, number = whole.example.drawn(whole.number[rows])
        return Featurized(example, number, whole.runtime[rows])

    def moments(self) -> Moments:
        return read_record(Moments, self.folder / _MOMENTS, self.index)


def featurize(
    runner: Runner,
    cache: Path,
    shards: Sequence[Shard],
    pruned: Sequence[Path],
    options: FeatureSettings,
) -> list[Item]:
    tasks = []
    for shard, kept in zip(shards, pruned, strict=True):
        protobuf = protobuf_beside(shard.files[0].path) if options.protobuf else None
        folder = entry(cache, "featurize", kept.name, options, protobuf and stamp(protobuf))
        tasks.append(Task(folder, partial(_build, shard, kept, protobuf, options)))
    runner.run("featurize", tasks)

    items, exact = [], []
    for shard, task in zip(shards, tasks, strict=True):
        table = pl.read_parquet(task.folder / TABLE)
        for index, (file, row) in enumerate(zip(shard.files, table.to_dicts(), strict=True)):
            items.append(Item(file, task.folder, index, row["labelled"], row["learnable"]))
            exact += [row["exact"]] * (file.kind == "layout")
    if exact:
        log.info(
            "featurize: operand order and dot dimensions are exact (from protobufs) for %d layout "
            "graphs, and inferred from shapes for %d",
            sum(exact),
            len(exact) - sum(exact),
        )
    return items


def table_of(items: Sequence[Item]) -> pl.DataFrame:
    """The sizes of the graphs, one row each."""
    return pl.concat(pl.read_parquet(f / TABLE) for f in dict.fromkeys(i.folder for i in items))


def _build(
    shard: Shard, kept: Path, protobuf: Path | None, options: FeatureSettings, folder: Path
) -> None:
    rows, moments = [], []

    def records() -> Iterator[Featurized]:
        for index, (file, read) in enumerate(zip(shard.files, shard.graphs(), strict=True)):
            graph = with_exact_dimensions(read, protobuf) if protobuf else read
            pruned = read_record(Pruned, kept / RECORDS, index)
            example, number = featurizer.featurize(graph, pruned, options).distinct()
            rows.append(_describe(file, graph, example))
            moments.append(moments_of(example, options))
            yield Featurized(example, number, graph.runtime)

    write_records(folder / RECORDS, records())
    write_records(folder / _MOMENTS, moments)
    write_table(folder / TABLE, pl.DataFrame(rows))


def _describe(file: GraphFile, graph: Graph, example: Example) -> dict[str, Any]:
    measured = example.runtime[~np.isnan(example.runtime)]
    return {
        "id": file.id,
        "collection": file.collection,
        "split": file.split,
        "nodes": len(graph.opcode),
        "kept_nodes": len(example.opcode),
        "configs": len(graph.configs),
        "distinct_configs": len(example.configs),
        "labelled": graph.labelled,
        "learnable": bool(len(measured) and measured.min() < measured.max()),
        "exact": graph.exact is not None,
    }
