"""Which networks a run trains, and which of them score which collection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.graph.graph import Kind
from pipeline.rerank.options import MIN_GRAPHS
from pipeline.stages.config import RunConfig
from pipeline.stages.featurize import Item
from pipeline.stages.folds import assign_folds, units_of
from pipeline.stages.train import Member


@dataclass(frozen=True)
class Ensemble:
    """The members for one kind: `train.seeds` on all its graphs, and one per fold if it reranks."""

    kind: Kind
    seed: int
    items: Sequence[Item]
    folds: Sequence[int]  # per item; empty if there is no reranker
    joint: Sequence[Member]  # for any collection without members of its own
    own: dict[str, list[Member]]  # by collection

    def serving(self, collection: str) -> Sequence[Member]:
        return self.own.get(collection) or self.joint

    @property
    def members(self) -> list[Member]:
        """Bases come before the members that fine-tune them."""
        listed = [*self.joint, *(member for members in self.own.values() for member in members)]
        return list({member.task.key: member for member in listed}.values())


def plan_ensemble(config: RunConfig, items: Sequence[Item], seed: int) -> Ensemble:
    """`items` are the training graphs of one kind."""
    train, kind = config.train, items[0].file.kind
    units, _ = units_of(items, train.folds)
    reranks = config.rerank.enabled and len(set(units)) >= MIN_GRAPHS
    folds = assign_folds(units, train.folds) if reranks else []
    slots: list[tuple[str, int, int | None]] = [(f"seed {i}", i, None) for i in range(train.seeds)]
    slots += [(f"fold {fold}", 0, fold) for fold in sorted(set(folds))]

    def member(collection: str | None, name: str, replica: int, fold: int | None) -> Member:
        allowed = [item for i, item in enumerate(items) if fold is None or folds[i] != fold]
        chosen = [item for item in allowed if item.file.collection == collection] or allowed
        stream = [seed, replica, 0 if fold is None else fold + 1]
        return Member(
            config=config,
            name=f"{collection or kind} {name}",
            items=chosen,
            seed=int(np.random.SeedSequence(stream).generate_state(1)[0]),
            steps=train.for_collection(collection).steps_for(kind, len(chosen)),
            fold=fold,
            collection=collection,
        )

    collections = sorted({item.file.collection for item in items}) if kind == "layout" else []
    if train.per_collection == "joint" or not collections:
        return Ensemble(kind, seed, items, folds, [member(None, *slot) for slot in slots], {})
    own = {name: [member(name, *slot) for slot in slots] for name in collections}
    if train.per_collection == "separate":
        return Ensemble(kind, seed, items, folds, [m for ms in own.values() for m in ms], own)
    joint = [member(None, *slot) for slot in slots]
    tuned = {
        name: [
            replace(each, base=base, steps=math.ceil(each.steps * train.finetune))
            for each, base in zip(members, joint, strict=True)
        ]
        for name, members in own.items()
    }
    return Ensemble(kind, seed, items, folds, joint, tuned)
