"""`time_limit`: fitting a plan to the time that is left.

1. The steps of all networks are scaled by one factor, the largest whose forecast fits.
2. While that factor is below a half, the last further model is dropped.
3. The forecast may be wrong, so each network gets a deadline. It stops only when the work that
   waits for it would otherwise no longer fit.
"""

import math
import shlex
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.stages import featurize, ingest, prune, train
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.processes import Demand
from pipeline.support.progress import format_duration, join_first_few, log
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import FINISHING, STARTING, Forecaster
from pipeline.workflows.plan import Plan, make_plan

PLANNED_SHARE = 0.8  # of the time that is left; the rest is for the forecast's error
_LONGER = [6, 5, 4, 3, 2.5, 2, 1.5, 1.25, 1]  # factors for the steps
_SHORTER = [float(f"{0.9**i:.2g}") for i in range(1, 100)]
_LEAST_FACTOR_OF_AN_ENSEMBLE = 0.5
_SHARDS_TIMED = {"layout": 8, "tile": 1}
_CHOICE = "choice.json"

Choice = tuple[list[str], float]  # the models that stay, and the factor for their steps


def fit_to_time_limit(runner: Runner, plan: Plan, forecaster: Forecaster) -> Plan:
    """Return the plan as its time limit, if it has one, leaves it."""
    if not plan.config.time_limit:
        return plan
    choose = partial(_choose_models_and_factor, runner, plan, forecaster)
    models, factor = choose() if plan.config.dry_run else _recall_or_choose(runner, plan, choose)
    limited = _apply_choice(plan, models, factor)
    overrides = list(_as_overrides(plan.config, limited.config))
    log.info("time_limit: %s", shlex.join(overrides) or "the schedule stays as it is")

    forecast = forecaster.forecast(limited)
    after_training = (forecast.predict + forecast.finish) / PLANNED_SHARE
    end_of_training = time.time() + _seconds_left(runner, plan.config) - after_training
    return replace(
        limited,
        expected_seconds=forecast.members,
        overrides=overrides,
        shortened=factor < 1 or len(models) < len(plan.config.models),
        deadlines={m: end_of_training - queued for m, queued in forecast.queued_after.items()},
    )


def _choose_models_and_factor(runner: Runner, plan: Plan, forecaster: Forecaster) -> Choice:
    models = list(plan.config.models)

    def forecast_seconds(factor: float) -> float:
        return forecaster.forecast(_apply_choice(plan, models, factor)).seconds

    def fits(factor: float) -> bool:
        return forecast_seconds(factor) <= PLANNED_SHARE * _seconds_left(runner, plan.config)

    # The plan as it was asked for is tried by itself, since its networks may be in the cache.
    while len(models) > 1 and not (fits(1) or fits(_LEAST_FACTOR_OF_AN_ENSEMBLE)):
        models.pop()
    factors = _LONGER if fits(1) else _SHORTER
    first_that_fits = bisect_left(factors[:-1], True, key=fits)
    factor = factors[first_that_fits]

    least = forecast_seconds(factor)
    if least > _seconds_left(runner, plan.config):
        raise InputError(
            f"time_limit is {format_duration(plan.config.time_limit or 0)}, but with hardly any "
            f"training the rest of this run would still take about {format_duration(least)}. "
            "Raise it, choose fewer collections, or score with fewer networks (train.seeds=1, "
            "rerank=none, and for tgraph model.shuffles=1)."
        )
    return models, factor


def _apply_choice(plan: Plan, models: Sequence[str], factor: float) -> Plan:
    """Plan anew with only those models, and with their steps multiplied by `factor`."""
    config = plan.config
    ensemble = {name: model for name, model in config.ensemble.items() if name in models}
    config = replace(config, ensemble=ensemble)
    for name, model in config.models.items():
        may_grow = model.train.grow and not model.train.steps
        if factor < 1 or (factor > 1 and may_grow):
            length = float(f"{factor * model.train.length:.3g}")
            config = config.with_model_settings(name, {"train.length": length})
    return make_plan(config, plan.trials, plan.init)


