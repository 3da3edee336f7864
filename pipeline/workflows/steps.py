"""The steps that `run` and `cv` share. Each hands one or more stages' tasks to the engine."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.engine.runner import Runner
from pipeline.ensemble.blend import FittedBlend
from pipeline.ensemble.result import Result, ScoredShard
from pipeline.ensemble.score_table import SCORES, write_scores
from pipeline.ensemble.scorers import all_scorers
from pipeline.models.trees.lightgbm_process import require_lightgbm
from pipeline.stages import blend, evaluate, predict, rerank, train
from pipeline.support.progress import duration, log
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import Forecaster, show_forecast
from pipeline.workflows.plan import Plan
from pipeline.workflows.reproduce import Reproduction
from pipeline.workflows.time_limit import time_limit_record, within_time_limit
from pipeline.workflows.warm_start import seen_by_init

_FORECAST_FROM = 200  # training graphs


def final_plan(runner: Runner, plan: Plan, judged: Reproduction | None = None) -> Plan | None:
    """The plan as a time limit leaves it. None after a dry run, which only prices it."""
    config, forecaster = plan.config, Forecaster(runner, plan)
    has_trees = any(each.model["name"] == "lightgbm" for each in config.models.values())
    if has_trees or (config.rerank.enabled and config.reaches("rerank")):
        require_lightgbm()
    if config.time_limit:
        plan = within_time_limit(runner, plan, forecaster)
    if judged:
        judged.announce(plan, forecaster, runner.executor.place)
    if config.dry_run:
        show_forecast(runner, plan, forecaster)
        return None
    is_large = max(len(trial.split.training) for trial in plan.trials) >= _FORECAST_FROM
    if is_large and not config.time_limit and config.member is None:
        log.info("forecast: about %s from here", duration(forecaster.of(plan).seconds))
    return plan


def trained(runner: Runner, plan: Plan) -> list[Result]:
    """One result per trial. With `member=N` only that network is trained, and there is none."""
    config, members = plan.config, plan.members
    gpus = runner.executor.gpus if config.resources.demand.gpus else 0
    where = {0: "the CPU", 1: "a GPU"}.get(gpus, f"{gpus} GPUs")
    log.info("train: %d members (member=0 to %d), on %s", len(members), len(members) - 1, where)
    if config.member is not None:
        if config.member >= len(members):
            log.info("train: there is no member %d, so there is nothing to do", config.member)
        runner.run(train.tasks(members[config.member :][:1], config.resources, _logs_of(config)))
        return []
    for kind in sorted({t.kind for t in plan.trials if not t.held_out}):
        if config.needs_folds(kind):
            cause = "train.out_of_fold=false"
            if config.train.out_of_fold:
                cause = f"there are fewer than three {kind} training graphs"
            log.warning("%s, so no blend is fitted, and the first %s model is alone", cause, kind)
    done = runner.run(train.tasks(members, config.resources, _logs_of(config)))
    networks = dict(zip(members, done, strict=True))
    return [Result(trial, {m: networks[m] for m in trial.members}) for trial in plan.trials]


def predicted(runner: Runner, config: RunConfig, results: Sequence[Result]) -> list[Result]:
    options, resources, prior = config.predict, config.resources, config.prior
    results = runner.run(predict.calibration_task(each, options, resources) for each in results)
    return runner.run(predict.task(each, prior, options, resources) for each in results)


def reranked(runner: Runner, config: RunConfig, results: Sequence[Result]) -> list[Result]:
    results = runner.run(rerank.fit_task(each, config.prior, config.rerank) for each in results)
    return runner.run(rerank.task(each, config.prior, config.rerank) for each in results)


def blended(runner: Runner, config: RunConfig, results: Sequence[Result]) -> list[Result]:
    """Only the models that the blend keeps go on to score the test graphs."""
    results = runner.run(blend.fit_task(each, config.rerank) for each in results)
    results = runner.run(
        predict.test_task(each, FittedBlend.read(each.blend).blend.kept_models, config.resources)
        for each in results
    )
    results = runner.run(rerank.task(each, config.prior, config.rerank) for each in results)
    return runner.run(map(blend.task, results))


def evaluated(
    runner: Runner, results: Sequence[Result], indices: evaluate.Indices | None
) -> list[Result]:
    return runner.run(evaluate.task(each, indices) for each in results)


def caveats(plan: Plan, results: Sequence[Result], *, simulated: bool) -> dict[str, Any]:
    """What a reader of the scores must know."""
    graphs = [graph for t in plan.trials for graph in (*t.split.training, *t.split.targets)]
    contents = sorted({(g.file.collection, g.file.split, g.content) for g in graphs})
    twins = {
        graph.file.id: graph.searched and graph.searched.file.id
        for trial in plan.trials
        for model in trial.models.values()
        if model.config.featurize.pairs_files
        for graph in (*trial.split.training, *trial.split.targets)
        if graph.file.search == "random"
    }
    return {
        "simulated": simulated,
        "data": hashlib.sha256(repr(contents).encode()).hexdigest()[:12],
        "paired": dict(sorted(twins.items())),
        "seen_by_init": seen_by_init(plan.trials, plan.init),
        "time_limit": time_limit_record(plan, results),
    }


def write_score_table(
    out: Path, config: RunConfig, results: Sequence[Result], *, with_training: bool
) -> None:
    def frames(result: Result, shard: ScoredShard) -> Iterator[pl.DataFrame]:
        split = result.trial.split
        facts = {"seed": split.seed, "fold": split.fold if shard.fold is None else shard.fold}
        for graph, table in shard.tables():
            drawn = {"config": None} if graph.uniform else {}  # a draw is no row of the file
            yield table.frame(id=graph.file.id, split=graph.file.split, **facts, **drawn)

    batches = (frames(r, s) for r in results for s in (r.shards if with_training else r.targets))
    write_scores(out / SCORES, all_scorers(list(config.models)), batches)


def _logs_of(config: RunConfig) -> Path | None:
    """Where TensorBoard's files go: into `out` at once, and not with the results at the end."""
    if not config.logger.tensorboard:
        return None
    folder = config.out / "tensorboard"
    log.info("train: follow it with `tensorboard --logdir %s`", folder)
    return folder / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")[:-3]
