"""The cached tasks of compression: a teacher's scores, and each step of a chain."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from pipeline.arrays import Floats
from pipeline.compress import distillation, methods
from pipeline.compress.options import CompressSettings, Method
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.moments import moments_of, pooled
from pipeline.formats.records import read_record, write_records
from pipeline.models.network import Network
from pipeline.models.registry import Blueprint
from pipeline.models.weights import Saved, from_bytes, to_bytes
from pipeline.ranker import Ranker
from pipeline.rerank.reranker import Reranker
from pipeline.stages.cache import Task, entry
from pipeline.stages.config import CompressConfig
from pipeline.stages.featurize import Item
from pipeline.stages.ingest import RECORDS
from pipeline.stages.train import WEIGHTS, inputs_of, use_device
from pipeline.training.batches import Lesson
from pipeline.training.loop import Job, fit

_FINETUNING_RATE = 0.25  # of the usual learning rate


@dataclass(frozen=True)
class _Scores:
    values: Floats


@dataclass(frozen=True)
class Judged:
    """Graphs of one shard, and the task that gives one model's scores for them."""

    items: Sequence[Item]
    task: Task

    def scores(self, index: int) -> Floats:
        return _read_scores(self.task.folder, index)


def plan_judging(
    config: CompressConfig,
    networks: Sequence[bytes],
    reranker: Reranker | None,
    items: Sequence[Item],
) -> Judged:
    digests = [hashlib.sha256(content).hexdigest() for content in networks]
    folder = entry(config.cache, "teach", "scores", digests, reranker, [item.key for item in items])
    return Judged(items, Task(folder, partial(_judge, config, networks, reranker, items)))


@dataclass(frozen=True)
class Step:
    """One method applied to one network."""

    config: CompressConfig
    options: CompressSettings
    method: Method
    network: bytes  # what it starts from; distillation starts afresh
    features: FeatureSettings
    taught: Sequence[Judged]  # the training graphs, with the teacher's scores

    @cached_property
    def task(self) -> Task:
        config, options = self.config, self.options
        own = {"distill": options.student, "kmeans": options.clusters, "int8": None, "qat": None}
        folder = entry(
            config.cache,
            "teach",
            [self.method, own.get(self.method, options.weight_pruning), options.teaching],
            [self.method != "distill" and options.finetune, config.train, config.seed],
            [hashlib.sha256(self.network).hexdigest(), config.memory_mb, config.device],
            [each.task.key for each in self.taught],
        )
        return Task(folder, partial(_apply, replace(self), folder.with_suffix(".checkpoint")))

    def result(self) -> bytes:
        return (self.task.folder / WEIGHTS).read_bytes()


def _judge(
    config: CompressConfig,
    networks: Sequence[bytes],
    reranker: Reranker | None,
    items: Sequence[Item],
    folder: Path,
) -> None:
    device = use_device(config)
    ranker = Ranker([from_bytes(content, device).network for content in networks], reranker)
    scores = ranker.scores([item.load().example for item in items], config.memory)
    write_records(folder / RECORDS, map(_Scores, scores))


def _read_scores(folder: Path, index: int) -> Floats:
    return read_record(_Scores, folder / RECORDS, index).values


def _lesson(item: Item, scores: Path | None, index: int) -> Lesson:
    example = item.load().example
    return Lesson(
        example,
        distillation.teacher_logits(example, _read_scores(scores, index)) if scores else None,
    )


def _apply(step: Step, checkpoint: Path, folder: Path) -> None:
    config, teaching, device = step.config, step.options.teaching, use_device(step.config)
    listens = teaching.teacher_weight > 0
    course = [
        partial(_lesson, item, each.task.folder if listens else None, index)
        for each in step.taught
        for index, item in enumerate(each.items)
        if item.learnable or listens
    ]
    first = step.taught[0].items[0]
    kind = first.file.kind

    def train(network: Network[Any], fraction: float) -> None:
        recipe = config.train.recipe(kind)
        if step.method != "distill":
            recipe = replace(recipe, learning_rate=recipe.learning_rate * _FINETUNING_RATE)
        steps = math.ceil(fraction * config.train.steps_for(kind, len(course)))
        options = replace(config.train, layout=recipe, tile=recipe)
        resumable = checkpoint if step.method == "distill" else None
        job = Job(
            f"{kind} {step.method}",
            options,
            steps,
            config.seed,
            config.memory,
            resumable,
            config.checkpoint_seconds,
        )
        fit(
            network,
            course,
            job,
            distillation.distillation_objective(recipe, teaching) if listens else None,
        )

    torch.manual_seed(config.seed)
    if step.method == "distill":
        model = distillation.student_model(step.options.student)
        blueprint = Blueprint(model, inputs_of(first, step.features, None))
        saved = Saved(blueprint, blueprint.build().to(device))
        saved.network.fit_scalers(
            pooled(moments_of(load().example, step.features) for load in course)
        )
    else:
        saved = from_bytes(step.network, device)
    (folder / WEIGHTS).write_bytes(to_bytes(methods.apply(step.method, saved, step.options, train)))
