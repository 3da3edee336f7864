"""Stage 5: the networks' scores: ensembled for valid and test, out of fold for training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.arrays import Floats
from pipeline.formats.parquet import write_table
from pipeline.ranker import ensemble_scores
from pipeline.stages.cache import Task, entry
from pipeline.stages.config import RunConfig
from pipeline.stages.ensemble import Ensemble
from pipeline.stages.featurize import Item
from pipeline.stages.ingest import TABLE
from pipeline.stages.train import Member, load_networks


@dataclass(frozen=True)
class Predicted:
    """Graphs of one shard, and the task that scores their distinct configs."""

    items: Sequence[Item]
    task: Task
    fold: int | None = None

    def scores(self) -> list[Floats]:
        return [row.to_numpy() for row in pl.read_parquet(self.task.folder / TABLE)["score"]]


def plan_predictions(
    config: RunConfig, ensemble: Ensemble, targets: Sequence[Item]
) -> list[Predicted]:
    return [
        _plan(config, items, ensemble.serving(items[0].file.collection))
        for items in by_shard(targets)
    ]


def plan_out_of_fold(config: RunConfig, ensemble: Ensemble) -> list[Predicted]:
    """A layout graph is scored on a sample of the size of a test file."""
    sample = config.predict.held_out_configs if ensemble.kind == "layout" else None
    planned = []
    for fold in sorted(set(ensemble.folds)):
        held = [
            item for item, own in zip(ensemble.items, ensemble.folds, strict=True) if own == fold
        ]
        for items in by_shard([replace(item, sample=sample) for item in held]):
            members = [m for m in ensemble.serving(items[0].file.collection) if m.fold == fold]
            planned.append(replace(_plan(config, items, members), fold=fold))
    return planned


def by_shard(items: Sequence[Item]) -> Iterator[list[Item]]:
    return (list(alike) for _, alike in groupby(items, key=lambda item: item.folder))


def _plan(config: RunConfig, items: Sequence[Item], members: Sequence[Member]) -> Predicted:
    networks = [member.task.folder for member in members]
    folder = entry(config.cache, "predict", [i.key for i in items], [n.name for n in networks])
    return Predicted(items, Task(folder, partial(_build, config, items, networks)))


def _build(
    config: RunConfig, items: Sequence[Item], networks: Sequence[Path], folder: Path
) -> None:
    examples = [item.load().example for item in items]
    scores = ensemble_scores(load_networks(config, networks), examples, config.memory)
    column = pl.Series([pl.Series(np.asarray(each)) for each in scores], dtype=pl.List(pl.Float64))
    write_table(folder / TABLE, pl.DataFrame({"id": [i.file.id for i in items], "score": column}))
