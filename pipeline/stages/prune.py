"""Stage 2: which nodes and edges of each graph are kept."""

from functools import partial
from pathlib import Path

from pipeline.data.shards import PRUNED, Shard
from pipeline.engine.task import Task
from pipeline.formats.records import write_records
from pipeline.graph.prune import PruneSettings, prune


def task(shard: Shard, options: PruneSettings) -> Task[Shard]:
    """Tile kernels stay whole, so the settings are not in their keys."""
    inputs = [shard.entry, shard.files[0].kind == "layout" and options]
    with_result = partial(Shard, shard.files, shard.unreadable, shard.entry)
    return Task("prune", inputs, partial(_build, shard, options), with_result)


def _build(shard: Shard, options: PruneSettings, folder: Path) -> None:
    write_records(folder / PRUNED, (prune(graph, options) for graph in shard.graphs()))
