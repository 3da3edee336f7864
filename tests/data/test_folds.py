from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pipeline.data.folds import spread_over_folds, units_like
from pipeline.data.tree import GraphFile
from pipeline.graph.collections import COLLECTIONS


def graph(name, split="train"):
    """The name's letter is the architecture. Graphs with the same first digit have like shapes."""
    file = GraphFile.at(Path(f"{name}.npz"), COLLECTIONS["layout:xla:random"], split)
    moments = SimpleNamespace(signatures=np.array([ord(name[0])]), shapes=np.array([int(name[1])]))
    return SimpleNamespace(file=file, moments=lambda: moments)


NAMES = "a10 a11 a12 a20 a21 a22 a30 a31 a32 b10 b11 c10".split()
GRAPHS, ARCHITECTURES = list(map(graph, NAMES)), [name[0] for name in NAMES]


def whole_architectures(*targets):
    units = units_like(GRAPHS, ARCHITECTURES, [graph(name, "test") for name in targets])
    return {unit for unit in units if len(unit) == 1}


def test_as_large_a_share_is_held_out_whole_as_is_new_among_the_targets():
    assert whole_architectures("a40", "b40") == set()
    assert whole_architectures("a40", "a41", "b40", "z10") == {"b", "c"}


def test_like_sizes_go_to_different_folds():
    folds = spread_over_folds(GRAPHS, NAMES, ARCHITECTURES, 3, None)
    assert [sorted(folds[i : i + 3]) for i in (0, 3, 6)] == [[0, 1, 2]] * 3


def test_no_more_folds_are_used_than_hold_enough_graphs_and_every_new_one():
    folds = spread_over_folds(GRAPHS, NAMES, ARCHITECTURES, 3, 4)
    assert set(folds) == {0, 1, None} and folds[NAMES.index("c10")] is not None
