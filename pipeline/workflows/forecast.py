"""The time and memory that a plan will take on this machine. `dry_run=true` prints them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.engine.runner import Runner
from pipeline.formats.job import PLAN
from pipeline.models.registry import declared
from pipeline.stages import train
from pipeline.support.files import write_json
from pipeline.support.processes import peak_memory, resident_bytes
from pipeline.support.progress import duration, log, print_table
from pipeline.training.batches import KEPT
from pipeline.training.member import Member
from pipeline.workflows.plan import Plan
from pipeline.workflows.rehearsal import Rates, rehearse

STARTING, FINISHING = 5, 10  # seconds whatever the data: for imports; for trees and the report
_LATER_STAGES = 250_000_000  # bytes per worker: their libraries, and LightGBM's process
_REHEARSAL = 20  # seconds per kind of network, at most
_OF_THE_LIMIT = 0.05  # that rehearsals may take in all

Role = tuple[str, str, str | None]  # a model's name, a kind and a collection


@dataclass(frozen=True)
class Forecast:
    """Seconds by the clock, for what is not yet cached."""

    members: Mapping[Member, float]  # each one's own; 0 if it is cached
    train: float
    predict: float
    finish: float  # the later stages
    peak_bytes: int

    @property
    def seconds(self) -> float:
        return self.train + self.predict + self.finish


class Forecaster:
    """Rehearses each role of a plan once, and then prices that plan or any smaller one."""

    def __init__(self, runner: Runner, plan: Plan) -> None:
        self._runner, self._plan = runner, plan
        self._lanes = runner.side_by_side(plan.config.resources.at_once)

    @cached_property
    def _rehearsed(self) -> tuple[dict[Role, Rates], int]:
        """Each role's rates, and the bytes that all processes will take at most."""
        config, members = self._plan.config, defaultdict[Role, list[Member]](list)
        targets = defaultdict[tuple[str, str], list[PreparedGraph]](list)
        for trial in self._plan.trials:
            for name, model in trial.models.items():
                targets[name, trial.kind] += map(model.reads, trial.split.targets)
                for member in model.members:
                    members[name, trial.kind, member.collection].append(member)
        seconds = min(_REHEARSAL, _OF_THE_LIMIT * (config.time_limit or math.inf) / len(members))
        log.info("forecast: timing a few steps")
        idle, rates = resident_bytes(), {}
        with peak_memory() as peak:
            for (name, kind, collection), alike in members.items():
                own = [g for g in targets[name, kind] if collection in (None, g.file.collection)]
                rates[name, kind, collection] = rehearse(alike, own, config.resources, seconds)
        # Each worker comes to what this process just did, and to what a rehearsal is too short for.
        worker = peak() + int(KEPT * config.memory) + _LATER_STAGES * config.reaches("rerank")
        return rates, worker if self._lanes == 1 else idle + self._lanes * worker

    def of(self, plan: Plan) -> Forecast:
        config, members = plan.config, plan.members
        tasks = dict(zip(members, train.tasks(members, config.resources), strict=True))
        own, scoring = {}, 0.0
        for trial in plan.trials:
            scored = [(graph, None) for graph in trial.split.targets] + list(trial.held_out)
            for name, model in trial.models.items():
                for member in model.members:
                    is_cached = self._runner.has(tasks[member])
                    own[member] = 0 if is_cached else self._training(name, member)
                for graph, fold in scored:
                    sample = graph.sample if fold is None else config.predict.held_out_configs
                    serving = model.serving(graph.file.collection, fold)
                    scoring += sum(self._scoring(name, member, sample) for member in serving)
        # A member that fine-tunes another waits for it.
        waves = [[own[m] for m in members if bool(m.base) == late] for late in (False, True)]
        # The stages after the networks take a graph about as long as featurizing it did.
        graphs = [g for t in plan.trials for g in (*t.split.training, *t.split.targets)]
        featurized = len(sizes_of(graphs)) * len(self._plan.config.models)
        per_graph = self._runner.stages["featurize"]["cpu_seconds"] / featurized
        later = sum(len(trial.split.targets) + len(trial.held_out) for trial in plan.trials)
        return Forecast(
            own,
            sum(map(self._side_by_side, waves)),
            scoring / self._lanes * config.reaches("predict"),
            (FINISHING + later * per_graph) * config.reaches("rerank"),
            self._rehearsed[1],
        )

    def _training(self, name: str, member: Member) -> float:
        step = self._rehearsed[0][name, member.kind, member.collection].step
        watching = sum(self._scoring(name, member, graph.sample) for graph in member.watched)
        return member.steps * step + min(member.options.validation.times, member.steps) * watching

    def _scoring(self, name: str, member: Member, sample: int | None) -> float:
        seconds = self._rehearsed[0][name, member.kind, member.collection].to_score(sample)
        if member.kind == "layout" and (passes := declared(member.model).passes):
            seconds *= member.model[passes] / self._plan.config.models[name].model[passes]
        return seconds

    def _side_by_side(self, tasks: Sequence[float]) -> float:
        lanes = [0.0] * self._lanes
        for seconds in tasks:
            lanes[lanes.index(min(lanes))] += seconds
        return max(lanes)


def show_forecast(runner: Runner, plan: Plan, forecaster: Forecaster) -> None:
    """On the terminal and in `plan.json`. The stages that read the files have been run."""
    forecast = forecaster.of(plan)
    later = {"train": forecast.train, "predict": forecast.predict}
    later["rerank, evaluate, submit"] = forecast.finish
    stages = {name: {"seconds": 0.0, "cached": True} for name in runner.stages} | {
        name: {"seconds": seconds, "cached": name == "train" and not seconds}
        for name, seconds in later.items()
    }
    networks: list[dict[str, Any]] = [
        {"name": m.name, "graphs": len(m.graphs), "steps": m.steps}
        | {"seconds": seconds, "cached": not seconds}
        for m, seconds in forecast.members.items()
    ]

    def time(part: Mapping[str, Any]) -> str:
        return "cached" if part["cached"] else duration(part["seconds"])

    rows = ([n["name"], f"{n['graphs']:,}", f"{n['steps']:,}", time(n)] for n in networks)
    print_table(["network", "graphs", "steps", "time"], rows)
    print_table(["stage", "time"], ([name, time(each)] for name, each in stages.items()))
    seconds, peak_gb = STARTING + forecast.seconds, forecast.peak_bytes / 1e9
    print(f"Expect about {duration(seconds)} and {peak_gb:.1f} GB on this machine.")
    found = {"seconds": seconds, "peak_gb": peak_gb, "stages": stages, "networks": networks}
    write_json(plan.config.out / PLAN, found | {"overrides": plan.cuts})
