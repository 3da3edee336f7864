"""Splitting graphs into folds, so that relatives are on the side that the question needs.

Relatives are sizes of one *architecture*. For layout they are found from the graphs themselves; a
kernel's is its model. A graph's default and random files, its *family*, always stay together.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.graph.signatures import relatives


def architectures_of(graphs: Sequence[PreparedGraph]) -> list[str]:
    """Per graph, the first family of its architecture. `graphs` are of one kind."""
    if graphs[0].file.kind == "tile":
        return [graph.file.family for graph in graphs]
    one = dict(sorted({graph.file.family: graph for graph in graphs}.items()))
    numbers = relatives([graph.moments().signatures for graph in one.values()]).tolist()
    families = list(one)
    name = {family: families[numbers.index(n)] for family, n in zip(families, numbers, strict=True)}
    return [name[graph.file.family] for graph in graphs]


def fold_units(graphs: Sequence[PreparedGraph], folds: int) -> tuple[list[str], str]:
    """What stays together, per graph, in folds that hold out new architectures; and its name."""
    names = architectures_of(graphs)
    sizes = Counter(names)
    if graphs[0].file.kind == "layout":
        if len(sizes) == 1:
            return [graph.file.family for graph in graphs], "graph"
        return names, "architecture"
    if len(sizes) >= folds and 2 * max(sizes.values()) <= len(graphs):
        return names, "model"
    return [graph.file.id for graph in graphs], "kernel"  # too few models, or one dominates


def architectures_and_sizes(
    graphs: Sequence[PreparedGraph], architectures: Sequence[str]
) -> list[str]:
    """What stays together, per graph, in folds that hold out both new architectures and new sizes.

    The architectures are taken from the largest down. Every second one stays whole, and the sizes
    of the others are spread over the folds.
    """
    families = [graph.file.family for graph in graphs]
    sizes = Counter(name for name, _ in sorted(set(zip(architectures, families, strict=True))))
    whole = [name for name, _ in sizes.most_common()][1::2]
    return [
        name if name in whole else family
        for name, family in zip(architectures, families, strict=True)
    ]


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
