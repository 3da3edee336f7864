"""What `run` and `cv` share: opening the data, and stages 4 to 7 of their trials."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

from pipeline.data.dataset import Dataset, open_dataset
from pipeline.data.eval_indices import Indices
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.formats.job import PLAN
from pipeline.graph.collections import COLLECTIONS, TEST_FILE
from pipeline.models.device import gpus_for
from pipeline.models.network import Load
from pipeline.models.registry import warn_if_over_budget
from pipeline.report.evaluation import Evaluation
from pipeline.scoring.ranked import RankedTrial
from pipeline.scoring.stored import StoredBundle
from pipeline.stages import evaluate, predict, rerank, train
from pipeline.support.files import write_json
from pipeline.support.progress import duration, log, some
from pipeline.training.ensemble import plan_trial
from pipeline.training.member import Member, TrainedNetwork, Trial
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import Forecaster, plan_of, show_plan
from pipeline.workflows.graphs import Featurizer, featurized, warn_if_simulated
from pipeline.workflows.time_limit import (
    Cuts,
    Planner,
    choose_cuts,
    recorded_cuts,
    require_time_to_read,
)
from pipeline.workflows.warm_start import read_init, seen_by_init, warmed

_FORECAST_FROM = 200  # training graphs


@dataclass(frozen=True)
class Start:
    dataset: Dataset
    files: Sequence[GraphFile]  # of the chosen collections
    init: StoredBundle | None
    featurized: Featurizer  # stages 1 to 3


@dataclass(frozen=True)
class Split:
    """The graphs of one trial. They are of one kind."""

    training: Sequence[PreparedGraph]
    targets: Sequence[PreparedGraph]
    watched: Sequence[PreparedGraph]  # during training
    seed: int


@dataclass(frozen=True)
class Outcome:
    trials: Sequence[Trial]
    networks: Mapping[Member, TrainedNetwork]
    ranked: Sequence[RankedTrial]  # per trial
    evaluations: Sequence[Evaluation]  # per trial
    seen_by_init: list[str]
    time_limit: dict[str, Any] | None  # what it cut

    def first(self, count: int) -> Self:
        """Of that many trials."""
        trials = self.trials[:count]
        networks = {member: self.networks[member] for trial in trials for member in trial.members}
        ranked, evaluations = self.ranked[:count], self.evaluations[:count]
        return replace(
            self, trials=trials, networks=networks, ranked=ranked, evaluations=evaluations
        )


def start(runner: Runner, config: RunConfig, splits: Sequence[str]) -> Start:
    dataset = open_dataset(config.data.root)
    warn_if_simulated(dataset)
    files = dataset.select(config.collections, splits)
    if config.time_limit:
        require_time_to_read(runner, config, files)
    prepare = partial(featurized, runner, config.ingest, config.prune, config.featurize)
    return Start(dataset, files, read_init(config, [file.kind for file in files]), prepare)


def train_and_evaluate(
    runner: Runner,
    config: RunConfig,
    splits: Sequence[Split],
    init: StoredBundle | None,
    *,
    out_of_fold: bool = False,
    indices: Indices | None = None,
) -> Outcome | None:
    """None after a dry run; and after `member=N`, which trains that one and stops."""
    plan, cuts, resources = partial(_planned, splits, init), None, config.resources
    if config.dry_run:
        _dry_run(runner, config, plan)
        return None
    if config.time_limit:
        cuts = recorded_cuts(runner, config, plan)
        log.info("time_limit: %s", " ".join(cuts.spelt) or "nothing needs cutting")
    config, trials = cuts.applied_to(config, plan) if cuts else (config, plan(config))
    is_large = max(len(split.training) for split in splits) >= _FORECAST_FROM
    if is_large and not cuts and config.member is None:
        seconds = Forecaster(runner, config, trials).of(trials, config).seconds
        log.info("forecast: about %s from here", duration(seconds))
    members, seen = members_of(trials, config), seen_by_init(trials, init)
    trained = runner.run(train.tasks(members, config.train, resources, _logs_of(config)))
    if config.member is not None:
        return None
    networks = dict(zip(members, trained, strict=True))
    strengths = runner.run(predict.strength_tasks(trials, networks, config.predict, resources))
    scores = runner.run(predict.tasks(trials, networks, strengths, config.predict, resources))
    ranked = runner.run(rerank.tasks(scores, config.rerank, config.memory, out_of_fold=out_of_fold))
    evaluations = runner.run(evaluate.tasks(ranked, indices))
    cut = _cut(config, cuts, networks) if cuts else None
    return Outcome(trials, networks, ranked, evaluations, seen, cut)


def _planned(splits: Sequence[Split], init: StoredBundle | None, config: RunConfig) -> list[Trial]:
    model, options, folded = config.model, config.train, config.rerank.enabled
    trials = (
        plan_trial(s.training, s.targets, s.watched, model, options, s.seed, folded=folded)
        for s in splits
    )
    return [warmed(trial, init, config) for trial in trials]


def _dry_run(runner: Runner, config: RunConfig, plan: Planner) -> None:
    trials, overrides = plan(config), []
    forecaster = Forecaster(runner, config, trials)
    if config.time_limit:
        cuts = choose_cuts(runner, config, plan, forecaster)
        (config, trials), overrides = cuts.applied_to(config, plan), cuts.spelt
        log.info("time_limit: %s", " ".join(overrides) or "nothing needs cutting")
    found = plan_of(forecaster.of(trials, config), forecaster.peak_bytes, runner)
    show_plan(found)
    write_json(config.out / PLAN, found | {"overrides": overrides})


def _cut(
    config: RunConfig, cuts: Cuts, networks: Mapping[Member, TrainedNetwork]
) -> dict[str, Any]:
    curves = {member: network.curve() for member, network in networks.items()}
    stopped = [
        f"{member.name} after {len(curve):,} of {member.steps:,} steps"
        for member, curve in curves.items()
        if curve["out_of_time"][0]
    ]
    if stopped:
        log.warning("time_limit: training was slower than forecast, and stopped %s", some(stopped))
    return {"seconds": config.time_limit, "overrides": cuts.spelt, "stopped": stopped}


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
