"""Stage 2: which nodes and edges of each graph are kept."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.formats.records import write_records
from pipeline.graph import prune as pruning
from pipeline.stages.cache import Task, entry
from pipeline.stages.ingest import RECORDS, Shard
from pipeline.stages.runner import Runner


def prune(
    runner: Runner, cache: Path, shards: Sequence[Shard], options: pruning.PruneSettings
) -> list[Path]:
    """One folder per shard. Tile kernels stay whole, so the settings are not in their keys."""
    tasks = [
        Task(
            entry(cache, "prune", shard.folder.name, shard.files[0].kind == "layout" and options),
            partial(_build, shard, options),
        )
        for shard in shards
    ]
    runner.run("prune", tasks)
    return [task.folder for task in tasks]


def _build(shard: Shard, options: pruning.PruneSettings, folder: Path) -> None:
    write_records(folder / RECORDS, (pruning.prune(graph, options) for graph in shard.graphs()))
