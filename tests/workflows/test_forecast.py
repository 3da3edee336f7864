"""`dry_run` and `time_limit`, on made-up rates: the benchmark `forecast` has the real clock."""

import itertools
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import pipeline
from pipeline.engine.runner import Runner
from pipeline.training import fitting
from pipeline.workflows import forecast, steps
from pipeline.workflows.forecast import Rates
from tests.conftest import fail, quick, succeed
from tests.networks import configured

LAYOUT = "collections=[layout:xla:default]"


@pytest.fixture
def a_minute_a_step(monkeypatch):
    monkeypatch.setattr(
        forecast, "rehearse", lambda *_: Rates([np.array([[1.0], [0.0]])], 60, 0, 0, False)
    )
    monkeypatch.setattr(Runner, "elapsed", 0)


def read(path):
    return json.loads(path.read_text())


def test_a_dry_run_trains_nothing_and_leaves_the_folders_run_alone(
    data, run, tmp_path, monkeypatch
):
    minutes = itertools.count(step=60)  # on this clock, whatever is timed takes a minute
    monkeypatch.setattr(forecast, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    out = shutil.copytree(run.out, tmp_path / "out")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    said = succeed("run", *quick(data, out, tmp_path / "cache"), LAYOUT, "dry_run=true").out
    plan = read(out / "plan.json")
    assert [(each["steps"], each["cached"]) for each in plan["networks"]] == [(20, False)] * 3
    assert plan["seconds"] > plan["stages"]["train"]["seconds"] > 60 and plan["peak_gb"] > 0.1
    assert "layout fold 1" in said and "Expect about" in said
    assert not (tmp_path / "cache/train").exists()
    assert before and all(path.read_bytes() == content for path, content in before.items())


def test_a_dry_run_counts_what_is_cached_and_the_workers(
    data, cache, run, tmp_path, a_minute_a_step
):
    def planned(*overrides):
        return pipeline.run([*quick(data, tmp_path, cache), "dry_run=true", *overrides])["stages"]

    assert planned()["train"] == {"seconds": 0, "cached": True}
    assert planned("train.seeds=2")["train"]["seconds"] == 2 * 20 * 60
    assert planned("train.seeds=2", "workers=2")["train"]["seconds"] == 20 * 60


def test_a_dry_run_counts_the_batches_that_each_worker_will_keep(
    data, cache, run, tmp_path, a_minute_a_step
):
    overrides = [*quick(data, tmp_path, cache), "dry_run=true", "workers=2"]
    less, more = (pipeline.run([*overrides, f"memory_mb={mb}"])["peak_gb"] for mb in (1000, 21000))
    assert more - less == pytest.approx(20, rel=0.1)


def test_a_large_run_says_how_long_it_will_take(data, tmp_path, monkeypatch, a_minute_a_step):
    monkeypatch.setattr(steps, "_FORECAST_FROM", 4)
    said = succeed("run", *quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "rerank=none").err
    assert said.index("forecast: about 20 min") < said.index("train: 1 members")


@pytest.mark.parametrize(
    ("limit", "cut"),
    [
        ("8h", []),
        ("60m", ["train.length=0.73"]),
        ("10m", ["train.out_of_fold=false", "train.length=0.35"]),
    ],
)
def test_a_time_limit_shrinks_the_ensemble_and_then_the_steps(
    data, tmp_path, a_minute_a_step, limit, cut
):
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "dry_run=true"]
    plan = pipeline.cv([*overrides, "cv.seeds=1", "cv.protocol=seen", f"time_limit={limit}"])
    assert plan["overrides"] == cut
    assert plan["seconds"] < configured(f"time_limit={limit}").time_limit


def test_a_generous_limit_buys_fine_tuning_steps_and_seeds(data, tmp_path, a_minute_a_step):
    def planned(*overrides):
        given = [*quick(data, tmp_path, tmp_path / "cache"), "dry_run=true", "train.steps=null"]
        short = ["train.layout.min_steps=20", "train.layout.epochs=1"]
        plan = pipeline.run(
            [*given, *short, "collections=[layout:xla:default,layout:xla:random]", *overrides]
        )
        return plan, {each["name"]: each["steps"] for each in plan["networks"]}

    (usual, steps), (longer, more) = planned(), planned("time_limit=5h")
    assert longer["overrides"][0] == "train.per_collection=finetune"
    assert 0.5 < longer["seconds"] / (5 * 3600) < 0.85
    assert more["layout seed 0"] >= 2 * steps["layout seed 0"]
    assert planned(*longer["overrides"])[1] == more
    assert planned("time_limit=5h", "train.grow=false")[0]["networks"] == usual["networks"]
    assert "train.seeds=4" in planned("time_limit=9d")[0]["overrides"]


def test_a_limited_run_resumes_and_repeats_its_schedule(
    data, tmp_path, monkeypatch, a_minute_a_step
):
    def ran(name, *overrides):
        said = succeed("run", *quick(data, tmp_path / name, tmp_path / "cache"), LAYOUT, *overrides)
        return said.err, (tmp_path / name / "submission.csv").read_bytes()

    said, submission = ran("limited", "time_limit=10m")
    record = read(tmp_path / "limited/metrics.json")["time_limit"]
    assert record["seconds"] == 600 and record["shortened"] and not record["stopped"]
    assert "train.length=" in said and " ".join(record["overrides"]) in said
    monkeypatch.setattr(Runner, "elapsed", 300)
    assert "train: reused" in ran("limited", "time_limit=10m")[0]
    assert ran("repeated", *record["overrides"])[1] == submission


def test_a_network_that_is_slower_than_forecast_stops_in_time(
    data, tmp_path, monkeypatch, a_minute_a_step
):
    clock = itertools.count(step=100)
    monkeypatch.setattr(fitting, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), LAYOUT]
    assert "slower than forecast" in succeed("run", *overrides, "time_limit=10m").err
    assert read(tmp_path / "metrics.json")["time_limit"]["stopped"][0].startswith("layout seed 0")
    assert (tmp_path / "submission.csv").exists()


def test_a_limit_too_short_to_read_the_data_is_refused_early(data, tmp_path):
    said = fail("run", *quick(data, tmp_path, tmp_path / "cache"), "time_limit=3")
    assert "reading the data" in said and "train:" not in said


def test_the_units_of_a_time_limit():
    limits = [configured(f"time_limit={each}").time_limit for each in (90, "90m", "1.5h", "2min")]
    assert limits == [90, 5400, 5400, 120]
    for wrong in ("soon", "0", "true", "-5"):
        assert "time_limit=" in fail("run", f"time_limit={wrong}")


def test_a_time_limit_drops_further_models_from_the_last_and_says_how_to_repeat_that(
    data, tmp_path, a_minute_a_step
):
    models = ['+ensemble.a=["train.steps=4","train.seeds=2"]', '+ensemble.b=["train.steps=99"]']
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), LAYOUT, *models, "dry_run=true"]
    limited = pipeline.run([*overrides, "time_limit=100m"])
    assert limited["overrides"][-1] == "ensemble.b=null"
    assert limited["overrides"][-2].endswith('"train.seeds=1"]')
    assert len(limited["networks"]) == 6 and limited["seconds"] < 6000
    assert pipeline.run([*overrides, *limited["overrides"]])["networks"] == limited["networks"]
