import json
from pathlib import Path

import numpy as np
import pytest

from pipeline.data.folds import units_of
from pipeline.data.graph_file import GraphFile
from pipeline.data.prepared import PreparedGraph
from pipeline.graph.collections import COLLECTIONS
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import fail, quick, succeed


def kernel(stem):
    file = GraphFile.at(Path(f"{stem}.npz"), COLLECTIONS["tile:xla"], "train")
    return PreparedGraph(file, None, 0, labelled=True, learnable=True)


def test_kernels_fold_by_model_where_there_are_enough():
    kernels = [kernel(f"{model}_-{i:x}") for model in ("a.1", "b_2", "c") for i in range(3)]
    assert units_of(kernels, 3) == (["a.1"] * 3 + ["b_2"] * 3 + ["c"] * 3, "model")
    assert units_of(kernels, 5)[1] == "kernel"


def test_cv_scores_every_graph_for_every_seed(data, cache, tmp_path):
    said = succeed(
        "cv", *quick(data, tmp_path, cache), "cv.seeds=2", "train.steps=5", "cv.folds=7"
    ).err
    result = json.loads((tmp_path / "cv.json").read_text())
    assert result["folds"] == {
        "layout": "4 folds, leave one graph out",
        "tile": "7 folds, by kernel",
    }
    assert "kernels are pooled" in said and len(result["graphs"]) == 5 + 12
    by_seed = [run["mean"] for run in result["seeds"].values()]
    assert (result["mean"], result["std"]) == pytest.approx(
        (np.mean(by_seed), np.std(by_seed, ddof=1))
    )
    assert result["scorers"]["reranker"]["score"] is not None
    assert result["tile"]["top_5"]["random_order"] < result["tile"]["top_1"]["random_order"]


def test_a_held_out_graphs_labels_do_not_reach_its_scores(data, cache, tmp_path):
    root, taus = copy_of(data, tmp_path), []
    arrays = layout_arrays(1)
    for runtime in (arrays["config_runtime"], 10**12 - arrays["config_runtime"]):
        save(root / "npz/layout/xla/default/train/graph1.npz", arrays | {"config_runtime": runtime})
        overrides = ["collections=[layout:xla:default]", "cv.seeds=1", "train.steps=8"]
        succeed("cv", *quick(root, tmp_path, cache), *overrides)
        taus.append(
            json.loads((tmp_path / "cv.json").read_text())["graphs"]["layout:xla:default:graph1"]
        )
    assert taus[0] == pytest.approx(-taus[1]) and taus[0] != 0


def test_one_graph_cannot_be_cross_validated(data, cache, tmp_path):
    assert "at least two" in fail(
        "cv", *quick(data, tmp_path, cache), "collections=[layout:xla:random]"
    )
