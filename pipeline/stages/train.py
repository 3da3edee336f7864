"""Stage 4: one ensemble member per task."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl
import torch

from pipeline.features.featurizer import FeatureSettings
from pipeline.features.moments import pooled, sample_columns
from pipeline.formats.parquet import write_table
from pipeline.models import weights
from pipeline.models.network import Inputs, Network
from pipeline.models.registry import Blueprint
from pipeline.ranker import choose_device
from pipeline.stages.cache import Task, entry
from pipeline.stages.config import CommonConfig, RunConfig
from pipeline.stages.featurize import Item
from pipeline.stages.ingest import TABLE
from pipeline.training.batches import Lesson
from pipeline.training.loop import Job, fit

WEIGHTS = "network.safetensors"


@dataclass(frozen=True)
class Member:
    config: RunConfig
    name: str
    items: Sequence[Item]
    seed: int
    steps: int
    fold: int | None  # the fold that it did not train on
    collection: str | None = None
    base: "Member | None" = None  # the member that it fine-tunes

    @cached_property
    def task(self) -> Task:
        config, train = self.config, self.config.train.for_collection(self.collection)
        folder = entry(
            config.cache,
            "train",
            [item.key for item in self.items],
            [self.seed, self.steps, self.collection, self.base and self.base.task.key],
            [config.model, train.recipe(self.items[0].file.kind), config.memory_mb],
            [train.accumulate, train.checkpointing, train.precision, train.threads],
            choose_device(config.device).type,
        )
        return Task(folder, partial(_build, replace(self), folder.with_suffix(".checkpoint")))


def load_networks(config: CommonConfig, folders: Sequence[Path]) -> list[Network[Any]]:
    device = use_device(config)
    return [weights.from_bytes((f / WEIGHTS).read_bytes(), device).network for f in folders]


def use_device(config: CommonConfig) -> torch.device:
    """A fixed number of threads makes results the same for any number of workers."""
    torch.set_num_threads(config.train.threads)
    return choose_device(config.device)


def inputs_of(item: Item, features: FeatureSettings, collection: str | None) -> Inputs:
    example = item.load().example
    names = sample_columns(example, features).names
    return Inputs(example.kind, features, example.node_columns.shape[1], names, collection)


def _lesson(item: Item) -> Lesson:
    return Lesson(item.load().example)


def _build(member: Member, checkpoint: Path, folder: Path) -> None:
    began, config = time.process_time(), member.config
    blueprint = Blueprint(
        config.model, inputs_of(member.items[0], config.featurize, member.collection)
    )
    torch.manual_seed(member.seed)
    if member.base:
        member.base.task.ensure()
        blueprint = replace(blueprint, inputs=replace(blueprint.inputs, collection=None))
        (network,) = load_networks(config, [member.base.task.folder])
    else:
        network = blueprint.build().to(use_device(config))
        network.fit_scalers(pooled(item.moments() for item in member.items))
    job = Job(
        member.name,
        config.train.for_collection(member.collection),
        member.steps,
        member.seed,
        config.memory,
        checkpoint,
        config.checkpoint_seconds,
    )
    losses = fit(network, [partial(_lesson, item) for item in member.items], job)
    (folder / WEIGHTS).write_bytes(weights.to_bytes(weights.Saved(blueprint, network)))
    curve = pl.DataFrame({"step": range(1, len(losses) + 1), "loss": losses})
    write_table(folder / TABLE, curve.with_columns(cpu_seconds=time.process_time() - began))
