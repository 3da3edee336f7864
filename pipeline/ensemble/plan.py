"""The plan of a trial: which networks it trains, for each model, fold and seed, and on what.

A *trial* trains on some graphs of one kind, and scores others. `run` has one trial for layout and
one for tile. `cv` has one for each of its own folds and seeds.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline.data.folds import (
    FEWEST_TO_FOLD,
    architectures_of,
    assign_folds,
    fold_units,
    spread_over_folds,
    units_like,
)
from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.score_table import FIRST, RULES
from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import COLLECTIONS, Collection
from pipeline.graph.graph import Kind
from pipeline.graph.prune import PruneSettings
from pipeline.models.registry import resolved
from pipeline.support.settings import settings
from pipeline.training.member import Member
from pipeline.training.settings import TrainSettings

_WORTH_DRAWING_FROM = 0.05  # the least weight of a graph's effects
_KERNELS_PER_GRAPH = 16  # in validation

Prepared = Mapping[Path, PreparedGraph]  # the files, pruned and featurized for one model
Folds = Sequence[int | None]  # per training graph; None if it is never held out


@settings
class ModelConfig:
    """The sections of the config that each model of an ensemble has for itself."""

    model: dict[str, Any]
    prune: PruneSettings
    featurize: FeatureSettings
    train: TrainSettings
    plugins: list[str]
    overrides: list[str]  # that a further model was given


@dataclass(frozen=True)
class Split:
    """The graphs of one trial, as the first model reads them."""

    training: Sequence[PreparedGraph]
    targets: Sequence[PreparedGraph]
    watched: Sequence[PreparedGraph]  # scored now and then during training
    seed: int
    fold: int | None = None  # which of `cv`'s folds the targets are
    note: str = ""  # ends the names of its networks


@dataclass(frozen=True)
class PlannedModel:
    config: ModelConfig
    prepared: Prepared
    joint: Sequence[Member]  # for any collection without members of its own
    own: Mapping[str, Sequence[Member]]  # by collection

    @property
    def members(self) -> list[Member]:
        """Bases come before the members that fine-tune them."""
        return list(dict.fromkeys([*self.joint, *(m for own in self.own.values() for m in own)]))

    def serving(self, collection: str | None, fold: int | None = None) -> list[Member]:
        """The members that score a graph: those that left its fold out, or else all that vote."""
        members = self.own.get(collection or "") or self.joint
        return [m for m in members if (m.vote if fold is None else m.fold == fold)]

    def reads(self, graph: PreparedGraph) -> PreparedGraph:
        """The same rows of the same file, with this model's pruning and features."""
        own = self.prepared[graph.file.path]
        its = {name: getattr(own, name) for name in ("entry", "index", "features", "searched")}
        return replace(graph, **its)

    def with_members(self, change: Callable[[Member], Member]) -> Self:
        @cache
        def changed(member: Member) -> Member:
            return replace(change(member), base=member.base and changed(member.base))

        own = {name: list(map(changed, members)) for name, members in self.own.items()}
        return replace(self, joint=list(map(changed, self.joint)), own=own)


@dataclass(frozen=True)
class Trial:
    split: Split
    architectures: Mapping[str, str]  # of the training graphs, by family
    # What is scored out of fold, with its fold: the training graphs, then any uniform draws.
    held_out: Sequence[tuple[PreparedGraph, int]]
    models: Mapping[str, PlannedModel]
    rules: PlannedModel  # it has no members, and says how the rules read the graphs

    @property
    def kind(self) -> Kind:
        return self.split.training[0].file.kind

    @property
    def members(self) -> list[Member]:
        return [member for model in self.models.values() for member in model.members]


def plan_trial(
    split: Split,
    configs: Mapping[str, ModelConfig],
    prepared: Mapping[str, Prepared],
    *,
    with_folds: bool,
) -> Trial:
    """All models get the same folds. Without any, no weight can be fitted: the first is alone."""
    graphs, options = split.training, configs[FIRST].train
    names = architectures_of(graphs)
    folds = _folds(split, names, options) if with_folds else []
    architectures = dict(zip((graph.file.family for graph in graphs), names, strict=True))
    drawn = _with_uniform_draws(graphs, folds, options.uniform_draws) if folds else []
    held_out = [(graph, fold) for graph, fold in drawn if fold is not None]
    rules = PlannedModel(configs[FIRST], prepared.get(RULES, prepared[FIRST]), [], {})
    trial = Trial(split, architectures, held_out, {}, rules)
    models = {
        name: _plan_model(name, PlannedModel(config, prepared[name], [], {}), trial, folds)
        for name, config in configs.items()
        if folds or name == FIRST
    }
    return replace(trial, models=models)


