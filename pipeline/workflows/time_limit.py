"""`time_limit`: fitting a plan to the time that is left.

A plan that is too long loses repeated seeds, further models, fine-tuning and folds, and then steps.
One that leaves time to spare gets fine-tuning, more steps and more seeds. The forecast may be
wrong, so each network also gets a share of the time, at whose end it stops.
"""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pipeline.data.tree import GraphFile
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.plan import ModelConfig
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import FIRST
from pipeline.models.registry import declared
from pipeline.stages import featurize, ingest, prune, train
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.processes import Demand
from pipeline.support.progress import duration, log, some
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import FINISHING, STARTING, Forecast, Forecaster
from pipeline.workflows.plan import Plan

_PLANNED = 0.8  # of the time that is left; the rest is for the forecast's error
_LEAST_LENGTH = 0.5  # of the steps, before the folds go
_WORTH_GROWING = 1.3  # times the training; with less, timing a larger plan would use it up
# Factors for the steps and for the seeds, from the most accurate down. More steps gain more, but
# seeds can train side by side.
_GROWTH = sorted(product([1, 2, 3, 4, 6], [1, 2, 4]), key=lambda each: -each[0] * each[1] ** 0.5)
_LENGTHS = [float(f"{0.9**i:.2g}") for i in range(100)]
_SHARDS_TIMED = {"layout": 8, "tile": 1}
_RECORD = "schedule.json"

Changes = dict[str, dict[str, Any] | None]  # by model: new values by key, or None to leave it out


@dataclass(frozen=True)
class _Schedule:
    changes: Changes
    shortened: bool  # whether any of the changes trains less than was asked for
    seconds: list[float | None]  # per member: when it must stop


