"""Stage 5: every model and rule scores the targets, and the training graphs out of fold."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.data.prepared import PreparedGraph, by_shard
from pipeline.engine.task import Gathered, Task
from pipeline.ensemble.plan import Trial
from pipeline.ensemble.result import Result, ScoredShard
from pipeline.ensemble.score_table import FIRST, RULES, write_tables
from pipeline.ensemble.scorers import scored_by_model, scored_by_rules
from pipeline.models.device import Resources
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import score
from pipeline.models.registry import calibration_of, model_settings
from pipeline.support.arrays import Floats, tau_between
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json
from pipeline.support.settings import settings
from pipeline.training.member import TrainedNetwork

_TAUS = "taus.json"
_SIZES_PER_ARCHITECTURE = 3  # that a calibration is judged on


@settings
class PredictSettings:
    held_out_configs: Annotated[int, Field(ge=2)]
    calibrate: bool


def calibration_task(
    result: Result, options: PredictSettings, resources: Resources
) -> Gathered[Result]:
    """Each model that asks for it gets a setting chosen on architectures that folds held out."""
    trial = result.trial
    held = _of_new_architectures(trial) if options.calibrate else []
    architectures = np.array([trial.architectures[graph.file.family] for graph, _ in held])
    wanted = {
        name: calibration
        for name, model in trial.models.items()
        if held and (calibration := calibration_of(trial.kind, model.config.model))
    }

    def task(name: str, graph: PreparedGraph, fold: int) -> Task[Floats]:
        graph = replace(trial.models[name].reads(graph), sample=options.held_out_configs)
        networks = result.networks_for(name, graph.file.collection, fold)
        variants = [
            [replace(each, calibrated={wanted[name].setting: value}) for each in networks]
            for value in wanted[name].values
        ]
        return Task(
            "predict (calibration)",
            [graph.key, variants],
            partial(_build_taus, graph, variants, resources),
            lambda entry: np.array(read_json(entry / _TAUS)),
            modules=[*networks[0].modules, "scipy.stats"],
            demand=resources.demand,
        )

    def combine(*taus: Floats) -> Result:
        networks, remaining = dict(result.networks), iter(taus)
        for name, calibration in wanted.items():
            model, own = trial.models[name], np.array(list(islice(remaining, len(held))))
            means = [own[architectures == each].mean(axis=0) for each in np.unique(architectures)]
            for member in model.members:
                chosen = calibration.choose(model_settings(member.model), means)
                calibrated = {calibration.setting: chosen}
                networks[member] = replace(networks[member], calibrated=calibrated)
        return replace(result, networks=networks)

    return Gathered([task(name, *each) for name in wanted for each in held], combine)


def task(
    result: Result, prior: Prior, options: PredictSettings, resources: Resources
) -> Gathered[Result]:
    """All but the further models' scores of test graphs, which wait for the blend's weights."""
    trial = result.trial
    sample = options.held_out_configs if trial.kind == "layout" else None  # as in a test file
    held_out = [
        ScoredShard(graphs, fold)
        for fold in sorted({fold for _, fold in trial.held_out})
        for graphs in by_shard([replace(g, sample=sample) for g, f in trial.held_out if f == fold])
    ]
    shards = [*held_out, *map(ScoredShard, by_shard(trial.split.targets))]
    tasks = []
    for shard in shards:
        names = [FIRST] if shard.split == "test" else trial.models
        of_models = {name: _model_task(result, name, shard, resources) for name in names}
        tasks.append(
            of_models | {RULES: _rules_task(list(map(trial.rules.reads, shard.graphs)), prior)}
        )
    return _added(replace(result, shards=shards), tasks)


def test_task(result: Result, models: Collection[str], resources: Resources) -> Gathered[Result]:
    """The scores that these models still lack, which are those of test graphs."""
    tasks = [
        {n: _model_task(result, n, shard, resources) for n in models if n not in shard.entries}
        for shard in result.shards
    ]
    return _added(result, tasks)


def _added(result: Result, tasks: Sequence[dict[str, Task[Entry]]]) -> Gathered[Result]:
    """`tasks` has each shard's, by the name of what scores it."""

    def combine(*entries: Entry) -> Result:
        remaining = iter(entries)
        shards = [
            shard.with_entries(dict(zip(names, remaining, strict=False)))
            for shard, names in zip(result.shards, tasks, strict=True)
        ]
        return replace(result, shards=shards)

    return Gathered([task for of_shard in tasks for task in of_shard.values()], combine)


def _model_task(result: Result, name: str, shard: ScoredShard, resources: Resources) -> Task[Entry]:
    graphs = list(map(result.trial.models[name].reads, shard.graphs))
    networks = result.networks_for(name, graphs[0].file.collection, shard.fold)
    inputs = [name, [graph.key for graph in graphs], networks]
    build = partial(_build_by_model, name, graphs, networks, resources)
    return Task("predict", inputs, build, modules=networks[0].modules, demand=resources.demand)


def _rules_task(graphs: Sequence[PreparedGraph], prior: Prior) -> Task[Entry]:
    inputs = [[graph.key for graph in graphs], prior]
    return Task("predict (rules)", inputs, partial(_build_by_rules, graphs, prior))


def _of_new_architectures(trial: Trial) -> list[tuple[PreparedGraph, int]]:
    """A few graphs of each architecture that one fold holds out whole, for each kind of search."""
    folds, alike = defaultdict(set), defaultdict(list)
    for graph, fold in trial.held_out:
        folds[name := trial.architectures[graph.file.family]].add(fold)
        if graph.has_plausible_runtimes:
            alike[name, graph.file.search].append((graph, fold))
    whole = [graphs for (name, _), graphs in alike.items() if len(folds[name]) == 1]
    return [each for graphs in whole for each in graphs[:_SIZES_PER_ARCHITECTURE]]


def _build_by_model(
    name: str,
    graphs: Sequence[PreparedGraph],
    networks: Sequence[TrainedNetwork],
    resources: Resources,
    folder: Path,
) -> None:
    loaded = [network.load(resources.claim()) for network in networks]
    read = [graph.load() for graph in graphs]
    write_tables(folder, scored_by_model(name, loaded, read, resources.memory))


def _build_by_rules(graphs: Sequence[PreparedGraph], prior: Prior, folder: Path) -> None:
    write_tables(folder, (scored_by_rules(graph.load(), prior) for graph in graphs))


def _build_taus(
    graph: PreparedGraph,
    variants: Sequence[Sequence[TrainedNetwork]],
    resources: Resources,
    folder: Path,
) -> None:
    """The tau of each variant of the networks."""
    device, held = resources.claim(), graph.load()
    loaded = [network.load(device) for networks in variants for network in networks]
    (scores,) = score(loaded, [held.example], resources.memory)
    means = scores.reshape(len(variants), len(variants[0]), -1).mean(axis=1)
    write_json(folder / _TAUS, [tau_between(each[held.number], held.runtime) for each in means])