def _folds(split: Split, architectures: Sequence[str], options: TrainSettings) -> Folds:
    """There are none if the graphs are too few."""
    graphs, count = split.training, options.folds
    if graphs[0].file.kind == "tile":
        units, _ = fold_units(graphs, count)
        folds: Folds = assign_folds(units, count)
    else:
        units = units_like(graphs, architectures, split.targets)
        folds = spread_over_folds(graphs, units, architectures, count, options.enough_held_out)
    return folds if len(set(units)) >= FEWEST_TO_FOLD else []


def _plan_model(name: str, model: PlannedModel, trial: Trial, folds: Folds) -> PlannedModel:
    """`train.seeds` members train on all graphs, and `train.fold_seeds` leave each fold out.

    In layout the fold members mainly serve to fit what comes after them. They train for
    `train.fold_epochs` of the epochs, and all folds together would have that share of one vote.
    """
    kind, options, seed = trial.kind, model.config.train, trial.split.seed
    measured = list(map(model.reads, trial.split.training))
    watched = list(map(model.reads, trial.split.watched))
    training = _with_uniform_draws(measured, folds, options.uniform_draws)
    used = sorted({fold for fold in folds if fold is not None})
    slots: list[tuple[str, int, int | None]] = [
        *((f"seed {seed}" + f", network {i}" * (i > 0), i, None) for i in range(options.seeds)),
        *(
            (f"fold {fold}" + f" of seed {seed}" * (seed > 0) + f", network {i}" * (i > 0), i, fold)
            for fold in used
            for i in range(options.fold_seeds)
        ),
    ]

    def member(collection: str | None, label: str, replica: int, fold: int | None) -> Member:
        def own(graphs: Sequence[PreparedGraph]) -> Sequence[PreparedGraph]:
            return [graph for graph in graphs if graph.file.collection == collection] or graphs

        chosen = own([graph for graph, its in training if fold is None or its != fold])
        held = [graph for graph, its in zip(measured, folds, strict=False) if its == fold]
        held = [] if fold is None else held
        stream = [seed, replica, 0 if fold is None else fold + 1]
        schedule = options.for_collection(COLLECTIONS.get(collection or ""))
        is_lesser = fold is not None and kind == "layout"
        vote = options.fold_epochs / options.folds if is_lesser else 1
        return Member(
            name=f"{name}: " * (name != FIRST) + f"{collection or kind} {label}{trial.split.note}",
            model=resolved(model.config.model, kind, len(measured)),
            options=schedule,
            graphs=chosen,
            visits=_visits(chosen, trial.architectures) if options.balance else [1.0] * len(chosen),
            watched=_some_of_each(own(held or watched), options),
            seed=int(np.random.SeedSequence(stream).generate_state(1)[0]),
            steps=schedule.steps_for(kind, len(chosen), options.fold_epochs if is_lesser else 1),
            fold=fold,
            vote=vote if fold is None or options.folds_vote else 0,
            collection=collection,
        )

    joint = [member(None, *slot) for slot in slots]
    if options.per_collection == "joint" or kind == "tile":
        return replace(model, joint=joint)
    collections = sorted({graph.file.collection for graph, _ in training})
    own = {each: [member(each, *slot) for slot in slots] for each in collections}
    if options.per_collection == "separate":
        return replace(model, joint=[m for members in own.values() for m in members], own=own)
    tuned = {
        collection: [
            replace(each, base=base, steps=math.ceil(each.steps * options.finetune))
            for each, base in zip(members, joint, strict=True)
        ]
        for collection, members in own.items()
    }
    return replace(model, joint=joint, own=tuned)


def _with_uniform_draws(
    graphs: Sequence[PreparedGraph], folds: Folds, draws: int
) -> list[tuple[PreparedGraph, int | None]]:
    """Each graph with its fold. Then, for each that has no random file, a stand-in for one."""
    have = {(g.file.source, g.file.family) for g in graphs if g.file.search == "random"}
    measured = list(zip_longest(graphs, folds))
    drawn = []
    for graph, fold in measured:
        file = graph.file
        is_additive = graph.effects_weight >= _WORTH_DRAWING_FROM
        if draws and is_additive and (file.source, file.family) not in have:
            random = Collection("layout", file.source, "random")
            file = replace(file, collection=random.name, search=random.search)
            weight = graph.weight * graph.effects_weight
            stand_in = replace(graph, file=file, weight=weight, sample=draws, uniform=True)
            drawn.append((stand_in, fold))
    return measured + drawn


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
    learnable = [g for g in graphs if g.learnable and g.has_plausible_runtimes and wanted.times]
    for name in sorted({graph.file.collection for graph in learnable}):
        alike = sorted((g for g in learnable if g.file.collection == name), key=lambda g: g.place)
        most = wanted.graphs * (_KERNELS_PER_GRAPH if alike[0].file.kind == "tile" else 1)
        chosen += [
            replace(g, sample=wanted.configs) for g in alike[:: math.ceil(len(alike) / most)]
        ]
    return chosen
