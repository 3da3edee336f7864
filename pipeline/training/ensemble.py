"""Which networks a trial trains: `train.seeds` on all its graphs, and one without each fold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.data.folds import assign_folds, units_of
from pipeline.data.prepared import PreparedGraph
from pipeline.graph.collections import COLLECTIONS
from pipeline.training.member import Member
from pipeline.training.options import TrainSettings
from pipeline.training.trial import Trial

_FEWEST_TO_FOLD = 3


def plan_trial(
    training: Sequence[PreparedGraph],
    targets: Sequence[PreparedGraph],
    options: TrainSettings,
    seed: int,
    *,
    folded: bool,
) -> Trial:
    """The graphs are of one kind. Without `folded`, no member holds a fold out."""
    kind = training[0].file.kind
    units, _ = units_of(training, options.folds)
    folds = (
        assign_folds(units, options.folds) if folded and len(set(units)) >= _FEWEST_TO_FOLD else []
    )
    slots: list[tuple[str, int, int | None]] = [
        *((f"seed {i}", i, None) for i in range(options.seeds)),
        *((f"fold {fold}", 0, fold) for fold in sorted(set(folds))),
    ]

    def member(collection: str | None, name: str, replica: int, fold: int | None) -> Member:
        allowed = [graph for i, graph in enumerate(training) if fold is None or folds[i] != fold]
        chosen = [graph for graph in allowed if graph.file.collection == collection] or allowed
        stream = [seed, replica, 0 if fold is None else fold + 1]
        recipe = options.for_collection(COLLECTIONS.get(collection or ""))
        return Member(
            name=f"{collection or kind} {name}",
            graphs=chosen,
            seed=int(np.random.SeedSequence(stream).generate_state(1)[0]),
            steps=recipe.steps_for(kind, len(chosen)),
            fold=fold,
            collection=collection,
        )

    trial = partial(Trial, kind, seed, training, folds, targets)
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
