"""`time_limit`: cutting a plan down to the time that is left.

The ensemble shrinks first, until at least half of the steps fit, and then the steps are cut. The
forecast may be wrong, so each network also gets a share of the time, at whose end it stops.
"""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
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
from pipeline.support.progress import duration, log, some
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import FINISHING, STARTING, Forecast, Forecaster
from pipeline.workflows.plan import Plan

_PLANNED = 0.8  # of the time that is left; the rest is for the forecast's error
_LEAST_LENGTH = 0.5  # of the steps, while the ensemble can still shrink
_LENGTHS = [float(f"{0.9**i:.2g}") for i in range(100)]
_SHARDS_TIMED = {"layout": 8, "tile": 1}
_RECORD = "schedule.json"

Changes = dict[str, dict[str, Any] | None]  # by model: new values by key, or None to leave it out


@dataclass(frozen=True)
class _Cuts:
    changes: Changes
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
        for model in config.models.values():
            pruned = runner.run(prune.task(shard, model.prune) for shard in read if shard.files)
            runner.run(featurize.task(shard, model.featurize) for shard in pruned)
        cpu_seconds += (runner.cpu_seconds - before) * (_bytes(alike) / max(_bytes(timed), 1) - 1)
    least = STARTING + runner.elapsed + cpu_seconds / runner.side_by_side() + FINISHING
    if config.time_limit < least:
        raise InputError(
            f"time_limit is {duration(config.time_limit)}, but reading the data and writing the "
            f"results take about {duration(least)}. Raise it, or first fill the cache with "
            "until=featurize."
        )


def within_time_limit(runner: Runner, plan: Plan, forecaster: Forecaster) -> Plan:
    """The cache keeps a real run's cuts, so that the same command resumes the same schedule."""
    config = plan.config
    uncut = [task.inputs for task in train.tasks(plan.members, config.resources)]
    targets = [graph.key for trial in plan.trials for graph in trial.split.targets]

    def record(cuts: _Cuts) -> Task[_Cuts]:  # its key does not depend on the cuts
        return Task(
            "train (schedule)",
            [uncut, list(config.models), targets, config.time_limit, runner.side_by_side()],
            partial(_write, cuts),
            lambda entry: _Cuts(**read_json(entry / _RECORD)),
        )

    cuts = _Cuts({}, [])
    if config.dry_run or not runner.has(record(cuts)):
        cuts = _chosen_cuts(runner, plan, forecaster)
    if not config.dry_run:
        (cuts,) = runner.run([record(cuts)])
    overrides = list(_as_overrides(config, cuts.changes))
    log.info("time_limit: %s", shlex.join(overrides) or "nothing needs cutting")
    plan = _with_changes(plan, cuts.changes)
    seconds = dict(zip(plan.members, cuts.seconds, strict=True))
    return replace(plan.with_members(lambda m: replace(m, seconds=seconds[m])), cuts=overrides)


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
    return {"seconds": plan.config.time_limit, "overrides": plan.cuts, "stopped": stopped}


def _chosen_cuts(runner: Runner, plan: Plan, forecaster: Forecaster) -> _Cuts:
    def forecast(changes: Changes) -> Forecast:
        return forecaster.of(_with_changes(plan, changes))

    def left() -> float:
        return (plan.config.time_limit or 0) - STARTING - runner.elapsed

    for changes in _ever_smaller(plan):
        whole = forecast(changes)
        if _PLANNED * left() >= whole.seconds - (1 - _LEAST_LENGTH) * whole.train:
            break
    if not any(changes.values()) and 2 * whole.seconds < left():
        return _Cuts(changes, [None] * len(whole.members))  # so other runs can share its networks
    if (spare := _PLANNED * left() - whole.predict - whole.finish) < whole.train:
        share = next((each for each in _LENGTHS if each * whole.train <= spare), _LENGTHS[-1])
        for name, model in plan.config.models.items():
            if (own := changes[name]) is not None:
                changes[name] = own | {"train.length": float(f"{share * model.train.length:.2g}")}
    chosen = forecast(changes)
    if chosen.seconds > left():
        log.warning("time_limit: even the least schedule will take %s", duration(chosen.seconds))
    stretch = (left() - (chosen.predict + chosen.finish) / _PLANNED) / (chosen.train or 1)
    return _Cuts(changes, [max(stretch, 0) * s if s else None for s in chosen.members.values()])


def _ever_smaller(plan: Plan) -> Iterator[Changes]:
    """What costs the least accuracy goes first: repetitions, then further models, then folds."""
    models = plan.config.models
    yield {name: {} for name in models}
    changes: Changes = {name: _without_repetitions(model) for name, model in models.items()}
    yield changes
    for name in list(models)[:0:-1]:
        yield (changes := changes | {name: None})
    if any(trial.held_out for trial in plan.trials):
        yield changes | {FIRST: (changes[FIRST] or {}) | {"train.out_of_fold": False}}


def _without_repetitions(model: ModelConfig) -> dict[str, Any]:
    options, validation = model.train, model.train.validation
    joint = "joint" if options.per_collection == "finetune" else options.per_collection
    times = min(validation.times, 4 * validation.chooses_weights)
    now_and_least = {
        "train.validation.times": (validation.times, times),
        "train.seeds": (options.seeds, 1),
        "train.fold_seeds": (options.fold_seeds, 1),
        "train.per_collection": (options.per_collection, joint),
    }
    if passes := declared(model.model).passes:
        now_and_least[f"model.{passes}"] = model.model[passes], 1
    return {key: least for key, (now, least) in now_and_least.items() if now != least}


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


def _write(cuts: _Cuts, folder: Path) -> None:
    write_json(folder / _RECORD, asdict(cuts))


def _bytes(batches: Sequence[Sequence[GraphFile]]) -> int:
    return sum(file.path.stat().st_size for b in batches for file in b if file.path.exists())
