"""Splitting graphs into folds, so that relatives are on the side that the question needs.

Relatives are sizes of one *architecture*. For layout they are found from the graphs themselves; a
kernel's is its model. A graph's default and random files, its *family*, always stay together.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.graph.signatures import relatives
from pipeline.support.arrays import Ints

FEWEST_TO_FOLD = 3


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


def units_like(
    graphs: Sequence[PreparedGraph], architectures: Sequence[str], targets: Sequence[PreparedGraph]
) -> list[str]:
    """What stays together, per layout graph, in folds that are as familiar as `targets` are.

    The sizes of an architecture go to different folds, so each is familiar when it is held out.
    But in each source, the smallest architectures stay whole until as large a share of the graphs
    is new as of the targets. Only the targets' structure is read, and none of their labels.
    """
    seen = np.concatenate([graph.moments().signatures for graph in graphs])
    trained_on, units = {graph.file for graph in graphs}, [graph.file.family for graph in graphs]
    for source in sorted({graph.file.source for graph in graphs}):
        own = {t.file.family: t for t in targets if t.file.source == source}
        is_new = [_is_new(each, seen) for each in own.values() if each.file not in trained_on]
        names = zip(graphs, architectures, strict=True)
        sizes = Counter({g.file.family: a for g, a in names if g.file.source == source}.values())
        lacking = sizes.total() * sum(is_new) / max(len(is_new), 1)
        for name, size in sorted(sizes.items(), key=lambda item: item[::-1]):
            whole = [name if a == name else u for a, u in zip(architectures, units, strict=True)]
            if lacking > size / 2 and len(set(whole)) >= FEWEST_TO_FOLD:
                units, lacking = whole, lacking - size
    return units


def _is_new(graph: PreparedGraph, seen: Ints) -> bool:
    known = np.isin(graph.moments().signatures, seen)
    return bool(2 * known.sum() <= len(known))


def assign_enough_folds(
    units: Sequence[str], architectures: Sequence[str], folds: int, enough: int | None
) -> Sequence[int | None]:
    """As `assign_folds`, but it leaves out the folds beyond `enough` familiar units, and two.

    The graphs of those get None. New architectures are scarce, so each of them does get a fold.
    """
    of_unit = dict(zip(units, architectures, strict=True))
    sizes = Counter(of_unit.values())
    familiar = [unit for unit in units if sizes[of_unit[unit]] > 1]
    used = max(math.ceil(folds * (enough or len(units)) / max(len(set(familiar)), 1)), 2)
    if used >= folds:
        return assign_folds(units, folds)
    new = [unit for unit in units if sizes[of_unit[unit]] == 1]
    assigned = [*assign_folds(familiar, folds), *assign_folds(new, used)]
    fold_of = dict(zip([*familiar, *new], assigned, strict=True))
    return [fold_of[unit] if fold_of[unit] < used else None for unit in units]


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
