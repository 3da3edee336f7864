"""What `run` and `cv` share: opening the data, and stages 4 to 7 of their trials."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset, open_dataset
from pipeline.data.eval_indices import Indices
from pipeline.data.prepared import sizes_of
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.models.device import gpus_for
from pipeline.models.network import Load
from pipeline.models.registry import warn_if_over_budget
from pipeline.report.evaluation import Evaluation
from pipeline.scoring.ranked import RankedTrial
from pipeline.scoring.stored import StoredBundle
from pipeline.stages import evaluate, predict, rerank, train
from pipeline.support.progress import log
from pipeline.training.member import Member, TrainedNetwork, Trial
from pipeline.workflows.config import RunConfig
from pipeline.workflows.graphs import Featurizer, featurized, warn_if_simulated
from pipeline.workflows.warm_start import read_init, seen_by_init, warmed


@dataclass(frozen=True)
class Start:
    dataset: Dataset
    files: Sequence[GraphFile]  # of the chosen collections
    init: StoredBundle | None
    featurized: Featurizer  # stages 1 to 3


@dataclass(frozen=True)
class Outcome:
    trials: Sequence[Trial]
    networks: Mapping[Member, TrainedNetwork]
    ranked: Sequence[RankedTrial]  # per trial
    evaluations: Sequence[Evaluation]  # per trial
    seen_by_init: list[str]


def start(runner: Runner, config: RunConfig, splits: Sequence[str]) -> Start:
    dataset = open_dataset(config.data.root)
    warn_if_simulated(dataset)
    files = dataset.select(config.collections, splits)
    prepare = partial(featurized, runner, config.ingest, config.prune, config.featurize)
    return Start(dataset, files, read_init(config, [file.kind for file in files]), prepare)


def train_and_evaluate(
    runner: Runner,
    config: RunConfig,
    planned: Sequence[Trial],
    init: StoredBundle | None,
    *,
    out_of_fold: bool = False,
    indices: Indices | None = None,
) -> Outcome | None:
    """None after `member=N`, which trains that one and stops."""
    trials, resources = [warmed(trial, init, config) for trial in planned], config.resources
    members, seen = members_of(trials, config), seen_by_init(trials, init)
    trained = runner.run(train.tasks(members, config.train, resources, _logs_of(config)))
    if config.member is not None:
        return None
    networks = dict(zip(members, trained, strict=True))
    strengths = runner.run(predict.strength_tasks(trials, networks, config.predict, resources))
    scores = runner.run(predict.tasks(trials, networks, strengths, config.predict, resources))
    ranked = runner.run(rerank.tasks(scores, config.rerank, config.memory, out_of_fold=out_of_fold))
    return Outcome(trials, networks, ranked, runner.run(evaluate.tasks(ranked, indices)), seen)


def members_of(trials: Sequence[Trial], config: RunConfig) -> list[Member]:
    members = [member for trial in trials for member in trial.members]
    gpus = gpus_for(config.device)
    where = {0: "the CPU", 1: "a GPU"}.get(gpus, f"{gpus} GPUs")
    log.info("train: %d members (member=0 to %d), on %s", len(members), len(members) - 1, where)
    warn_if_over_budget(_loads(trials, config), config.memory)
    if config.member is not None:
        if config.member >= len(members):
            log.info("train: there is no member %d, so there is nothing to do", config.member)
        return members[config.member :][:1]
    if config.rerank.enabled:
        for kind in sorted({trial.kind for trial in trials if not trial.folds}):
            log.warning(
                "rerank: fewer than three %s training graphs, so the network is used alone", kind
            )
    return members


def _logs_of(config: RunConfig) -> Path | None:
    """Where TensorBoard's files go: into `out` at once, and not with the results at the end."""
    if not config.logger.tensorboard:
        return None
    folder = config.out / "tensorboard"
    log.info("train: follow it with `tensorboard --logdir %s`", folder)
    return folder / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")[:-3]


def _loads(
    trials: Sequence[Trial], config: RunConfig
) -> Iterator[tuple[str, dict[str, Any], Load]]:
    for trial in (trial for trial in trials if trial.kind == "layout"):
        measured = [graph for graph in trial.training if not graph.uniform]
        sizes = sizes_of([*measured, *trial.targets]).rows_by_key("id", named=True, unique=True)
        for graphs, scored in [(measured, False), (trial.targets, True)]:
            for graph in graphs:
                file, example = graph.file, replace(graph, sample=TEST_FILE).example
                member, size = trial.serving(file.collection)[0], sizes[file.id]
                train = config.train.for_collection(COLLECTIONS.get(member.collection or ""))
                configs = size["distinct_configs"]
                trained = 0 if scored else min(configs, train.layout.configs)
                load = Load(
                    size["kept_nodes"], trained, configs * scored, member.collection, example
                )
                yield file.id, member.model, load
