"""`dry_run`, on made-up rates. The benchmark `forecast` has the real clock."""

import itertools
import shutil
import time
from types import SimpleNamespace

import pytest

import pipeline
from pipeline.workflows import forecast, rehearsal
from tests.conftest import quick, succeed
from tests.runs import LAYOUT, read


def test_a_dry_run_trains_nothing_and_leaves_the_folders_run_alone(
    data, run, tmp_path, monkeypatch
):
    minutes = itertools.count(step=60)  # on this clock, whatever is timed takes a minute
    clock = SimpleNamespace(monotonic=lambda: next(minutes), time=time.time)
    monkeypatch.setattr(rehearsal, "time", clock)
    out = shutil.copytree(run.out, tmp_path / "out")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    said = succeed("run", *quick(data, out, tmp_path / "cache"), LAYOUT, "dry_run=true").out
    plan = read(out / "plan.json")
    assert [(each["steps"], each["cached"]) for each in plan["networks"]] == [(10, False)] * 2
    assert plan["seconds"] > plan["stages"]["train"]["seconds"] > 60 and plan["peak_gb"] > 0.1
    assert "layout fold 1" in said and said.startswith("Expect about")
    assert not (tmp_path / "cache/train").exists()
    assert before and all(path.read_bytes() == content for path, content in before.items())


def test_a_dry_run_counts_what_is_cached_and_the_workers(
    data, cache, run, tmp_path, a_minute_a_step
):
    def planned(*overrides):
        return pipeline.run([*quick(data, tmp_path, cache), "dry_run=true", *overrides])["stages"]

    assert planned()["train"] == {"seconds": 0, "cached": True}
    assert planned("train.seeds=2")["train"]["seconds"] == 4 * 10 * 60
    assert planned("train.seeds=2", "workers=2")["train"]["seconds"] == 2 * 10 * 60


def test_a_dry_run_counts_the_batches_that_each_worker_will_keep(
    data, cache, run, tmp_path, a_minute_a_step
):
    overrides = [*quick(data, tmp_path, cache), "dry_run=true", "workers=2"]
    less, more = (pipeline.run([*overrides, f"memory_mb={mb}"])["peak_gb"] for mb in (1000, 21000))
    assert more - less == pytest.approx(20, rel=0.1)


def test_a_large_run_says_how_long_it_will_take(data, tmp_path, monkeypatch, a_minute_a_step):
    monkeypatch.setattr(forecast, "_ANNOUNCE_FROM", 4)
    said = succeed("run", *quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "rerank=none").err
    assert said.index("forecast: about 10 min") < said.index("train: 1 members")
