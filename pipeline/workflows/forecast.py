"""The time and memory of a plan, from rehearsals. `dry_run=true` prints them with its disk."""

import math
import shutil
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pipeline.data.prepared import PreparedGraph, read_sizes
from pipeline.engine.cache import measure_usage
from pipeline.engine.executor import Call
from pipeline.engine.runner import Runner
from pipeline.engine.schedule import assign_to_workers
from pipeline.ensemble.trial import Trial
from pipeline.formats.job import PLAN
from pipeline.models.registry import find_model
from pipeline.support.files import write_json
from pipeline.support.outputs import protect_user_files
from pipeline.support.processes import peak_memory, resident_bytes
from pipeline.support.progress import format_duration, format_size, log, print_table
from pipeline.training.batches import CACHE_SHARE
from pipeline.training.member import Member
from pipeline.workflows.config import RunConfig
from pipeline.workflows.disk import estimate_disk
from pipeline.workflows.plan import Plan, find_untrained
from pipeline.workflows.rehearsal import Rates, rehearse

# Seconds that a run takes whatever its data.
STARTING = 5  # for the imports
FINISHING = 10  # for the trees and the report

_LATER_STAGES_BYTES = 250_000_000  # per worker: their libraries, and LightGBM's process
_LONGEST_REHEARSAL = 20  # seconds per kind of network
_REHEARSALS_SHARE = 0.05  # of a time limit, for all of them
_ANNOUNCE_FROM = 200  # training graphs

Role = tuple[str, str, str | None]  # the model, kind and collection that members are timed by


@dataclass(frozen=True)
class Forecast:
    """All times are in seconds by the clock, and for what is not yet cached."""

    members: Mapping[Member, float]  # the time of each one's training
    queued_after: Mapping[Member, float]  # the training that can only start when it has ended
    train: float
    predict: float
    finish: float  # the later stages
    peak_bytes: int

    @property
    def seconds(self) -> float:
        return self.train + self.predict + self.finish


class Forecaster:
    """It prices a run's plan and variants of it. Each role is rehearsed when it is first needed."""

    def __init__(self, runner: Runner, config: RunConfig) -> None:
        self._runner = runner
        self._config = config
        self._rates: dict[Role, Rates] = {}
        self._peak_bytes = 0  # of all processes

    def forecast(self, plan: Plan) -> Forecast:
        config = self._config
        demands = {member.adapt_resources(config.resources).demand for member in plan.members}
        workers = min(self._runner.executor.side_by_side(demand) for demand in demands)
        self._rehearse_new_roles(plan, workers)
        untrained = find_untrained(self._runner, plan)
        seconds = {}
        for member in plan.members:
            seconds[member] = self._seconds_to_train(member) if member in untrained else 0
        training, queued_after = _simulate_training(seconds, workers)
        scoring = sum(self._seconds_to_predict(trial) for trial in plan.trials) / workers
        return Forecast(
            members=seconds,
            queued_after=queued_after,
            train=training,
            predict=scoring if config.reaches("predict") else 0,
            finish=self._seconds_to_finish(plan) if config.reaches("rerank") else 0,
            peak_bytes=self._peak_bytes,
        )

    def _rehearse_new_roles(self, plan: Plan, workers: int) -> None:
        config = self._config
        members = defaultdict[Role, list[Member]](list)
        for member in plan.members:
            members[_role(member)].append(member)
        new_roles = [role for role in members if role not in self._rates]
        if not new_roles:
            return
        log.info("forecast: timing a few steps")
        allowed = _REHEARSALS_SHARE * (config.time_limit or math.inf) / len(members)
        seconds = min(_LONGEST_REHEARSAL, allowed)
        idle_bytes = resident_bytes()
        peak_bytes = 0
        for role in new_roles:
            targets = _targets_of(role, plan)
            resources = members[role][0].adapt_resources(config.resources)
            rehearsal = partial(_rehearse_with_memory, members[role], targets, resources, seconds)
            # Networks that share a GPU slow each other down, so their rehearsals share it too.
            copies = min(workers, len(plan.members)) if resources.demand.gpus else 1
            calls = deque(Call(rehearsal, resources.demand) for _ in range(copies))
            results = [result for _, result in self._runner.executor.results(calls)]
            self._rates[role], held = results[0]
            peak_bytes = max(peak_bytes, held)

        # A worker holds what a rehearsal did, and what that was too short to fill.
        per_worker = peak_bytes + int(CACHE_SHARE * config.memory)
        if config.reaches("rerank"):
            per_worker += _LATER_STAGES_BYTES
        total = per_worker if workers == 1 else idle_bytes + workers * per_worker
        self._peak_bytes = max(self._peak_bytes, total)

    def _seconds_to_train(self, member: Member) -> float:
        rates = self._rates[_role(member)]
        one_validation = sum(rates.seconds_to_score(graph.sample) for graph in member.validation)
        validations = min(member.settings.validation.times, member.steps)
        return rates.seconds_to_train(member) + validations * one_validation

    def _seconds_to_predict(self, trial: Trial) -> float:
        scored: list[tuple[PreparedGraph, int | None, int | None]]
        scored = [(graph, None, graph.sample) for graph in trial.targets]
        for number, graphs in enumerate(trial.folds):
            scored += [(graph, number, self._config.predict.held_out_configs) for graph in graphs]
        seconds = 0.0
        for graph, fold, configs in scored:
            for model in trial.models:
                for member in trial.members_scoring(model, graph.file.collection, fold):
                    seconds += self._seconds_to_score(member, configs)
        return seconds

    def _seconds_to_score(self, member: Member, configs: int | None) -> float:
        rates = self._rates[_role(member)]
        passes_setting = find_model(member.model).passes
        passes: int = member.model[passes_setting] if passes_setting and rates.has_passes else 1
        return passes * rates.seconds_to_score(configs)

    def _seconds_to_finish(self, plan: Plan) -> float:
        """The stages after the networks take about as long for a graph as featurizing it did."""
        graphs = [graph for trial in plan.trials for graph in trial.graphs]
        featurized = len(read_sizes(graphs)) * len(self._config.readers)
        per_graph = self._runner.stages["featurize"]["cpu_seconds"] / featurized
        scored = sum(len(trial.targets) + len(trial.held_out) for trial in plan.trials)
        return FINISHING + scored * per_graph


