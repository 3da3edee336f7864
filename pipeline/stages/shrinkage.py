"""The default model chooses how far to trust its network on new architectures.

The architectures that lie wholly in one fold are new to that fold's networks. They are scored with
each of a few strengths, and the best strength is then given to all of the model's networks.
models/gnn/shrinkage.py says what the strength does.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.trial import Trial
from pipeline.models.device import Resources
from pipeline.models.gnn.shrinkage import STRENGTH, STRENGTHS, choose_strength, has_shrinkage
from pipeline.models.inference import score_examples
from pipeline.models.registry import model_settings
from pipeline.support.arrays import Floats, tau_between
from pipeline.support.files import read_json, write_json
from pipeline.training.member import Member, TrainedNetwork

_TAUS = "taus.json"


def fit_shrinkage(
    runner: Runner,
    trials: Sequence[Trial],
    networks: Mapping[Member, TrainedNetwork],
    configs_per_graph: int,
    resources: Resources,
) -> dict[Member, TrainedNetwork]:
    """Return the networks, with the fitted strength in those whose model has shrinkage."""
    tasks = {}
    for trial in trials:
        models = [
            name for name, config in trial.models.items() if has_shrinkage(trial.kind, config.model)
        ]
        for name in models:
            for graph, fold in _graphs_of_new_architectures(trial):
                members = trial.members_scoring(name, graph.file.collection, fold)
                sample = replace(trial.as_read_by(name, graph), sample=configs_per_graph)
                fold_networks = [networks[member] for member in members]
                tasks[trial, name, graph] = _taus_task(sample, fold_networks, resources)

    taus = defaultdict[tuple[Trial, str], defaultdict[str, list[Floats]]](lambda: defaultdict(list))
    for (trial, name, graph), graph_taus in runner.run_by_key(tasks).items():
        taus[trial, name][trial.architectures[graph.file.family]].append(graph_taus)

    fitted = dict(networks)
    for (trial, name), by_architecture in taus.items():
        mean_taus = [np.mean(graph_taus, axis=0) for graph_taus in by_architecture.values()]
        for member in trial.members_of(name):
            strength = choose_strength(model_settings(member.model), mean_taus)
            fitted[member] = replace(networks[member], calibrated={STRENGTH: strength})
    return fitted


def _graphs_of_new_architectures(trial: Trial) -> list[tuple[PreparedGraph, int]]:
    """Return each graph whose architecture lies wholly in one fold, with that fold."""
    fold_of = {graph.file.path: fold for fold, graphs in enumerate(trial.folds) for graph in graphs}
    folds_of = defaultdict(set)  # by architecture; None stands for a graph that is in no fold
    for graph in trial.training:
        folds_of[trial.architectures[graph.file.family]].add(fold_of.get(graph.file.path))
    new = []
    for fold, graphs in enumerate(trial.folds):
        for graph in graphs:
            is_new = folds_of[trial.architectures[graph.file.family]] == {fold}
            if is_new and graph.has_plausible_runtimes:
                new.append((graph, fold))
    return new


def _taus_task(
    graph: PreparedGraph, networks: Sequence[TrainedNetwork], resources: Resources
) -> Task[Floats]:
    return Task(
        "predict (shrinkage)",
        inputs=[graph.key, networks],
        build=partial(_write_taus, graph, networks, resources),
        read=lambda entry: np.array(read_json(entry / _TAUS)),
        modules=[*networks[0].modules, "scipy.stats"],
        demand=resources.demand,
    )


def _write_taus(
    graph: PreparedGraph, networks: Sequence[TrainedNetwork], resources: Resources, folder: Path
) -> None:
    """Write the graph's tau under each of the strengths."""
    device = resources.claim()
    variants = []
    for strength in STRENGTHS:
        for network in networks:
            variants.append(replace(network, calibrated={STRENGTH: strength}).load(device))
    merged = graph.load()
    (scores,) = score_examples(variants, [merged.example], resources.memory)
    by_strength = scores.reshape(len(STRENGTHS), len(networks), -1).mean(
        axis=1
    )  # (strengths, configs)
    taus = [tau_between(row[merged.number], merged.runtime) for row in by_strength]
    write_json(folder / _TAUS, taus)
