"""The time and memory that a plan will take. `dry_run=true` prints them.

They come from a *rehearsal* of each kind of network: a few steps and scores that are thrown away.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.engine.runner import Runner
from pipeline.formats.job import PLAN
from pipeline.models.device import Resources
from pipeline.models.inference import score
from pipeline.models.network import Network
from pipeline.models.registry import declared
from pipeline.stages import train
from pipeline.support.arrays import Floats
from pipeline.support.files import write_json
from pipeline.support.outputs import replacing_own
from pipeline.support.processes import peak_memory, resident_bytes
from pipeline.support.progress import duration, log, print_table
from pipeline.training.batches import KEPT, TrainingGraph, supervised
from pipeline.training.fitting import NewNetwork, Schedule, fit_network
from pipeline.training.member import Member
from pipeline.workflows.plan import Plan

STARTING, FINISHING = 5, 10  # seconds whatever the data: for imports; for trees and the report
_LATER_STAGES = 250_000_000  # bytes per worker: their libraries, and LightGBM's process
_REHEARSAL = 20  # seconds per kind of network, at most
_OF_THE_LIMIT = 0.05  # that rehearsals may take in all

Role = tuple[str, str, str | None]  # a model's name, a kind and a collection
_TRAINED_ON, _SCORED = {"layout": 16, "tile": 128}, {"layout": 4, "tile": 8}  # graphs
_ROUNDS = 100  # of boosting
_FEWEST_CONFIGS, _LONG_ENOUGH = 8, 0.5  # to score, and seconds

Sizes = Mapping[str, Mapping[str, Any]]  # by ID, the rows of graphs.parquet


@dataclass(frozen=True)
class Rates:
    """Seconds, for one network."""

    scoring: Sequence[Floats]  # per graph tried, (2, tries): configs, and their seconds
    step: float
    # Where each step reads all graphs, as boosting does: per graph, at the start and in each step.
    graph: float
    graph_and_step: float
    has_passes: bool  # if so, `scoring` is of one of them

    def to_train(self, member: Member) -> float:
        per_graph = self.graph + member.steps * self.graph_and_step
        return member.steps * self.step + len(member.graphs) * per_graph

    def to_score(self, most_configs: int | None) -> float:
        """An average graph, with at most that many of its configs."""
        return float(np.mean([np.interp(most_configs or math.inf, *c) for c in self.scoring]))


def rehearse(
    members: Sequence[Member],
    scored: Sequence[PreparedGraph],
    resources: Resources,
    seconds: float,
) -> Rates:
    """`members` are of one model, kind and collection. Training takes about `seconds` at most."""
    lead, kind = members[0], members[0].kind
    options, graphs = lead.options, [*scored, *(g for member in members for g in member.graphs)]
    sizes = sizes_of(graphs).rows_by_key("id", named=True, unique=True)
    per_step = options.graphs_per_step(kind, len(lead.graphs))
    if reads_all := options.recipe(kind).graphs is None:
        per_step = min(per_step, _TRAINED_ON[kind])
    options = replace(options.with_rates_times(1, graphs=per_step), accumulate=1)

    def fit(graphs: Sequence[PreparedGraph], steps: int) -> tuple[Network[Any], int, float]:
        """The network, the steps that it had time for, and their seconds."""
        loaded = [TrainingGraph(partial(supervised, graph), graph.moments) for graph in graphs]
        schedule = Schedule("rehearsal", options, steps, 0, seconds=seconds)
        new, began = NewNetwork(lead.model, lead.collection), time.monotonic()
        fitted, history = fit_network(new, loaded, schedule, resources)
        return fitted.network, len(history.losses), time.monotonic() - began

    visits: Counter[PreparedGraph] = Counter()
    for member in members:
        visits.update(dict(zip(member.graphs, member.visits, strict=True)))
    # The largest shows the peak memory, and pays for torch's late imports.
    fit([max(visits, key=lambda graph: sizes[graph.file.id]["kept_nodes"])], 1)
    if reads_all:
        some = _spread(visits, sizes, per_step)
        start, (network, steps, took) = fit(some, 1)[2], fit(some, _ROUNDS)
        rates = 0.0, start / len(some), max(took - start, 0) / max(steps - 1, 1) / len(some)
    else:
        # Over as many epochs as a batch serves, so that making it counts as much as it will.
        per_epoch = max(math.ceil(_TRAINED_ON[kind] / per_step), 2)
        some, epochs = _spread(visits, sizes, per_epoch * per_step), options.recipe(kind).reuse or 1
        network, steps, took = fit(some, per_epoch * epochs)
        rates = took / steps, 0, 0
    tried = _spread(dict.fromkeys(scored or lead.graphs, 1), sizes, _SCORED[kind])
    has_passes, network.passes = network.passes > 1, 1
    scoring = [_scoring(network, graph, sizes, resources.memory) for graph in tried]
    return Rates(scoring, *rates, has_passes)


def _measured_rehearsal(*arguments: Any) -> tuple[Rates, int]:
    """With the most bytes that its process held."""
    with peak_memory() as peak:
        return rehearse(*arguments), peak()


def _spread(
    weights: Mapping[PreparedGraph, float], sizes: Sizes, count: int
) -> list[PreparedGraph]:
    """A sample in proportion to `weights`, evenly spaced from the smallest to the largest."""
    graphs = sorted(weights, key=lambda graph: sizes[graph.file.id]["kept_nodes"])
    due = np.cumsum([weights[graph] for graph in graphs])
    return [graphs[i] for i in due.searchsorted((np.arange(count) + 0.5) / count * due[-1])]


def _scoring(network: Network[Any], graph: PreparedGraph, sizes: Sizes, memory: float) -> Floats:
    """Of ever more configs, until that takes long. The time for all is then extrapolated."""
    configs = min(graph.sample or math.inf, sizes[graph.file.id]["configs"])
    tries: list[tuple[float, float]] = []
    while len(tries) < 2 or (tries[-1][0] < configs and tries[-1][1] < _LONG_ENOUGH):
        count, began = _FEWEST_CONFIGS * 4 ** len(tries), time.monotonic()
        example = replace(graph, sample=int(min(count, configs))).example()
        if len(example.sites.opcode):
            score([network], [example], memory)
        tries.append((count, time.monotonic() - began))
    (fewer, shorter), (count, seconds) = tries[-2:]
    if count < configs:
        slope = max(seconds - shorter, 0) / (count - fewer)
        tries.append((configs, seconds + slope * (configs - count)))
    return np.array(tries).T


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
    """Prices a run's plan and variants of it. Each role is rehearsed when it is first needed."""

    def __init__(self, runner: Runner, plan: Plan) -> None:
        self._runner, self._plan = runner, plan
        self._lanes = runner.executor.side_by_side(plan.config.resources.demand)
        self._rates: dict[Role, Rates] = {}
        self._peak_bytes = 0  # of all processes

    def _rehearse(self, plan: Plan) -> None:
        config, members = plan.config, defaultdict[Role, list[Member]](list)
        targets = defaultdict[tuple[str, str], list[PreparedGraph]](list)
        for trial in plan.trials:
            for name, model in trial.models.items():
                targets[name, trial.kind] += map(model.reads, trial.split.targets)
                for member in model.members:
                    members[name, trial.kind, member.collection].append(member)
        if not (new := [role for role in members if role not in self._rates]):
            return
        seconds = min(_REHEARSAL, _OF_THE_LIMIT * (config.time_limit or math.inf) / len(members))
        log.info("forecast: timing a few steps")
        idle, peak, resources = resident_bytes(), 0, config.resources
        for role in new:
            own = [g for g in targets[role[:2]] if role[2] in (None, g.file.collection)]
            rehearsal = partial(_measured_rehearsal, members[role], own, resources, seconds)
            self._rates[role], held = self._runner.executor.result(rehearsal, resources.demand)
            peak = max(peak, held)
        # Each worker comes to what a rehearsal did, and to what that is too short for.
        worker = peak + int(KEPT * config.memory) + _LATER_STAGES * config.reaches("rerank")
        total = worker if self._lanes == 1 else idle + self._lanes * worker
        self._peak_bytes = max(self._peak_bytes, total)

    def of(self, plan: Plan) -> Forecast:
        self._rehearse(plan)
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
        featurized = len(sizes_of(graphs)) * len(self._plan.config.readers)
        per_graph = self._runner.stages["featurize"]["cpu_seconds"] / featurized
        later = sum(len(trial.split.targets) + len(trial.held_out) for trial in plan.trials)
        return Forecast(
            own,
            sum(makespan(wave, self._lanes) for wave in waves),
            scoring / self._lanes * config.reaches("predict"),
            (FINISHING + later * per_graph) * config.reaches("rerank"),
            self._peak_bytes,
        )

    def _training(self, name: str, member: Member) -> float:
        rates = self._rates[name, member.kind, member.collection]
        watching = sum(rates.to_score(graph.sample) for graph in member.watched)
        return (
            rates.to_train(member) + min(member.options.validation.times, member.steps) * watching
        )

    def _scoring(self, name: str, member: Member, sample: int | None) -> float:
        rates = self._rates[name, member.kind, member.collection]
        key = declared(member.model).passes
        return rates.to_score(sample) * (member.model[key] if key and rates.has_passes else 1)


def makespan(tasks: Sequence[float], workers: int) -> float:
    """Seconds until the last task ends, if each in turn goes to the first free worker."""
    lanes = [0.0] * workers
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
    print(f"Expect about {duration(seconds)} and {peak_gb:.1f} GB {runner.executor.place}.")
    found = {"seconds": seconds, "peak_gb": peak_gb, "stages": stages, "networks": networks}
    with replacing_own("dry run", plan.config.out / PLAN):
        write_json(plan.config.out / PLAN, found | {"overrides": plan.overrides})
