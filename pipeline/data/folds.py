"""Grouped folds: the graphs of one group are always in the same fold.

A *family* is all files of one layout graph, or all kernels of one model. Families that differ only
in their sizes have one *architecture*, which for layout is found from the graphs themselves.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.graph.signatures import label_relatives

_FEWEST_GROUPS = 3


def split_into_folds(graphs: Sequence[PreparedGraph], count: int) -> list[list[PreparedGraph]]:
    """Split a run's training graphs of one kind. With too few of them, there are no folds."""
    groups, _ = group_for_run(graphs, count)
    if len(set(groups)) < _FEWEST_GROUPS:
        return []
    numbers = assign_folds(groups, count)
    folds: list[list[PreparedGraph]] = [[] for _ in set(numbers)]
    for graph, number in zip(graphs, numbers, strict=True):
        folds[number].append(graph)
    return folds


def assign_folds(groups: Sequence[str], count: int) -> list[int]:
    """Return each graph's fold, from 0 without gaps. It is always the same, so seeds can be paired.

    From the largest group down, each goes to the fold that has the fewest graphs so far.
    """
    sizes = Counter(groups)
    names = sorted(sizes)
    shuffled = [names[i] for i in np.random.default_rng(0).permutation(len(names))]
    graphs_in_fold = [0] * count
    fold_of = {}
    for name in sorted(shuffled, key=lambda name: -sizes[name]):
        fold_of[name] = graphs_in_fold.index(min(graphs_in_fold))
        graphs_in_fold[fold_of[name]] += sizes[name]
    return [fold_of[group] for group in groups]


def group_for_run(graphs: Sequence[PreparedGraph], folds: int) -> tuple[list[str], str]:
    """Return each graph's group in a run's folds, and what a group is.

    A layout graph's relatives may stay in training, as those of most test graphs do.
    """
    if graphs[0].file.kind == "layout":
        return [graph.file.family for graph in graphs], "graph"
    return group_by_architecture(graphs, folds)


def group_by_architecture(graphs: Sequence[PreparedGraph], folds: int) -> tuple[list[str], str]:
    """Return each graph's group, for folds that hold out whole architectures, and what a group is.

    Where there are too few architectures for that, each graph or kernel is a group of its own.
    """
    architectures = find_architectures(graphs)
    sizes = Counter(architectures)
    if graphs[0].file.kind == "layout":
        if len(sizes) == 1:
            return [graph.file.family for graph in graphs], "graph"
        return architectures, "architecture"
    one_dominates = 2 * max(sizes.values()) > len(graphs)
    if len(sizes) < folds or one_dominates:
        return _join_copies(graphs, [graph.content for graph in graphs]), "kernel"
    return _join_copies(graphs, architectures), "model"


def _join_copies(kernels: Sequence[PreparedGraph], groups: Sequence[str]) -> list[str]:
    """Put all copies of a kernel in one group, though they bear the names of several models."""
    group_of = dict(zip((kernel.identity for kernel in kernels), groups, strict=True))
    return [group_of[kernel.identity] for kernel in kernels]


def find_architectures(graphs: Sequence[PreparedGraph]) -> list[str]:
    """Name each graph's architecture after its first family. The graphs are of one kind."""
    if graphs[0].file.kind == "tile":
        return [graph.file.family for graph in graphs]
    graph_of_family = {graph.file.family: graph for graph in graphs}
    families = sorted(graph_of_family)
    signatures = [graph_of_family[family].read_moments().signatures for family in families]
    first_family: dict[int, str] = {}
    architecture = {}
    for family, component in zip(families, label_relatives(signatures).tolist(), strict=True):
        architecture[family] = first_family.setdefault(component, family)
    return [architecture[graph.file.family] for graph in graphs]