def require_time_to_read(runner: Runner, config: RunConfig, files: Sequence[GraphFile]) -> None:
    """It reads a few of the files that are not cached, and scales their time by their bytes."""
    if not config.time_limit:
        return
    unread = [batch for batch in ingest.batches(files) if not runner.has(ingest.task(batch))]
    cpu_seconds = 0.0
    for kind in sorted({batch[0].kind for batch in unread}):
        alike = [batch for batch in unread if batch[0].kind == kind]
        timed, before = alike[:: -(-len(alike) // _SHARDS_TIMED[kind])], runner.cpu_seconds
        read = runner.run(map(ingest.task, timed))
        for model in config.readers.values():
            pruned = runner.run(prune.task(shard, model.prune) for shard in read if shard.files)
            runner.run(featurize.task(shard, model.featurize) for shard in pruned)
        cpu_seconds += (runner.cpu_seconds - before) * (_bytes(alike) / max(_bytes(timed), 1) - 1)
    reading = cpu_seconds / runner.executor.side_by_side(Demand())
    least = STARTING + runner.elapsed + reading + FINISHING
    if config.time_limit < least:
        raise InputError(
            f"time_limit is {duration(config.time_limit)}, but reading the data and writing the "
            f"results take about {duration(least)}. Raise it, or first fill the cache with "
            "until=featurize."
        )


def within_time_limit(runner: Runner, plan: Plan, forecaster: Forecaster) -> Plan:
    """The cache keeps a real run's changes, so that the same command resumes the same schedule."""
    config = plan.config
    asked = [task.inputs for task in train.tasks(plan.members, config.resources)]
    targets = [graph.key for trial in plan.trials for graph in trial.split.targets]
    models = {name: model.train.grow for name, model in config.models.items()}

    # A run that resumes on a cluster which has lost or gained a node keeps its schedule.
    lanes = config.executor.address or runner.executor.side_by_side(Demand())

    def record(schedule: _Schedule) -> Task[_Schedule]:  # its key does not depend on the schedule
        return Task(
            "train (schedule)",
            [asked, list(models.items()), targets, config.time_limit, lanes],
            partial(_write, schedule),
            lambda entry: _Schedule(**read_json(entry / _RECORD)),
        )

    schedule = _Schedule({}, False, [])
    if config.dry_run or not runner.has(record(schedule)):
        schedule = _chosen_schedule(runner, plan, forecaster)
    if not config.dry_run:
        (schedule,) = runner.run([record(schedule)])
    overrides = list(_as_overrides(config, schedule.changes))
    log.info("time_limit: %s", shlex.join(overrides) or "the schedule stays as it is")
    plan = _with_changes(plan, schedule.changes)
    seconds = dict(zip(plan.members, schedule.seconds, strict=True))
    plan = plan.with_members(lambda member: replace(member, seconds=seconds[member]))
    return replace(plan, overrides=overrides, shortened=schedule.shortened)


def time_limit_record(plan: Plan, results: Sequence[Result]) -> dict[str, Any] | None:
    """What the limit did to the run, for its results."""
    if not plan.config.time_limit:
        return None
    curves = {m: network.curve() for result in results for m, network in result.networks.items()}
    stopped = [
        f"{member.name} after {len(curve):,} of {member.steps:,} steps"
        for member, curve in curves.items()
        if curve["out_of_time"][0]
    ]
    if stopped:
        log.warning("time_limit: training was slower than forecast, and stopped %s", some(stopped))
    done = {"overrides": plan.overrides, "shortened": plan.shortened or bool(stopped)}
    return {"seconds": plan.config.time_limit, **done, "stopped": stopped}


def _chosen_schedule(runner: Runner, plan: Plan, forecaster: Forecaster) -> _Schedule:
    def forecast(changes: Changes) -> Forecast:
        return forecaster.of(_with_changes(plan, changes))

    def left() -> float:
        return (plan.config.time_limit or 0) - STARTING - runner.elapsed

    def spare(planned: Forecast) -> float:
        """The share of its training that there is time for."""
        return (_PLANNED * left() - planned.predict - planned.finish) / (planned.train or 1e-9)

    for changes, least in _ever_smaller(plan):
        if (share := spare(forecast(changes))) >= least:
            break
    shortened = share < 1 or any(own != {} for own in changes.values())
    if share >= _WORTH_GROWING:
        changes = _grown(plan, changes, lambda larger: spare(forecast(larger)) >= 1)
    elif share < 1:
        share = next((each for each in _LENGTHS if each <= share), _LENGTHS[-1])
        length = float(f"{share * plan.config.train.length:.2g}")
        changes = changes | {FIRST: (changes[FIRST] or {}) | {"train.length": length}}
    chosen = forecast(changes)
    if chosen.seconds > left():
        log.warning("time_limit: even the least schedule will take %s", duration(chosen.seconds))
    if 2 * chosen.seconds < left():  # with no deadlines, other runs can share its networks
        return _Schedule(changes, shortened, [None] * len(chosen.members))
    stretch = max(left() - (chosen.predict + chosen.finish) / _PLANNED, 0) / (chosen.train or 1)
    seconds = [stretch * each if each else None for each in chosen.members.values()]
    return _Schedule(changes, shortened, seconds)


def _ever_smaller(plan: Plan) -> Iterator[tuple[Changes, float]]:
    """What gains the least for its time goes first. Each comes with the share that must fit."""
    models, first = plan.config.models, plan.config.train
    yield {name: {} for name in models}, 1
    changes: Changes = {name: _without_repetitions(model) for name, model in models.items()}
    for name in list(models)[:0:-1]:
        yield changes, 1
        changes = changes | {name: None}
    own = changes[FIRST] or {}
    if first.per_collection == "finetune":
        yield changes, 1
        own = own | {"train.per_collection": "joint"}
    yield changes | {FIRST: own}, _LEAST_LENGTH
    if any(trial.held_out for trial in plan.trials):
        yield changes | {FIRST: own | {"train.out_of_fold": False}}, 0


def _without_repetitions(model: ModelConfig) -> dict[str, Any]:
    options, validation = model.train, model.train.validation
    times = min(validation.times, 4 * validation.chooses_weights)
    now_and_least = {
        "train.validation.times": (validation.times, times),
        "train.seeds": (options.seeds, 1),
        "train.fold_seeds": (options.fold_seeds, 1),
    }
    if passes := declared(model.model).passes:
        now_and_least[f"model.{passes}"] = model.model[passes], 1
    return {key: least for key, (now, least) in now_and_least.items() if now != least}


def _grown(plan: Plan, changes: Changes, fits: Callable[[Changes], bool]) -> Changes:
    """The largest schedule that fits. The fold networks keep their steps, which are enough."""
    models = _with_changes(plan, changes).config.models
    growing = {name: m.train for name, m in models.items() if m.train.grow and not m.train.steps}
    layouts = [trial.split.training for trial in plan.trials if trial.kind == "layout"]
    has_several = len({graph.file.collection for graphs in layouts for graph in graphs}) > 1

    def times(length: int, seeds: int) -> Changes:
        larger = dict(changes)
        for name, options in growing.items():
            own = larger[name] = dict(changes[name] or {})
            if name == FIRST and has_several and options.per_collection == "joint":
                own["train.per_collection"] = "finetune"
            if length > 1:
                own["train.length"] = length * options.length
                own["train.fold_epochs"] = float(f"{options.fold_epochs / length:.3g}")
            if seeds > 1:
                own["train.seeds"] = seeds * options.seeds
        return larger

    if not growing or not fits(times(1, 1)):
        return changes
    return next(filter(fits, (times(*factors) for factors in _GROWTH)), changes)


def _with_changes(plan: Plan, changes: Changes) -> Plan:
    config = plan.config
    for name, values in changes.items():
        if values is None:
            config = replace(config, ensemble=config.ensemble | {name: None})
        else:
            config = config.changed(name, values)
    return plan.under(config)


def _as_overrides(config: RunConfig, changes: Changes) -> Iterator[str]:
    """Added to the same command, these repeat the run without a limit."""
    for name, values in changes.items():
        spelt = [f"{key}={str(value).lower()}" for key, value in (values or {}).items()]
        if name == FIRST:
            yield from spelt
        elif values is None:
            yield f"ensemble.{name}=null"
        elif values:
            yield f"ensemble.{name}={json.dumps([*config.models[name].overrides, *spelt])}"


def _write(schedule: _Schedule, folder: Path) -> None:
    write_json(folder / _RECORD, asdict(schedule))


def _bytes(batches: Sequence[Sequence[GraphFile]]) -> int:
    return sum(file.path.stat().st_size for b in batches for file in b if file.path.exists())
