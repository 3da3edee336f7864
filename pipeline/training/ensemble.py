"""Which networks a trial trains, and on what."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.data.folds import architectures_of, assign_folds, units_of, units_of_both_cases
from pipeline.data.prepared import PreparedGraph
from pipeline.graph.collections import COLLECTIONS, Collection
from pipeline.models.registry import resolved
from pipeline.training.member import Member, Trial
from pipeline.training.settings import TrainSettings

_FEWEST_TO_FOLD = 3
_WORTH_DRAWING_FROM = 0.05  # the least weight of a graph's effects
_KERNELS_PER_GRAPH = 16  # in validation


def plan_trial(
    measured: Sequence[PreparedGraph],
    targets: Sequence[PreparedGraph],
    watched: Sequence[PreparedGraph],
    model: dict[str, Any],
    options: TrainSettings,
    seed: int,
    *,
    folded: bool,
) -> Trial:
    """`train.seeds` members train on all of `measured`, and follow their score on `watched`.

    With `folded`, `train.fold_seeds` more hold each fold out, and follow their score on that.
    In layout they mainly serve to fit the shrinkage and the rerankers. They train for
    `train.fold_epochs` of the epochs, and together have that share of one member's vote.
    """
    kind = measured[0].file.kind
    names = architectures_of(measured)
    units = units_of_both_cases(measured, names)
    if kind == "tile":
        units, _ = units_of(measured, options.folds)
    folded = folded and len(set(units)) >= _FEWEST_TO_FOLD
    folds = assign_folds(units, options.folds) if folded else []
    sources, drawn = _uniform_stand_ins(measured, options.uniform_draws)
    training, folds = [*measured, *drawn], folds and [*folds, *(folds[i] for i in sources)]
    names += [names[i] for i in sources]
    architecture = dict(zip((graph.file.family for graph in training), names, strict=True))
    slots: list[tuple[str, int, int | None]] = [
        *((f"seed {i}", i, None) for i in range(options.seeds)),
        *(
            (f"fold {fold}" + f", seed {i}" * (i > 0), i, fold)
            for fold in sorted(set(folds))
            for i in range(options.fold_seeds)
        ),
    ]

    def member(collection: str | None, name: str, replica: int, fold: int | None) -> Member:
        def own(graphs: Sequence[PreparedGraph]) -> Sequence[PreparedGraph]:
            return [graph for graph in graphs if graph.file.collection == collection] or graphs

        chosen = own([g for i, g in enumerate(training) if fold is None or folds[i] != fold])
        held = [g for g, its in zip(measured, folds, strict=False) if its == fold]
        stream = [seed, replica, 0 if fold is None else fold + 1]
        recipe = options.for_collection(COLLECTIONS.get(collection or ""))
        lesser = fold is not None and kind == "layout"
        return Member(
            name=f"{collection or kind} {name}",
            model=resolved(model, kind, len(measured)),
            graphs=chosen,
            visits=_visits(chosen, architecture) if options.balance else [1.0] * len(chosen),
            watched=_some_of_each(own(held or watched), options),
            seed=int(np.random.SeedSequence(stream).generate_state(1)[0]),
            steps=recipe.steps_for(kind, len(chosen), options.fold_epochs if lesser else 1),
            fold=fold,
            vote=options.fold_epochs / len(set(folds)) if lesser else 1,
            collection=collection,
        )

    trial = partial(Trial, kind, seed, training, folds, names, targets)
    joint = [member(None, *slot) for slot in slots]
    if options.per_collection == "joint" or kind == "tile":
        return trial(joint, {})
    collections = sorted({graph.file.collection for graph in training})
    own = {name: [member(name, *slot) for slot in slots] for name in collections}
    if options.per_collection == "separate":
        return trial([each for members in own.values() for each in members], own)
    tuned = {
        name: [
            replace(each, base=base, steps=math.ceil(each.steps * options.finetune))
            for each, base in zip(members, joint, strict=True)
        ]
        for name, members in own.items()
    }
    return trial(joint, tuned)


def _uniform_stand_ins(
    graphs: Sequence[PreparedGraph], draws: int
) -> tuple[list[int], list[PreparedGraph]]:
    """For the graphs that have no random file: their places, and uniform draws in its stead."""
    have = {
        (graph.file.source, graph.file.family) for graph in graphs if graph.file.search == "random"
    }
    places, drawn = [], []
    for place, graph in enumerate(graphs):
        file = graph.file
        if (
            draws
            and graph.effects_weight >= _WORTH_DRAWING_FROM
            and (file.source, file.family) not in have
        ):
            random = Collection("layout", file.source, "random")
            file = replace(file, collection=random.name, search=random.search)
            weight = graph.weight * graph.effects_weight
            places.append(place)
            drawn.append(replace(graph, file=file, weight=weight, sample=draws, uniform=True))
    return places, drawn


def _visits(graphs: Sequence[PreparedGraph], architecture: Mapping[str, str]) -> list[float]:
    """How often training comes to each. The n sizes of one architecture count as sqrt(n) graphs."""
    if graphs[0].file.kind == "tile":
        return [graph.weight for graph in graphs]
    cases = [(architecture[graph.file.family], graph.file.search) for graph in graphs]
    sizes = Counter(cases)
    return [graph.weight / sizes[case] ** 0.5 for graph, case in zip(graphs, cases, strict=True)]


def _some_of_each(graphs: Sequence[PreparedGraph], options: TrainSettings) -> list[PreparedGraph]:
    """Evenly spaced graphs of each collection, with few enough configs to score them often."""
    wanted, chosen = options.validation, []
    learnable = [graph for graph in graphs if graph.learnable and graph.may_choose and wanted.times]
    for name in sorted({graph.file.collection for graph in learnable}):
        alike = [graph for graph in learnable if graph.file.collection == name]
        most = wanted.graphs * (_KERNELS_PER_GRAPH if alike[0].file.kind == "tile" else 1)
        chosen += [
            replace(g, sample=wanted.configs) for g in alike[:: math.ceil(len(alike) / most)]
        ]
    return chosen
