import json
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pipeline
from pipeline.graph.metrics import graph_score, ranking_of
from tests.builders import copy_of, layout_arrays, save
from tests.conftest import fail, quick, succeed
from tests.runs import LAYOUT, rows


def test_the_table_gives_the_submission_and_the_metrics(run):
    table = pipeline.read_run(run.out)["predictions"]
    assert set(table["split"]) == {"train", "valid", "test"}
    assert not table.duplicated(["id", "config"]).any()
    scorers = ["network", "reranker", "counting", "padding", "untrained", "blend"]
    assert table[scorers].notna().all(axis=None)
    assert table["fold"].notna().equals(table["split"] == "train")
    by_id = dict(iter(table.groupby("id", observed=True)))
    for name, ranking in rows(run.out / "submission.csv").items():
        assert ranking_of(by_id[name]["blend"].to_numpy(), 0)[: len(ranking)].tolist() == ranking
    for name, graph in json.loads((run.out / "metrics.json").read_text())["graphs"].items():
        scores, runtime = by_id[name][["reranker", "runtime"]].to_numpy().T
        kind = name.partition(":")[0]
        assert graph_score(kind, ranking_of(scores, 0), runtime) == graph["reranker"]["score"]
    assert "predictions" not in pipeline.read_run(run.out, predictions=False)


def test_train_rows_are_out_of_fold_and_name_the_files_rows(data, cache, tmp_path):
    root, arrays, found = copy_of(data, tmp_path), layout_arrays(1), []
    for runtime in (arrays["config_runtime"], 10**12 - arrays["config_runtime"]):
        save(root / "npz/layout/xla/default/train/graph1.npz", arrays | {"config_runtime": runtime})
        succeed("run", *quick(root, tmp_path, cache), LAYOUT, "predict.held_out_configs=25")
        table = pl.read_parquet(tmp_path / "scores.parquet")
        own = table.filter(id="layout:xla:default:graph1")
        assert len(own) == 25 and (own["runtime"].to_numpy() == runtime[own["config"]]).all()
        found.append((own["network"], table.filter(split="valid")["network"]))
    assert found[0][0].equals(found[1][0]) and not found[0][1].equals(found[1][1])


def test_cv_writes_each_row_once_per_seed(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), LAYOUT, "rerank=none", "train.steps=2"]
    result = pipeline.cv([*overrides, "cv.seeds=2"])
    table = pipeline.read_run(result["out"])["predictions"]
    assert table.groupby(["seed", "id"], observed=True).size().tolist() == [40] * 8
    assert sorted(table.groupby("id", observed=True)["fold"].max()) == [0, 0, 1, 1]
    assert set(table["split"]) == {"train"} and table["reranker"].isna().all()
    assert result["score"] == json.loads((tmp_path / "cv.json").read_text())["mean"]


def test_rank_writes_the_runs_scores(run, data, tmp_path):
    outputs = ["-o", tmp_path / "a.csv", "--scores", tmp_path / "a[1].parquet"]
    succeed("rank", run.out, *data.glob("npz/**/test"), *outputs)
    ranked, ran = (
        pl.read_parquet(path, glob=False).filter(split="test").drop("seed").sort("id", "config")
        for path in (outputs[3], run.out / "scores.parquet")
    )
    assert_frame_equal(ranked, ran, abs_tol=1e-6)
    assert rows(tmp_path / "a.csv") == rows(run.out / "submission.csv")
    succeed("blend", outputs[3], "--by", "score", "-o", tmp_path / "b.csv")
    assert rows(tmp_path / "b.csv") == rows(tmp_path / "a.csv")


@pytest.mark.parametrize("by", ["rank", "score"])
@pytest.mark.parametrize(("split", "name"), [("test", "submission.csv"), ("valid", "valid.csv")])
def test_a_run_folder_blends_with_itself_to_its_own_rows(run, tmp_path, by, split, name):
    succeed("blend", run.out, run.out, "--by", by, "--split", split, "-o", tmp_path / "a.csv")
    assert rows(tmp_path / "a.csv") == rows(run.out / name)


def test_a_blend_by_score_weighs_gaps_and_not_scales(run, tmp_path):
    def blended(*lists):
        for i, scores in enumerate(lists):
            columns = {
                "id": "layout:a",
                "config": np.arange(len(scores)),
                "blend": np.array(scores),
            }
            rest = {"split": "test", "runtime": np.nan}
            pl.DataFrame(columns | rest).reverse().write_parquet(tmp_path / str(i))
        return ["blend", tmp_path / "0", tmp_path / "1", "--by", "score", "-o", tmp_path / "a.csv"]

    succeed(*blended([0, 0.001, 1], [2000, 0, 1000]))
    assert rows(tmp_path / "a.csv") == {"layout:a": [1, 0, 2]}
    assert "disagree on the number" in fail(*blended([0, 1], [0, 1, 2]))
    assert "one finite score" in fail(*blended([0, 1], [0, np.nan]))
    shutil.copy(run.out / "submission.csv", tmp_path / "1")
    assert "is no scores.parquet" in fail(*blended([0, 1]))
    assert "has no submission.csv" in fail("blend", tmp_path, "-o", tmp_path / "b.csv")
