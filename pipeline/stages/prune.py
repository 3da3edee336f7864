"""Stage 2: which nodes and edges of each graph are kept."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.data.shards import PRUNED, Shard
from pipeline.engine.task import Task
from pipeline.formats.records import write_records
from pipeline.graph.prune import PruneSettings, prune


def tasks(shards: Sequence[Shard], options: PruneSettings) -> list[Task[Shard]]:
    """Tile kernels stay whole, so the settings are not in their keys."""
    return [
        Task(
            "prune",
            [shard.entry, shard.files[0].kind == "layout" and options],
            partial(_build, shard, options),
            partial(Shard, shard.files, shard.unreadable, shard.entry),
        )
        for shard in shards
    ]


def _build(shard: Shard, options: PruneSettings, folder: Path) -> None:
    write_records(folder / PRUNED, (prune(graph, options) for graph in shard.graphs()))