def _as_overrides(asked: RunConfig, limited: RunConfig) -> Iterator[str]:
    """Yield the overrides with which the same command repeats the run without a limit."""
    for name, model in asked.models.items():
        if name not in limited.models:
            yield f"ensemble.{name}=null"
            continue
        length = limited.models[name].train.length
        if length == model.train.length:
            continue
        override = f"train.length={length}"
        if name == FIRST_MODEL:
            yield override
        else:
            yield f"ensemble.{name}.{override}"


def _recall_or_choose(runner: Runner, plan: Plan, choose: Callable[[], Choice]) -> Choice:
    """The cache keeps the choice, so that the same command resumes the same networks."""
    config = plan.config
    tasks = train.training_tasks(plan.members, config.resources)
    inputs = {
        "asked": [task.inputs for task in tasks.values()],
        "models": [(name, model.train.grow) for name, model in config.models.items()],
        "targets": [graph.key for trial in plan.trials for graph in trial.targets],
        "time_limit": config.time_limit,
        # A run that resumes on a cluster which has lost or gained a node keeps its choice.
        "workers": config.executor.address or runner.executor.side_by_side(Demand()),
    }
    task: Task[Choice] = Task(
        "train (schedule)",
        inputs,
        build=partial(_write_choice, None),
        read=lambda entry: read_json(entry / _CHOICE),
    )
    if not runner.has(task):
        task = replace(task, build=partial(_write_choice, choose()))
    return runner.run([task])[0]


def _write_choice(choice: Choice | None, folder: Path) -> None:
    write_json(folder / _CHOICE, choice)


def _seconds_left(runner: Runner, config: RunConfig) -> float:
    return (config.time_limit or math.inf) - STARTING - runner.elapsed


def describe_time_limit(plan: Plan, results: Sequence[Result]) -> dict[str, Any] | None:
    """Return what the limit did to the run, and warn of any networks that it stopped."""
    if not plan.config.time_limit:
        return None
    stopped = []
    for result in results:
        for member, network in result.networks.items():
            if network.ran_out_of_time:
                steps = len(network.read_curve())
                stopped.append(f"{member.name} after {steps:,} of {member.steps:,} steps")
    if stopped:
        log.warning(
            "time_limit: training was slower than forecast, and stopped %s", join_first_few(stopped)
        )
    return {
        "seconds": plan.config.time_limit,
        "overrides": plan.overrides,
        "shortened": plan.shortened or bool(stopped),
        "stopped": stopped,
    }


def require_time_to_read(runner: Runner, config: RunConfig, files: Sequence[GraphFile]) -> None:
    """Refuse a limit that is too short even to read the data, before most of that is read."""
    if not config.time_limit:
        return
    unread = ingest.find_unread(runner, files)
    cpu_seconds = 0.0
    for kind in sorted({shard[0].kind for shard in unread}):
        of_kind = [shard for shard in unread if shard[0].kind == kind]
        timed = of_kind[:: math.ceil(len(of_kind) / _SHARDS_TIMED[kind])]
        rest_over_timed = _total_bytes(of_kind) / max(_total_bytes(timed), 1) - 1
        cpu_seconds += _time_reading(runner, config, timed) * rest_over_timed
    reading = cpu_seconds / runner.executor.side_by_side(Demand())
    least = STARTING + runner.elapsed + reading + FINISHING
    if config.time_limit < least:
        raise InputError(
            f"time_limit is {format_duration(config.time_limit)}, but reading the data and "
            f"writing the results take about {format_duration(least)}. Raise it, or first fill "
            "the cache with until=featurize."
        )


def _time_reading(runner: Runner, config: RunConfig, shards: Sequence[list[GraphFile]]) -> float:
    """Return the CPU seconds of the first three stages on these shards' files."""
    before = runner.cpu_seconds
    ingested = runner.run(ingest.ingest_task(files) for files in shards)
    readable = [shard for shard in ingested if shard.files]
    for prune_settings, feature_settings in config.readers.values():
        pruned = prune.prune_graphs(runner, readable, prune_settings)
        featurize.featurize_graphs(runner, pruned, feature_settings)
    return runner.cpu_seconds - before


def _total_bytes(shards: Sequence[Sequence[GraphFile]]) -> int:
    paths = [file.path for files in shards for file in files]
    return sum(path.stat().st_size for path in paths if path.exists())