def _role(member: Member) -> Role:
    return member.model_name, member.kind, member.collection


def _targets_of(role: Role, plan: Plan) -> list[PreparedGraph]:
    model, kind, collection = role
    targets = []
    for trial in plan.trials:
        if trial.kind == kind and model in trial.models:
            served = [g for g in trial.targets if collection in (None, g.file.collection)]
            targets += [trial.as_read_by(model, graph) for graph in served]
    return targets


def _rehearse_with_memory(*arguments: Any) -> tuple[Rates, int]:
    """Return the rehearsal's rates, and the most bytes that its process held."""
    with peak_memory() as peak:
        return rehearse(*arguments), peak()


def _simulate_training(
    seconds: Mapping[Member, float], workers: int
) -> tuple[float, dict[Member, float]]:
    """Return the time of all training, and for each member the time of what must wait for it."""
    from_scratch = [member for member in seconds if not member.base]
    fine_tuning = [member for member in seconds if member.base]
    total = 0.0
    queued_after = {}
    for wave in (fine_tuning, from_scratch):  # from the end of the run backwards
        longest = 0.0
        for queue in assign_to_workers([seconds[member] for member in wave], workers):
            queued = 0.0
            for index in reversed(queue):
                queued_after[wave[index]] = total + queued
                queued += seconds[wave[index]]
            longest = max(longest, queued)
        total += longest
    return total, queued_after


def announce_duration(runner: Runner, plan: Plan, forecaster: Forecaster) -> Plan:
    """A large run says how long it will take, and its plan gets each member's time.

    A time limit has settled that already. With nothing to train, it is not worth a rehearsal.
    """
    is_large = max(len(trial.training) for trial in plan.trials) >= _ANNOUNCE_FROM
    if not is_large or plan.config.time_limit or plan.config.member is not None:
        return plan
    if not find_untrained(runner, plan):
        return plan
    forecast = forecaster.forecast(plan)
    log.info("forecast: about %s from here", format_duration(forecast.seconds))
    return replace(plan, expected_seconds=forecast.members)


def write_forecast(runner: Runner, plan: Plan, forecaster: Forecaster) -> None:
    """Write a dry run's `plan.json`."""
    forecast = forecaster.forecast(plan)
    stages = {name: {"seconds": 0.0, "cached": True} for name in runner.stages}  # they have run
    stages["train"] = {"seconds": forecast.train, "cached": not forecast.train}
    stages["predict"] = {"seconds": forecast.predict, "cached": False}
    stages["rerank, evaluate, submit"] = {"seconds": forecast.finish, "cached": False}
    networks: list[dict[str, Any]] = [
        {
            "name": member.name,
            "graphs": len(member.graphs),
            "steps": member.steps,
            "seconds": seconds,
            "cached": not seconds,
        }
        for member, seconds in forecast.members.items()
    ]
    disk = estimate_disk(runner, plan)
    cache = plan.config.cache
    content = {
        "seconds": STARTING + forecast.seconds,
        "peak_gb": forecast.peak_bytes / 1e9,
        "disk": {
            "cache": disk.cache,
            "folder": disk.score_table,
            "cache_now": sum(size for _, size in measure_usage(cache).values()),
            "free": shutil.disk_usage(cache).free,
        },
        "stages": stages,
        "networks": networks,
        "overrides": plan.overrides,
    }
    with protect_user_files("dry run", plan.config.out / PLAN):
        write_json(plan.config.out / PLAN, content)


def print_disk(contents: Sequence[Mapping[str, Any]]) -> None:
    """Print the disk that the jobs of these `plan.json` need. What they will share counts once."""
    parts: dict[str, int] = {}
    for content in contents:
        parts |= content["disk"]["cache"]
    in_folders = sum(content["disk"]["folder"] for content in contents)
    needed = sum(parts.values()) + in_folders
    latest = contents[-1]["disk"]
    print(
        f"It needs about {format_size(needed)} more disk. The cache already holds "
        f"{format_size(latest['cache_now'])}, and its disk has {format_size(latest['free'])} free."
    )


def print_forecast(content: Mapping[str, Any], place: str) -> None:
    """Print what `plan.json` holds, from the total down to each network."""

    def format_time(part: Mapping[str, Any]) -> str:
        return "cached" if part["cached"] else format_duration(part["seconds"])

    total = format_duration(content["seconds"])
    print(f"Expect about {total} and {content['peak_gb']:.1f} GB {place}.")
    print_disk([content])
    stages = [[name, format_time(stage)] for name, stage in content["stages"].items()]
    print_table(["stage", "time"], stages)
    networks = [
        [network["name"], f"{network['graphs']:,}", f"{network['steps']:,}", format_time(network)]
        for network in content["networks"]
    ]
    print_table(["network", "graphs", "steps", "time"], networks)
