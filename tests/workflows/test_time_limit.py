"""`time_limit`, on made-up rates. The benchmark `forecast` has the real clock."""

import time
from types import SimpleNamespace

import pytest

import pipeline
from pipeline.engine.runner import Runner
from pipeline.training import fitting
from tests.conftest import fail, quick, succeed
from tests.networks import configured
from tests.runs import LAYOUT, read


@pytest.fixture
def plan(data, cache, tmp_path, a_minute_a_step):
    """Give a function that makes a dry run. Without overrides it has two networks of 21 steps."""
    given = [*quick(data, tmp_path, cache), LAYOUT, "dry_run=true", "train.steps=21"]
    return lambda *overrides: pipeline.run([*given, *overrides])


@pytest.mark.parametrize(("minutes", "steps"), [(480, 21), (40, 14), (11, 4)])
def test_the_steps_shrink_to_fit(plan, minutes, steps):
    limited = plan(f"time_limit={minutes}m")
    assert [network["steps"] for network in limited["networks"]] == [steps] * 2
    assert plan(*limited["overrides"])["networks"] == limited["networks"]


def test_a_generous_limit_buys_steps_up_to_six_times_as_many(plan):
    by_epochs = ["train.steps=null", "train.layout.min_steps=21", "train.layout.epochs=1"]
    assert plan(*by_epochs, "time_limit=3h")["overrides"] == ["train.length=3.0"]
    assert plan(*by_epochs, "time_limit=9d")["overrides"] == ["train.length=6.0"]
    assert plan(*by_epochs, "time_limit=9d", "train.grow=false")["overrides"] == []


def test_further_models_are_dropped_from_the_last_while_less_than_half_would_fit(plan):
    models = ['+ensemble.a=["train.steps=40"]', '+ensemble.b=["train.steps=99"]']
    limited = plan(*models, "time_limit=100m")
    first, further, dropped = limited["overrides"]
    assert dropped == "ensemble.b=null" and further == f"ensemble.a.{first}"
    assert len(limited["networks"]) == 4 and limited["seconds"] < 6000
    assert plan(*models, *limited["overrides"])["networks"] == limited["networks"]


def test_a_limit_in_which_the_shortest_schedule_does_not_fit_is_refused(plan):
    with pytest.raises(pipeline.InputError, match="with hardly any training"):
        plan("time_limit=90")


@pytest.mark.parametrize(
    ("minutes_a_step", "stopped"),
    [
        ([1, 1], []),
        ([0.1, 2.2], []),  # the second network gets the time that the first did not use
        ([1, 3], ["layout fold 1 after 9 of 14 steps"]),
        ([3, 1], ["layout fold 0 after 9 of 14 steps", "layout fold 1 after 13 of 14 steps"]),
    ],
)
def test_a_network_is_stopped_only_when_the_rest_would_not_fit(
    data, tmp_path, monkeypatch, a_minute_a_step, minutes_a_step, stopped
):
    now = [time.time()]
    paces = iter(minutes_a_step)

    def fit_on_a_made_up_clock(*arguments, **keywords):
        pace = next(paces)
        keywords["after_step"] = lambda _: now.append(now[-1] + 60 * pace)
        return fitting.fit_network(*arguments, **keywords)

    clock = SimpleNamespace(time=lambda: now[-1], monotonic=time.monotonic)
    monkeypatch.setattr(fitting, "time", clock)
    monkeypatch.setattr("pipeline.workflows.time_limit.time", clock)
    monkeypatch.setattr("pipeline.stages.train.fit_network", fit_on_a_made_up_clock)
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), LAYOUT, "train.steps=21"]
    said = succeed("run", *overrides, "time_limit=40m").err
    assert read(tmp_path / "metrics.json")["time_limit"]["stopped"] == stopped
    assert ("slower than forecast" in said) == bool(stopped)
    assert (tmp_path / "submission.csv").exists()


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
    assert "from the cache: ingest, prune, featurize, train" in ran("limited", "time_limit=10m")[0]
    assert ran("repeated", *record["overrides"])[1] == submission


def test_a_limit_too_short_to_read_the_data_is_refused_early(data, tmp_path):
    said = fail("run", *quick(data, tmp_path, tmp_path / "cache"), "time_limit=3")
    assert "reading the data" in said and "train:" not in said


def test_the_units_of_a_time_limit():
    limits = [configured(f"time_limit={each}").time_limit for each in (90, "90m", "1.5h", "2min")]
    assert limits == [90, 5400, 5400, 120]
    for wrong in ("soon", "0", "true", "-5"):
        assert "time_limit=" in fail("run", f"time_limit={wrong}")
