"""Stage 5: the networks' scores: ensembled for the targets, out of fold for the training graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pipeline.data.prepared import PreparedGraph, by_shard
from pipeline.engine.task import Gathered, Task
from pipeline.models.device import Resources
from pipeline.models.inference import member_scores
from pipeline.scoring.scored import ConfigScores, Predictions, write_config_scores
from pipeline.support.settings import settings
from pipeline.training.member import Member, TrainedNetwork, Trial


@settings
class PredictSettings:
    held_out_configs: Annotated[int, Field(ge=2)]


def tasks(
    trials: Sequence[Trial],
    networks: Mapping[Member, TrainedNetwork],
    options: PredictSettings,
    resources: Resources,
) -> list[Gathered[Predictions]]:
    def task(trial: Trial, graphs: Sequence[PreparedGraph], fold: int | None) -> Task[ConfigScores]:
        members = trial.serving(graphs[0].file.collection)
        used = [networks[member] for member in members if fold in (None, member.fold)]
        return Task(
            "predict",
            [[graph.key for graph in graphs], used],
            partial(_build, graphs, used, resources),
            partial(ConfigScores, graphs),
            modules=used[0].modules,
            at_once=resources.at_once,
        )

    def gathered(trial: Trial) -> Gathered[Predictions]:
        held = _held_out(trial, options)
        shards = [*held, *((None, graphs) for graphs in by_shard(trial.targets))]
        return Gathered(
            [task(trial, graphs, fold) for fold, graphs in shards],
            partial(_predictions, trial, [fold for fold, _ in held]),
        )

    return [gathered(trial) for trial in trials]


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


def _predictions(trial: Trial, folds: Sequence[int], *scores: ConfigScores) -> Predictions:
    held, targets = scores[: len(folds)], scores[len(folds) :]
    return Predictions(
        trial.seed,
        len(trial.serving(trial.training[0].file.collection)),
        targets,
        list(zip(folds, held, strict=True)),
    )


def _build(
    graphs: Sequence[PreparedGraph],
    networks: Sequence[TrainedNetwork],
    resources: Resources,
    folder: Path,
) -> None:
    loaded = [network.load(resources.claim()) for network in networks]
    examples = [graph.load().example for graph in graphs]
    write_config_scores(folder, member_scores(loaded, examples, resources.memory))
