"""Splitting graphs into folds, so that no model family is on both sides."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph


def units_of(graphs: Sequence[PreparedGraph], folds: int) -> tuple[list[str], str]:
    """What must stay together, per graph, and what that is called. `graphs` are of one kind."""
    families = [graph.file.family for graph in graphs]
    if graphs[0].file.kind == "layout":
        return families, "graph"
    sizes = Counter(families)
    if len(sizes) >= folds and 2 * max(sizes.values()) <= len(graphs):
        return families, "model"
    return [graph.file.id for graph in graphs], "kernel"  # too few models, or one dominates


def assign_folds(units: Sequence[str], folds: int) -> list[int]:
    """Each graph's fold, from 0 without gaps. It is always the same, so seeds can be paired."""
    sizes = Counter(units)
    names = sorted(sizes)
    shuffled = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    filled, fold_of = [0] * folds, {}
    for name in sorted(shuffled, key=sizes.__getitem__, reverse=True):
        fold_of[name] = filled.index(min(filled))
        filled[fold_of[name]] += sizes[name]
    return [fold_of[unit] for unit in units]
