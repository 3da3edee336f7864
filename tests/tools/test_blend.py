import json
import shutil

import numpy as np
import polars as pl
import pytest

from pipeline.formats.submission import read_submission
from pipeline.graph.metrics import kendall_tau
from tests.conftest import fail, quick, succeed
from tests.released.test_stored import STORED
from tests.runs import LAYOUT

RUNTIME = np.linspace(1, 2, 200)
DEFAULT, RANDOM = "layout:xla:default", "layout:xla:random"


def made_up_run(folder, noise, seed, labelled="valid", unlabelled=(), **metrics):
    """`noise` is by collection."""
    rng, tables = np.random.default_rng(seed), []
    for name, size in noise.items():
        for i, split in enumerate([labelled] * 12 * (name not in unlabelled) + ["test"]):
            about = {
                "id": f"{name}:{split}{i}",
                "split": split,
                "config": np.arange(200),
                "seed": 0,
            }
            scores = RUNTIME + size * rng.normal(size=200)
            tables.append(pl.DataFrame(about | {"runtime": RUNTIME, "blend": scores}))
    folder.mkdir()
    fold = pl.when(pl.col("split") == "train").then(1)
    pl.concat(tables).with_columns(fold=fold, familiarity=0.0).write_parquet(
        folder / "scores.parquet"
    )
    (folder / "metrics.json").write_text(json.dumps(metrics))
    return folder


def taus(path):
    rows = read_submission(path).rows
    return [kendall_tau(row.ranking, RUNTIME) for row in rows if "layout" in row.id]


def test_each_collection_gets_the_weights_that_suit_it(tmp_path):
    first = made_up_run(tmp_path / "a", {DEFAULT: 0.05, RANDOM: 1}, 0)
    second = made_up_run(tmp_path / "b", {DEFAULT: 1, RANDOM: 0.05, "tile:xla": 0.1}, 1)
    said = succeed("blend", first, second, "-o", tmp_path / "fit.csv", "--fit").out
    succeed("blend", first, second, "-o", tmp_path / "equal.csv", "--by", "score")
    assert min(np.subtract(taus(tmp_path / "fit.csv"), taus(tmp_path / "equal.csv"))) > 0.1
    rows = {cells[0]: cells[1:] for cells in map(str.split, said.splitlines()) if cells}
    graphs, good, bad, best, equal, fitted, gain = map(float, rows[DEFAULT])
    assert graphs == 12 and good > 2 * bad and equal < fitted
    assert abs(fitted - best - gain) < 2e-4 and rows["tile:xla"][1:3] == ["0.00", "1.00"]


@pytest.mark.parametrize("by", ["rank", "score"])
def test_weights_reads_what_fit_writes(tmp_path, by):
    runs = [made_up_run(tmp_path / str(i), {DEFAULT: 0.2, RANDOM: 0.1 + i}, i) for i in range(2)]
    succeed("blend", *runs, "--fit", "--by", by, "-o", tmp_path / "a.csv")
    weights = tmp_path / "a.weights.json"
    assert 0 < json.loads(weights.read_text())["weights"][DEFAULT][1] < 1
    succeed("blend", *runs, "--weights", weights, "-o", tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    assert "needs 1 weights" in fail("blend", runs[0], "--weights", weights, "-o", tmp_path / "c")
    for wrong in (runs[0] / "metrics.json", runs[0] / "scores.parquet", tmp_path / "nowhere"):
        assert "no file of --fit" in fail("blend", *runs, "--weights", wrong, "-o", tmp_path / "c")


def test_fitted_weights_follow_their_runs_in_any_order(tmp_path):
    good, poor = tmp_path / "good", tmp_path / "poor"
    for seed, (folder, noise) in enumerate([(good, 0.05), (poor, 50)]):
        made_up_run(folder, {RANDOM: noise}, seed)
    succeed("blend", good, poor, "--fit", "-o", tmp_path / "a.csv")
    moved = [shutil.copytree(run, tmp_path / "moved" / run.name) for run in (poor, good)]
    another = shutil.copytree(poor, tmp_path / "another")
    for inputs in ([poor, good], moved, [another, good]):
        succeed("blend", *inputs, "--weights", tmp_path / "a.weights.json", "-o", tmp_path / "b")
        assert (tmp_path / "b").read_text() == (tmp_path / "a.csv").read_text()


def test_scores_of_graphs_that_a_run_may_have_seen_fit_no_weight(tmp_path):
    older = made_up_run(tmp_path / "older", {RANDOM: 0.05}, 0, "train")
    newer = made_up_run(tmp_path / "newer", {RANDOM: 0.05}, 0, "train", never_held_out=[])
    for run in (older, newer):
        (run / "config.yaml").write_text("init: outputs/run")
    twins = {f"{RANDOM}:valid{i}": ["copy"] for i in range(12)}
    with_twins = made_up_run(tmp_path / "with_twins", {RANDOM: 0.05}, 0, twins=twins)
    succeed("blend", newer, "--fit", "-o", tmp_path / "a.csv")
    for run in (older, with_twins):
        assert "that it never trained on" in fail("blend", run, "--fit", "-o", tmp_path / "a.csv")


def test_a_collection_without_labels_gets_the_first_run_alone(tmp_path):
    nlp = "layout:nlp:random"
    runs = [
        made_up_run(tmp_path / str(i), {RANDOM: size, nlp: size}, i, unlabelled=[nlp])
        for i, size in enumerate([50, 0.05])
    ]
    succeed("blend", *runs, "--fit", "-o", tmp_path / "a.csv")
    weights = json.loads((tmp_path / "a.weights.json").read_text())["weights"]
    assert (weights[RANDOM], weights[nlp]) == ([0, 1], [1, 0])


def test_runs_that_trained_on_valid_are_fitted_on_their_out_of_fold_rows(tmp_path):
    runs = [
        made_up_run(tmp_path / str(i), {RANDOM: size}, i, "train", trained_on_valid=True)
        for i, size in enumerate([50, 0.05])
    ]
    succeed("blend", *runs, "--fit", "-o", tmp_path / "a.csv")
    assert min(taus(tmp_path / "a.csv")) > 0.85
    final = made_up_run(tmp_path / "final", {RANDOM: 1}, 0, trained_on_valid=True)
    clean, out = made_up_run(tmp_path / "clean", {RANDOM: 1}, 0), tmp_path / "b.csv"
    assert "that it never trained on" in fail("blend", runs[0], final, "--fit", "-o", out)
    assert "share no labelled graph" in fail("blend", runs[0], clean, "--fit", "-o", out)
    assert "is not one" in fail("blend", tmp_path, "--fit", "-o", out)


def test_weights_of_cv_folders_blend_the_runs(run, data, cache, tmp_path):
    overrides = [*quick(data, tmp_path / "cv", cache), LAYOUT, "cv.seeds=2", "train.steps=2"]
    succeed("cv", *overrides, "rerank=none")
    said = succeed(
        "blend", tmp_path / "cv", STORED / "format3/cv", "--fit", "-o", tmp_path / "a.csv"
    )
    assert "is not written" in said.err and f"{DEFAULT} (familiar)" in said.out
    succeed("run", *quick(data, tmp_path / "final", cache), "train.include_valid=true")
    runs = tmp_path / "final", STORED / "format3/run"
    for flags in (["--weights", tmp_path / "a.weights.json"], ["--fit"]):
        succeed("blend", *runs, *flags, "-o", tmp_path / "b.csv")
        succeed("check", tmp_path / "b.csv", "--data", data)
