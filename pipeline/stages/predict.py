"""Stage 5: the networks' scores: ensembled for the targets, out of fold for the training graphs.

First the strength of their corrections on new nodes is fitted; see models/shrinkage.py.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.data.prepared import PreparedGraph, by_shard
from pipeline.engine.task import Gathered, Task
from pipeline.models.device import Resources
from pipeline.models.inference import ensemble_scores, score
from pipeline.models.shrinkage import STRENGTHS, fitted_strength
from pipeline.scoring.scored import ConfigScores, Predictions, write_config_scores
from pipeline.support.arrays import Floats, tau_between
from pipeline.support.files import read_json, write_json
from pipeline.support.settings import settings
from pipeline.training.member import Member, TrainedNetwork, Trial

_TAUS = "taus.json"
_SIZES_PER_ARCHITECTURE = 3


@settings
class PredictSettings:
    held_out_configs: Annotated[int, Field(ge=2)]


def strength_tasks(
    trials: Sequence[Trial],
    networks: Mapping[Member, TrainedNetwork],
    options: PredictSettings,
    resources: Resources,
) -> list[Gathered[float | None]]:
    """None for a trial whose networks have no shrinkage."""

    def task(trial: Trial, place: int) -> Task[Floats]:
        graph = replace(trial.training[place], sample=options.held_out_configs)
        used = _serving(trial, networks, graph, trial.folds[place])
        return Task(
            "predict (shrinkage)",
            [graph.key, used],
            partial(_build_taus, graph, used, resources),
            lambda entry: np.array(read_json(entry / _TAUS)),
            modules=[*used[0].modules, "scipy.stats"],
            at_once=resources.at_once,
        )

    def gathered(trial: Trial) -> Gathered[float | None]:
        caution = trial.members[0].model.get("caution")
        if trial.kind == "tile" or not caution:
            return Gathered([], lambda: None)
        places = _of_new_architectures(trial)

        def combine(*taus: Floats) -> float:
            names = np.array([trial.architectures[place] for place in places])
            means = [np.array(taus)[names == name].mean(axis=0) for name in np.unique(names)]
            return fitted_strength(means, caution)

        return Gathered([task(trial, place) for place in places], combine)

    return [gathered(trial) for trial in trials]


def tasks(
    trials: Sequence[Trial],
    networks: Mapping[Member, TrainedNetwork],
    strengths: Sequence[float | None],
    options: PredictSettings,
    resources: Resources,
) -> list[Gathered[Predictions]]:
    def gathered(trial: Trial, strength: float | None) -> Gathered[Predictions]:
        def task(graphs: Sequence[PreparedGraph], fold: int | None) -> Task[ConfigScores]:
            used = _serving(trial, networks, graphs[0], fold)
            return Task(
                "predict",
                [[graph.key for graph in graphs], used, strength],
                partial(_build, graphs, used, strength, resources),
                partial(ConfigScores, graphs),
                modules=used[0].modules,
                at_once=resources.at_once,
            )

        held = _held_out(trial, options)
        shards = [*held, *((None, graphs) for graphs in by_shard(trial.targets))]
        return Gathered(
            [task(graphs, fold) for fold, graphs in shards],
            partial(_predictions, trial, strength, [fold for fold, _ in held]),
        )

    return [gathered(*each) for each in zip(trials, strengths, strict=True)]


def _serving(
    trial: Trial, networks: Mapping[Member, TrainedNetwork], graph: PreparedGraph, fold: int | None
) -> list[TrainedNetwork]:
    members = trial.serving(graph.file.collection)
    return [networks[member] for member in members if fold in (None, member.fold)]


def _of_new_architectures(trial: Trial) -> list[int]:
    """A few training graphs of each architecture and search that a fold holds out whole."""
    new, places = trial.new_architectures, defaultdict(list)
    for place, (graph, name) in enumerate(zip(trial.training, trial.architectures, strict=True)):
        if name in new and graph.may_choose:
            places[name, graph.file.search].append(place)
    return [place for alike in places.values() for place in alike[:_SIZES_PER_ARCHITECTURE]]


def _held_out(trial: Trial, options: PredictSettings) -> list[tuple[int, list[PreparedGraph]]]:
    """By fold and shard. A layout graph is scored on a sample of the size of a test file."""
    sample = options.held_out_configs if trial.kind == "layout" else None
    sampled = [replace(graph, sample=sample) for graph in trial.training]
    return [
        (fold, graphs)
        for fold in sorted(set(trial.folds))
        for graphs in by_shard(
            [g for g, own in zip(sampled, trial.folds, strict=True) if own == fold]
        )
    ]


def _predictions(
    trial: Trial, strength: float | None, folds: Sequence[int], *scores: ConfigScores
) -> Predictions:
    held, targets = list(zip(folds, scores, strict=False)), scores[len(folds) :]
    families = (graph.file.family for graph in trial.training)
    architectures = dict(zip(families, trial.architectures, strict=True))
    return Predictions(trial.seed, strength, targets, held, architectures)


def _build(
    graphs: Sequence[PreparedGraph],
    networks: Sequence[TrainedNetwork],
    strength: float | None,
    resources: Resources,
    folder: Path,
) -> None:
    loaded = [network.load(resources.claim(), strength) for network in networks]
    examples = [graph.load().example for graph in graphs]
    write_config_scores(folder, ensemble_scores(loaded, examples, resources.memory))


def _build_taus(
    graph: PreparedGraph, networks: Sequence[TrainedNetwork], resources: Resources, folder: Path
) -> None:
    """(STRENGTHS,) the tau with each."""
    device, held = resources.claim(), graph.load()
    alike = [network.load(device, strength) for strength in STRENGTHS for network in networks]
    (scores,) = score(alike, [held.example], resources.memory)
    means = scores.reshape(len(STRENGTHS), len(networks), -1).mean(axis=1)
    write_json(folder / _TAUS, [tau_between(each[held.number], held.runtime) for each in means])
