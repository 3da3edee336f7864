"""Splitting graphs into folds, so that relatives are on the side that the question needs.

Relatives are sizes of one *architecture*. For layout they are found from the graphs themselves; a
kernel's is its model. All files of one layout graph, its *family*, always stay together.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.graph.signatures import jaccard, relatives
from pipeline.support.arrays import Ints

FEWEST_TO_FOLD = 3
_LEAST_LIKENESS = 0.02  # so that unlike graphs fill the folds evenly


def architectures_of(graphs: Sequence[PreparedGraph]) -> list[str]:
    """Per graph, the first family of its architecture. `graphs` are of one kind."""
    if graphs[0].file.kind == "tile":
        return [graph.file.family for graph in graphs]
    one = dict(sorted({graph.file.family: graph for graph in graphs}.items()))
    numbers = relatives([graph.read_moments().signatures for graph in one.values()]).tolist()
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
    return [graph.content for graph in graphs], "kernel"  # too few models, or one dominates


def units_like(
    graphs: Sequence[PreparedGraph], architectures: Sequence[str], targets: Sequence[PreparedGraph]
) -> list[str]:
    """What stays together, per layout graph, in folds that are as familiar as `targets` are.

    The sizes of an architecture go to different folds, so each is familiar when it is held out.
    But in each source, the smallest architectures stay whole until as large a share of the graphs
    is new as of the targets. Only the targets' structure is read, and none of their labels.
    """
    seen = np.concatenate([graph.read_moments().signatures for graph in graphs])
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
    known = np.isin(graph.read_moments().signatures, seen)
    return bool(2 * known.sum() <= len(known))


def spread_over_folds(
    graphs: Sequence[PreparedGraph],
    units: Sequence[str],
    architectures: Sequence[str],
    folds: int,
    enough: int | None,
) -> list[int | None]:
    """Each layout graph's fold. Like sizes go to different folds, as a target has such a relative.

    Only as many folds are used as hold `enough` familiar units, and at least two. The graphs of the
    others get None. New architectures are scarce, so each of those is in a fold that is used.
    """
    graph_of, sizes = dict(zip(units, graphs, strict=True)), Counter(units)
    architecture = dict(zip(units, architectures, strict=True))
    members = Counter(architecture.values())
    new = [unit for unit, _ in sizes.most_common() if members[architecture[unit]] == 1]
    familiar = [unit for unit in sizes if unit not in new]
    used = int(np.clip(np.ceil(folds * (enough or np.inf) / max(len(familiar), 1)), 2, folds))
    filled, fold_of = np.zeros(folds), {}
    for unit in new:
        fold_of[unit] = int(filled[:used].argmin())
        filled[fold_of[unit]] += sizes[unit]
    likeness = (
        jaccard([graph_of[unit].read_moments().shapes for unit in familiar]) + _LEAST_LIKENESS
    )
    crowding = np.zeros((len(familiar), folds))  # each unit's likeness to those in each fold
    for i, unit in enumerate(familiar):
        fold_of[unit] = int(np.lexsort([filled, crowding[i]])[0])
        crowding[:, fold_of[unit]] += likeness[i]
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
