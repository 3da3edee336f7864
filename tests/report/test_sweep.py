import csv
import json
from math import isnan

import pytest
from scipy.stats import ttest_rel

import pipeline
from tests.conftest import fail, quick, succeed


def write_job(sweep, number, overrides, scores, config="{}", **results):
    (folder := sweep / str(number)).mkdir()
    (folder / "config.yaml").write_text(config)
    record = {
        "format": 1,
        "command": "run",
        "seed": int(overrides.get("seed", 0)),
        "overrides": overrides,
    }
    (folder / "job.json").write_text(json.dumps(record | {"status": "done", "seconds": 2}))
    graphs = {f"layout:xla:default:{i}": {"score": score} for i, score in enumerate(scores)}
    (folder / "metrics.json").write_text(json.dumps({"graphs": graphs} | results))


def write_two_seeds(sweep, number, overrides, scores, **results):
    for seed in range(2):
        write_job(sweep, 2 * number + seed, overrides | {"seed": str(seed)}, scores, **results)


@pytest.mark.parametrize(
    ("other", "column"),
    [({"config": "model: {width: 8}"}, "model.width"), ({"data": "new"}, "data"), ({}, "job")],
)
def test_runs_with_the_same_overrides_are_told_apart(other, column, tmp_path):
    write_job(tmp_path, 0, {"experiment": "mine"}, [0.58], config="model: {width: 4}", data="old")
    second = {"config": "model: {width: 4}", "data": "old"} | other
    write_job(tmp_path, 1, {"experiment": "mine"}, [0.778], **second)
    frame = pipeline.read_sweep(tmp_path)
    assert list(frame["mean"]) == [0.58, 0.778] and frame.columns[0] == column


@pytest.mark.parametrize("caveat", ["trained_on_valid", "simulated"])
def test_a_row_with_a_caveat_is_not_compared_with_a_clean_one(caveat, tmp_path):
    write_two_seeds(tmp_path, 0, {"a": "0"}, [0.1, 0.2, 0.3])
    write_two_seeds(tmp_path, 1, {"a": "1"}, [0.8, 0.9, 1.0], **{caveat: True})
    row = pipeline.read_sweep(tmp_path).iloc[1]
    assert row["verdict"] == "not comparable" and row["caveat"] and isnan(row["difference"])


def test_one_seed_gives_no_interval(tmp_path):
    for number, scores in enumerate([[0.1, 0.2, 0.3], [0.8, 0.9, 1.01]]):
        write_job(tmp_path, number, {"a": str(number)}, scores)
    row = pipeline.read_sweep(tmp_path).iloc[1]
    assert row["verdict"] == "too few seeds" and isnan(row["margin"]) and row["difference"] > 0.7


def test_the_interval_is_that_of_a_paired_t_test(tmp_path):
    base, better, noisy = [0.1, 0.5, 0.3, 0.7], [0.21, 0.59, 0.4, 0.82], [0.3, 0.3, 0.4, 0.65]
    for number, scores in enumerate([base, better, noisy]):
        write_two_seeds(tmp_path, number, {"same": "1", "model.width": str(number)}, scores)
    frame = pipeline.read_sweep(tmp_path)
    assert list(frame["verdict"]) == ["reference", "better", "within noise"] and "same" not in frame
    interval = ttest_rel(better, base).confidence_interval()
    assert frame["difference"][1] + frame["margin"][1] == pytest.approx(interval.high)
    assert "| worse |" in succeed("summarize", tmp_path, "--reference", "model.width=1").out
    assert "matches no finished job" in fail("summarize", tmp_path, "--reference", "model.width=9")


def test_noise_comes_with_the_effect_that_could_have_been_seen(tmp_path):
    for number, scores in enumerate([[0.5] * 30, [0.4, 0.6] * 15]):
        write_two_seeds(tmp_path, number, {"model.width": str(number)}, scores)
    # 2.9 standard errors give a power of 80 % with 29 degrees of freedom.
    assert "within noise (0.054 could have been seen)" in succeed("summarize", tmp_path).out


def test_a_row_that_changed_nothing_says_so(data, cache, tmp_path):
    few = [
        *quick(data, tmp_path, cache),
        "ingest.exclude=[graph0,graph1,model0*,model1*,model2*,model3*]",
    ]
    swept = "ablation=reference,no_dots,reranker,no_attention"
    succeed("run", "-m", *few, "model=baseline", "train.steps=2", swept, "until=evaluate")
    printed = succeed("summarize", tmp_path).out
    rows = {line.split()[1]: line for line in printed.partition("\n\n")[0].splitlines()}
    assert all("changed nothing" in rows[name] for name in ("no_dots", "no_attention", "reranker"))
    assert "| tile:xla | no_dots | 1 |" in printed
    assert (pipeline.read_sweep(tmp_path)["peak_gb"] > 0.1).all()


def test_a_real_sweep_with_a_failed_job(data, cache, tmp_path):
    swept = ["model.width=8,0,12", "seed=0,1", "collections=[layout:xla:default]", "rerank=none"]
    assert "model.width=0" in fail("run", "-m", *quick(data, tmp_path, cache), *swept)
    printed = succeed("summarize", tmp_path).out
    assert "job 2: model.width=0 seed=0" in printed and printed.startswith(
        (tmp_path / "summary.md").read_text()
    )
    with (tmp_path / "summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["model.width"], row["seeds"]) for row in rows] == [("8", "2"), ("12", "2")]
    scores = [json.loads((tmp_path / f"{i}/metrics.json").read_text())["score"] for i in (4, 5)]
    assert float(rows[1]["mean"]) == pytest.approx(sum(scores) / 2)
    assert (tmp_path / "summary.png").read_bytes().startswith(b"\x89PNG")


def test_the_time_is_that_of_the_work_whoever_did_it(data, tmp_path):
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), "collections=[tile:xla]"]
    succeed("run", "-m", *overrides, "rerank=none", "memory_mb=100,200")  # in no key
    first, cached = pipeline.read_sweep(tmp_path)["seconds"]
    assert first == cached > 0


def test_a_folder_without_jobs_is_refused(tmp_path):
    assert "holds no jobs" in fail("summarize", tmp_path)
