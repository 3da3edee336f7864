from collections import Counter
from pathlib import Path

import pytest

from pipeline.data.folds import assign_folds, group_by_architecture, split_into_folds
from pipeline.data.prepared import PreparedGraph, name_families_by_content
from pipeline.data.tree import GraphFile
from pipeline.graph.collections import COLLECTIONS


def graph(stem, collection="tile:xla", copy_of=None):
    """A copy numbers the nodes in another way."""
    file = GraphFile.at(Path(f"{stem}.npz"), COLLECTIONS[collection], "train")
    hashes = dict.fromkeys(["fingerprint", "content"], stem)
    hashes |= dict.fromkeys(["structure", "measured_structure"], copy_of or stem)
    return PreparedGraph(file, None, 0, None, labelled=True, learnable=True, **hashes)


def test_a_group_stays_together_and_the_folds_are_even():
    groups = list("aaaabbccdefg")
    folds = assign_folds(groups, 3)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert Counter(folds) == {0: 4, 1: 4, 2: 4}
    assert assign_folds(groups[::-1], 3) == folds[::-1]


def test_both_files_of_a_layout_graph_are_in_one_fold():
    graphs = [
        graph(stem, f"layout:xla:{search}") for search in ("default", "random") for stem in "abc"
    ]
    folds = split_into_folds(graphs, 5)
    assert sorted([g.file.path.stem for g in fold] for fold in folds) == [[s, s] for s in "abc"]
    assert split_into_folds([g for g in graphs if g.file.path.stem != "c"], 2) == []


def test_kernels_fold_by_model_where_there_are_enough():
    kernels = [graph(f"{model}_-{i:x}") for model in ("a.1", "b_2", "c") for i in range(3)]
    assert group_by_architecture(kernels, 3) == (["a.1"] * 3 + ["b_2"] * 3 + ["c"] * 3, "model")
    assert group_by_architecture(kernels, 5)[1] == "kernel"


@pytest.mark.parametrize("collection", ["tile:xla", "layout:xla:default"])
@pytest.mark.parametrize("count", [4, 9])
def test_a_copy_shares_the_fold_of_its_original(collection, count):
    graphs = [graph(stem, collection) for stem in "abc"] + [graph("d", collection, copy_of="a")]
    folds = split_into_folds(name_families_by_content(graphs), count)
    assert sorted("".join(g.file.path.stem for g in fold) for fold in folds) == ["ad", "b", "c"]
