"""Splitting graphs into folds, so that no model is on both sides."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.stages.featurize import Item


def units_of(items: Sequence[Item], folds: int) -> tuple[list[str], str]:
    """What must stay together, per item, and what that is called. `items` are of one kind."""
    models = [item.file.model for item in items]
    if items[0].file.kind == "layout":
        return models, "graph"
    sizes = Counter(models)
    if len(sizes) >= folds and 2 * max(sizes.values()) <= len(items):
        return models, "model"
    return [item.file.id for item in items], "kernel"  # too few models, or one dominates


def assign_folds(units: Sequence[str], folds: int) -> list[int]:
    """Each item's fold, from 0 without gaps. It is always the same, so seeds can be paired."""
    sizes = Counter(units)
    names = sorted(sizes)
    shuffled = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    filled, fold_of = [0] * folds, {}
    for name in sorted(shuffled, key=sizes.__getitem__, reverse=True):
        fold_of[name] = filled.index(min(filled))
        filled[fold_of[name]] += sizes[name]
    return [fold_of[unit] for unit in units]
