"""The nodes and edges to keep are chosen for each graph."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.data.shards import PRUNED, Shard
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.formats.records import write_records
from pipeline.graph.prune import PruneSettings, prune


def prune_graphs(runner: Runner, shards: Sequence[Shard], settings: PruneSettings) -> list[Shard]:
    return runner.run(_prune_task(shard, settings) for shard in shards)


def _prune_task(shard: Shard, settings: PruneSettings) -> Task[Shard]:
    is_layout = shard.files[0].kind == "layout"
    return Task(
        "prune",
        inputs=[shard.entry, settings if is_layout else None],  # a kernel stays whole
        build=partial(_write_pruned, shard, settings),
        read=partial(Shard, shard.files, shard.unreadable, shard.entry),
    )


def _write_pruned(shard: Shard, settings: PruneSettings, folder: Path) -> None:
    write_records(folder / PRUNED, (prune(graph, settings) for graph in shard.graphs()))
