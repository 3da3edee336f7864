import json
import shutil

import numpy as np
import pytest

import pipeline
from pipeline.cli.hydra_commands import compose
from pipeline.data.labels import mark_first_half
from pipeline.demo import programs
from pipeline.formats.npz import graph_from_arrays
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import fail, quick, succeed
from tests.networks import configured, example_of


def test_cv_scores_every_graph_for_every_seed(data, cache, tmp_path):
    said = succeed(
        "cv",
        *quick(data, tmp_path, cache),
        "cv.seeds=2",
        "train.steps=1",
        "cv.folds=7",
        "rerank=none",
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
    assert result["tile"]["top_5"]["random_order"] < result["tile"]["top_1"]["random_order"]


def test_relatives_are_found_from_the_graphs_and_not_their_names(tmp_path, cache):
    for seed, family in enumerate([programs.transformer] * 3 + [programs.cnn]):
        arrays = layout_arrays(seed, family=family, sites=22 + 11 * seed)
        save(tmp_path / f"data/layout/xla/random/train/{'abcd'[seed]}.npz", arrays)
    overrides = [*quick(tmp_path / "data", tmp_path / "out", cache), "cv.seeds=1", "train.steps=1"]
    new, sizes = (
        pipeline.cv([*overrides, "rerank=none", f"cv.protocol={protocol}", "cv.folds=5"])
        for protocol in ("unseen", "sizes")
    )
    assert new["folds"] == {"layout": "2 folds, leave one architecture out"}
    assert sizes["folds"] == {"layout": "3 folds, leave one size out"}
    assert [graph["familiarity"] < 0.1 for graph in new["layout"].values()] == [True] * 4
    assert [graph["familiarity"] > 0.8 for graph in sizes["layout"].values()] == [True] * 3


def test_by_default_cv_and_tune_have_the_folds_of_a_run(tmp_path, cache):
    for seed, family in enumerate([programs.transformer] * 3 + [programs.cnn]):
        arrays = layout_arrays(seed, family=family, sites=22 + 11 * seed)
        save(tmp_path / f"data/layout/xla/random/train/{'abcd'[seed]}.npz", arrays)
    overrides = [*quick(tmp_path / "data", tmp_path / "out", cache), "train.steps=1"]

    def read_folds(metrics):
        scores = pipeline.read_run(metrics["out"])["predictions"]
        return scores.groupby("id", observed=True)["fold"].first().to_dict()

    of_run = read_folds(pipeline.run([*overrides, "ablation=reference"]))
    assert read_folds(pipeline.cv([*overrides, "rerank=none", "cv.seeds=1"])) == of_run
    in_tune, in_cv = (compose(command, ["train.folds=4"]).cv for command in ("tune", "cv"))
    assert (in_tune.protocol, in_tune.folds) == (in_cv.protocol, 4)


def test_a_held_out_graphs_labels_do_not_reach_its_scores(data, cache, tmp_path):
    root, taus = copy_of(data, tmp_path), []
    arrays = layout_arrays(1)
    for runtime in (arrays["config_runtime"], 10**12 - arrays["config_runtime"]):
        save(root / "npz/layout/xla/default/train/graph1.npz", arrays | {"config_runtime": runtime})
        overrides = [
            "collections=[layout:xla:default]",
            "cv.seeds=1",
            "cv.folds=4",
            "train.steps=8",
        ]
        succeed("cv", *quick(root, tmp_path, cache), *overrides)
        taus.append(
            json.loads((tmp_path / "cv.json").read_text())["graphs"]["layout:xla:default:graph1"]
        )
    assert taus[0] == pytest.approx(-taus[1]) and taus[0] != 0
    assert pipeline.read_run(tmp_path)["scores"]["reranker"].notna().all()


def test_one_graph_cannot_be_cross_validated(data, cache, tmp_path):
    assert "at least two" in fail(
        "cv", *quick(data, tmp_path, cache), "collections=[layout:xla:random]"
    )


def test_uniform_draws_are_marked_as_fitted_wherever_they_are_shown(data, cache, tmp_path):
    overrides = ["cv.protocol=uniform", "cv.seeds=1", "train.steps=5", "rerank=none"]
    said = succeed("cv", *quick(data, tmp_path / "0", cache), *overrides)
    result = json.loads((tmp_path / "0/cv.json").read_text())
    assert "FITTED labels" in said.out and "tile is left out" in said.err
    assert result["labels"] == "fitted" and len(result["graphs"]) == 5
    summary = succeed("summarize", tmp_path).out
    assert (
        "fitted labels" in summary and f"{result['baselines']['padding']['score']:.3f}" in summary
    )


def test_the_labels_of_unseen_configs_do_not_reach_their_scores(tmp_path, cache):
    """Nor the additive fit's, which also labels the uniform draws."""
    arrays, results = layout_arrays(1, configs=600, family=programs.cnn), []
    graph = graph_from_arrays(arrays)
    seen = mark_first_half(example_of(graph, configured()))[graph.configs.merge_duplicates()[1]]
    runtime = arrays["config_runtime"]
    for labels in (runtime, np.where(seen, runtime, runtime.max() + runtime.min() - runtime)):
        save(tmp_path / "data/layout/xla/default/train/a.npz", arrays | {"config_runtime": labels})
        overrides = ["cv.protocol=seen", "cv.seeds=1", "train.uniform_draws=0"]
        succeed("cv", *quick(tmp_path / "data", tmp_path / "out", cache), *overrides)
        results.append(json.loads((tmp_path / "out/cv.json").read_text())["layout"].popitem()[1])
    for name in ("network", "ceiling"):
        assert results[0][name] == pytest.approx(-results[1][name]) and results[0][name] > 0.2


def test_a_renamed_copy_is_no_new_size(data, cache, tmp_path):
    root = copy_of(data, tmp_path)
    shutil.copy(
        root / "npz/layout/xla/default/train/graph1.npz",
        root / "npz/layout/xla/default/train/twin.npz",
    )
    sizes = "cv.protocol=sizes", "cv.seeds=1", "collections=[layout:xla:default]", "rerank=none"
    succeed("cv", *quick(root, tmp_path / "out", cache), *sizes, "train.steps=1")
    folds = pipeline.read_run(tmp_path / "out")["predictions"].groupby("id", observed=True)["fold"]
    assert folds.first()["layout:xla:default:twin"] == folds.first()["layout:xla:default:graph1"]
