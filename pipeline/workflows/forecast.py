"""The time and memory that a run will take on this machine. `dry_run=true` prints them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.engine.runner import Runner
from pipeline.stages import train
from pipeline.support.processes import peak_memory, resident_bytes
from pipeline.support.progress import duration, log, print_table
from pipeline.training.batches import KEPT
from pipeline.training.member import Member, Trial
from pipeline.workflows.config import RunConfig
from pipeline.workflows.rehearsal import Rates, rehearse

STARTING, FINISHING = 5, 10  # seconds whatever the data: for imports; for trees and the report
_LATER_STAGES = 250_000_000  # bytes per worker: their libraries, and LightGBM's process
_REHEARSAL = 20  # seconds per kind of network, at most
_OF_THE_LIMIT = 0.05  # that rehearsals may take in all


@dataclass(frozen=True)
class Forecast:
    """Seconds by the clock, for what is not yet cached."""

    members: Mapping[Member, float]  # each one's own; 0 if it is cached
    train: float
    predict: float
    finish: float  # rerank, evaluate and submit

    @property
    def seconds(self) -> float:
        return self.train + self.predict + self.finish


class Forecaster:
    """Rehearses each kind of network once, and then prices any schedule of the same graphs."""

    def __init__(self, runner: Runner, config: RunConfig, trials: Sequence[Trial]) -> None:
        self._runner, self._shuffles = runner, config.model.get("shuffles", 1)
        self._lanes = runner.side_by_side(config.resources.at_once)
        graphs = [graph for trial in trials for graph in (*trial.training, *trial.targets)]
        sizes = sizes_of(graphs).rows_by_key("id", named=True, unique=True)
        # The stages after the networks take a graph about as long as featurizing it did.
        self._per_graph = runner.stages["featurize"]["cpu_seconds"] / len(sizes)
        alike = defaultdict[tuple[str, str | None], list[Member]](list)
        for member in (member for trial in trials for member in trial.members):
            alike[member.kind, member.collection].append(member)
        seconds = min(_REHEARSAL, _OF_THE_LIMIT * (config.time_limit or math.inf) / len(alike))
        log.info("forecast: timing a few steps")
        idle, self._rates = resident_bytes(), dict[tuple[str, str | None], Rates]()
        with peak_memory() as peak:
            for (kind, name), members in alike.items():
                targets = [g for trial in trials if trial.kind == kind for g in trial.targets]
                own = [graph for graph in targets if name in (None, graph.file.collection)]
                self._rates[kind, name] = rehearse(members, own, sizes, config, seconds)
        # Each worker comes to what this process just did, and to what a rehearsal is too short for.
        worker = peak() + int(KEPT * config.memory) + _LATER_STAGES * config.reaches("rerank")
        self.peak_bytes = worker if self._lanes == 1 else idle + self._lanes * worker

    def of(self, trials: Sequence[Trial], config: RunConfig) -> Forecast:
        members = [member for trial in trials for member in trial.members]
        tasks = train.tasks(members, config.train, config.resources)
        own = {
            member: 0 if self._runner.has(task) else self._training(member, config)
            for member, task in zip(members, tasks, strict=True)
        }
        # A member that fine-tunes another waits for it.
        waves = [[own[m] for m in members if bool(m.base) == late] for late in (False, True)]
        scoring, graphs = 0.0, 0
        for trial in trials:
            held = trial.training if trial.folds else []
            graphs += len(trial.targets) + len(held)
            for graph in trial.targets:
                scoring += sum(
                    self._scoring(m, graph, config) for m in trial.serving(graph.file.collection)
                )
            for graph in held:
                member, sample = (
                    trial.serving(graph.file.collection)[0],
                    config.predict.held_out_configs,
                )
                scoring += config.train.fold_seeds * self._scoring(member, graph, config, sample)
        return Forecast(
            own,
            sum(map(self._side_by_side, waves)),
            scoring / self._lanes * config.reaches("predict"),
            (FINISHING + graphs * self._per_graph) * config.reaches("rerank"),
        )

    def _training(self, member: Member, config: RunConfig) -> float:
        times = min(config.train.validation.times, member.steps)
        watching = times * sum(self._scoring(member, graph, config) for graph in member.watched)
        return member.steps * self._rates[member.kind, member.collection].step + watching

    def _scoring(
        self, member: Member, graph: PreparedGraph, config: RunConfig, sample: int | None = None
    ) -> float:
        seconds = self._rates[member.kind, member.collection].to_score(sample or graph.sample)
        shuffled = member.kind == "layout" and "shuffles" in config.model
        return seconds * (float(config.model["shuffles"] / self._shuffles) if shuffled else 1)

    def _side_by_side(self, tasks: Sequence[float]) -> float:
        lanes = [0.0] * self._lanes
        for seconds in tasks:
            lanes[lanes.index(min(lanes))] += seconds
        return max(lanes)


def plan_of(forecast: Forecast, peak_bytes: int, runner: Runner) -> dict[str, Any]:
    """What `plan.json` holds. The stages that read the files have been run, and count as cached."""
    later = {"train": forecast.train, "predict": forecast.predict}
    later["rerank, evaluate, submit"] = forecast.finish
    return {
        "seconds": STARTING + forecast.seconds,
        "peak_gb": peak_bytes / 1e9,
        "stages": {name: {"seconds": 0, "cached": True} for name in runner.stages}
        | {name: {"seconds": each, "cached": False} for name, each in later.items()}
        | ({} if forecast.train else {"train": {"seconds": 0, "cached": True}}),
        "networks": [
            {"name": m.name, "graphs": len(m.graphs), "steps": m.steps}
            | {"seconds": seconds, "cached": not seconds}
            for m, seconds in forecast.members.items()
        ],
    }


def show_plan(plan: Mapping[str, Any]) -> None:
    def time(part: Mapping[str, Any]) -> str:
        return "cached" if part["cached"] else duration(part["seconds"])

    print_table(
        ["network", "graphs", "steps", "time"],
        ([n["name"], f"{n['graphs']:,}", f"{n['steps']:,}", time(n)] for n in plan["networks"]),
    )
    print_table(["stage", "time"], ([name, time(each)] for name, each in plan["stages"].items()))
    print(f"Expect about {duration(plan['seconds'])} and {plan['peak_gb']:.1f} GB on this machine.")
