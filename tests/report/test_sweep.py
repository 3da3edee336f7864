import csv
import itertools
import json
from math import isnan

import pytest
from scipy.stats import ttest_rel

import pipeline
from tests.conftest import fail, quick, succeed
from tests.runs import LAYOUT


def write_job(sweep, number, overrides, scores, config="{}", job=None, **results):
    (folder := sweep / str(number)).mkdir(parents=True)
    (folder / "config.yaml").write_text(config)
    record = {
        "format": 1,
        "command": "run",
        "seed": int(overrides.get("seed", overrides.get("++seed", 0))),
        "overrides": overrides,
    }
    (folder / "job.json").write_text(
        json.dumps(record | {"status": "done", "seconds": 2} | (job or {}))
    )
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


def test_one_seed_gives_a_verdict_on_that_seed_alone(tmp_path):
    for number, scores in enumerate([[0.1, 0.2, 0.3], [0.8, 0.9, 1.01], [0.2, 0.1, 0.31]]):
        write_job(tmp_path, number, {"a": str(number)}, scores)
    verdicts = list(pipeline.read_sweep(tmp_path)["verdict"])
    assert verdicts == ["reference", "better with this seed", "within noise"]
    assert "other seeds may differ" in succeed("summarize", tmp_path).out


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


def test_an_ablation_that_does_not_apply_is_named_and_not_run(data, cache, tmp_path):
    few = [*quick(data, tmp_path, cache), "ingest.exclude=[graph0,graph1]", LAYOUT]
    swept = "ablation=reference,no_dots,no_pooled_head,reranker"
    said = succeed("run", "-m", *few, "model=baseline", "train.steps=2", swept, "until=evaluate")
    assert said.err.count("is not run") == 2 and not list(tmp_path.glob("[12]/metrics.json"))
    assert "job 1: ablation=no_dots (ablation=no_dots does not apply" in (
        succeed("summarize", tmp_path).out
    )
    frame = pipeline.read_sweep(tmp_path)
    assert list(frame["verdict"]) == ["reference", "changed nothing"]  # it has too few graphs
    assert (frame["peak_gb"] > 0.1).all()


def test_a_comparison_whose_reference_was_still_improving_is_marked(tmp_path):
    write_two_seeds(tmp_path, 0, {"a": "0"}, [0.1, 0.2, 0.3], still_improving=["layout"])
    write_two_seeds(tmp_path, 1, {"a": "1"}, [0.8, 0.9, 1.01], still_improving=["tile"])
    assert "better (the reference was still improving)" in succeed("summarize", tmp_path).out
    assert "improving" not in succeed("summarize", tmp_path, "--reference", "a=1").out


def test_run_and_cv_record_which_networks_were_still_improving(data, tmp_path, monkeypatch):
    rising = itertools.count(step=0.01)
    monkeypatch.setattr("pipeline.training.monitoring.measure_score", lambda *_: next(rising))
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "rerank=none", "train.steps=4"]
    overrides.append("train.validation.times=4")
    assert pipeline.run(overrides)["still_improving"] == ["layout"]
    assert pipeline.cv([*overrides, "cv.seeds=1"])["still_improving"] == ["layout"]


def test_keys_that_were_forced_are_the_same_keys(tmp_path):
    for number, (width, seed) in enumerate(itertools.product("68", "01")):
        write_job(tmp_path, number, {"++seed": seed, "++model.width": width}, [0.1, 0.2])
    frame = pipeline.read_sweep(tmp_path)
    assert list(frame["seeds"]) == [2, 2] and list(frame["model.width"]) == ["6", "8"]
    succeed("summarize", tmp_path, "--reference", "model.width=8")


def test_jobs_are_found_at_any_depth_and_in_hydras_order(tmp_path):
    write_job(tmp_path, "w9/s0", {"a": "9"}, [0.1], job={"number": 0})
    write_job(tmp_path, "w1/deeper/s0", {"a": "1"}, [0.2], job={"number": 1})
    for copy in ("w9/s0/earlier/1", "earlier/1"):
        write_job(tmp_path, copy, {"a": "5"}, [0.3])
    assert list(pipeline.read_sweep(tmp_path)["jobs"]) == ["w9/s0", "w1/deeper/s0"]


def test_any_runs_are_compared_with_the_first_and_their_code_tells_them_apart(tmp_path):
    clean = {"version": "1", "commit": "abcdef0123", "edited": False, "hash": "11"}
    edited = clean | {"edited": True, "hash": "22"}
    write_job(tmp_path, "z", {}, [0.1, 0.2, 0.3], job={"code": clean})
    write_job(tmp_path, "a", {}, [0.2, 0.3, 0.2], job={"code": edited})
    write_job(tmp_path, "m", {"seed": "1"}, [0.1] * 3, job={"code": clean | {"commit": "fff"}})
    write_job(tmp_path, "failed", {}, [])
    runs = [tmp_path / name for name in "zam"]
    frame = pipeline.read_sweep(*runs)
    assert list(frame["code"]) == ["abcdef0 (hash 11)", "abcdef0, edited (hash 22)"]
    assert list(frame["seeds"]) == [2, 1] and frame["difference"][1] == pytest.approx(0.1 / 3)
    assert "| within noise (" in succeed("summarize", *runs).out
    assert not list(tmp_path.rglob("summary*"))
    assert "failed has a score" in fail("summarize", tmp_path / "failed", *runs)


def test_a_real_sweep_with_a_failed_job(data, cache, tmp_path):
    swept = ["model.width=8,0,12", "seed=0,1", LAYOUT, "rerank=none", "train.steps=2"]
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
    succeed(
        "run", "-m", *overrides, "rerank=none", "train.steps=2", "memory_mb=100,200"
    )  # in no key
    first, cached = pipeline.read_sweep(tmp_path)["seconds"]
    assert first == cached > 0


def test_a_folder_without_jobs_is_refused(tmp_path):
    assert "holds no jobs" in fail("summarize", tmp_path)
