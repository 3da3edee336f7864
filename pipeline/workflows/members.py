"""Planning one model's networks: which there are, what each trains on, and for how many steps."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.score_table import FIRST_MODEL
from pipeline.ensemble.trial import Trial
from pipeline.graph.collections import COLLECTIONS, Collection
from pipeline.models.registry import resolve_auto_settings
from pipeline.training.member import Member
from pipeline.training.settings import ValidationSettings
from pipeline.workflows.visits import plan_visits

_LEAST_EFFECTS_WEIGHT = 0.05  # below this, a graph's additive fit is too poor to label draws
_KERNELS_PER_GRAPH = 16  # in validation, this many kernels count as one layout graph


def plan_members(trial: Trial, model: str) -> list[Member]:
    """Return `train.seeds` members per fold, or without folds that many on all the graphs.

    A member that fine-tunes another comes after that one.
    """
    settings = trial.models[model].train
    measured = [trial.as_read_by(model, graph) for graph in trial.training]
    graphs = [*measured, *make_uniform_draws(measured, settings.uniform_draws)]
    folds: Sequence[int | None] = range(len(trial.folds)) or [None]

    def plan_for(collection: str | None) -> list[Member]:
        return [
            _plan_member(trial, model, graphs, collection, fold, replica)
            for fold in folds
            for replica in range(settings.seeds)
        ]

    if settings.per_collection == "joint" or trial.kind == "tile":
        return plan_for(None)
    collections = sorted({graph.file.collection for graph in graphs})
    if settings.per_collection == "separate":
        return [member for collection in collections for member in plan_for(collection)]
    joint = plan_for(None)
    fine_tuned = []
    for collection in collections:
        for member, base in zip(plan_for(collection), joint, strict=True):
            steps = math.ceil(member.steps * settings.finetune)
            fine_tuned.append(replace(member, base=base, steps=steps))
    return joint + fine_tuned


def _plan_member(
    trial: Trial,
    model: str,
    graphs: Sequence[PreparedGraph],
    collection: str | None,
    fold: int | None,
    replica: int,
) -> Member:
    """Plan the network that leaves `fold` out of the graphs, and serves `collection` or all."""
    config = trial.models[model]
    settings = config.train.for_collection(COLLECTIONS.get(collection or ""))
    if fold is None:
        training = graphs
        validation = [trial.as_read_by(model, graph) for graph in trial.validation]
    else:
        held_out = {graph.file.path for graph in trial.folds[fold]}
        training = [graph for graph in graphs if graph.file.path not in held_out]
        validation = [
            graph for graph in graphs if graph.file.path in held_out and not graph.uniform
        ]
    training = _prefer_collection(training, collection)
    validation = _prefer_collection(validation, collection)

    random_stream = [trial.seed, replica, 0 if fold is None else fold + 1]
    return Member(
        name=_name_member(trial, model, collection, fold, replica),
        model_name=model,
        model=resolve_auto_settings(config.model, trial.kind, len(trial.training)),
        settings=settings,
        graphs=training,
        visits=plan_visits(training, trial, settings),
        validation=_sample_validation(validation, settings.validation),
        seed=int(np.random.SeedSequence(random_stream).generate_state(1)[0]),
        steps=settings.steps_for(trial.kind, len(training)),
        fold=fold,
        collection=collection,
    )


def _name_member(
    trial: Trial, model: str, collection: str | None, fold: int | None, replica: int
) -> str:
    name = collection or str(trial.kind)
    if model != FIRST_MODEL:
        name = f"{model}: {name}"
    if fold is None:
        name += f" seed {trial.seed}"
    elif trial.seed == 0:
        name += f" fold {fold}"
    else:
        name += f" fold {fold} of seed {trial.seed}"
    if replica:
        name += f", network {replica}"
    return name + trial.name_suffix


def _prefer_collection(
    graphs: Sequence[PreparedGraph], collection: str | None
) -> list[PreparedGraph]:
    """Return the graphs of that collection, or all of them if it has none."""
    return [graph for graph in graphs if graph.file.collection == collection] or list(graphs)


def make_uniform_draws(graphs: Sequence[PreparedGraph], draws: int) -> list[PreparedGraph]:
    """Make a stand-in for the random file of each layout graph that has none.

    The stand-in has uniformly drawn configs, which the graph's additive fit labels.
    """
    if not draws:
        return []
    with_random_file = {(g.file.source, g.file.family) for g in graphs if g.file.search == "random"}
    stand_ins = []
    for graph in graphs:
        file = graph.file
        if (file.source, file.family) in with_random_file:
            continue
        if graph.effects_weight < _LEAST_EFFECTS_WEIGHT:
            continue
        collection = Collection("layout", file.source, "random")
        stand_in = replace(
            graph,
            file=replace(file, collection=collection.name, search=collection.search),
            weight=graph.weight * graph.effects_weight,
            sample=draws,
            uniform=True,
        )
        stand_ins.append(stand_in)
    return stand_ins


def _sample_validation(
    graphs: Sequence[PreparedGraph], settings: ValidationSettings
) -> list[PreparedGraph]:
    """Choose evenly spaced graphs of each collection, with few enough configs to score often."""
    if not settings.times:
        return []
    usable = [graph for graph in graphs if graph.learnable and graph.has_plausible_runtimes]
    usable.sort(key=lambda graph: graph.sort_key)
    chosen = []
    for name in sorted({graph.file.collection for graph in usable}):
        of_collection = [graph for graph in usable if graph.file.collection == name]
        wanted = settings.graphs
        if COLLECTIONS[name].kind == "tile":
            wanted *= _KERNELS_PER_GRAPH
        stride = math.ceil(len(of_collection) / wanted)
        chosen += [replace(graph, sample=settings.configs) for graph in of_collection[::stride]]
    return chosen
