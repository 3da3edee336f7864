from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from time import sleep
from types import SimpleNamespace

import pytest

from pipeline.engine import cache
from pipeline.engine.local import Workers
from pipeline.engine.runner import open_runner
from pipeline.engine.schedule import expect_progress
from pipeline.engine.task import Task
from pipeline.support import progress
from pipeline.support.code import code_of
from tests.conftest import fail, succeed


def build(folder):
    sleep(0.05)
    (folder / "result").write_text("whole")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prune" / ("a" * 24)


def ensure(folder, build=build):
    return cache.build_unless_cached(folder, build, code_of())


def test_concurrent_jobs_build_an_entry_once(folder):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(ensure, [folder] * 4)) == [False, False, False, True]


@pytest.mark.parametrize("name", ["result", "checksums.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("holed")])
def test_a_damaged_entry_is_rebuilt(folder, name, damage):
    ensure(folder)
    damage(folder / name)
    assert ensure(folder) and (folder / "result").read_text() == "whole"


def test_a_damaged_cost_counts_as_none(folder):
    ensure(folder)
    (folder / "cost.txt").write_text("1 2 3")
    assert cache.cost_of(folder) == (0, 0)


def test_a_failed_build_publishes_nothing(folder):
    with pytest.raises(ZeroDivisionError):
        ensure(folder, lambda draft: (build(draft), 1 / 0))
    assert not [path for path in folder.parent.iterdir() if path.is_dir()]


def test_clearing_deletes_entries_and_nothing_else(folder, tmp_path):
    ensure(folder)
    (tmp_path / "prune/mine.txt").write_text("keep")
    assert succeed("cache", tmp_path).out.split()[-3:-1] == ["prune", "1"]
    assert "no train entries" in fail("cache", tmp_path, "--clear", "--stage", "train")
    succeed("cache", tmp_path, "--clear")
    assert not folder.exists() and (tmp_path / "prune/mine.txt").exists()


def test_a_cache_that_runs_are_using_is_not_cleared(folder, tmp_path):
    ensure(folder)
    with open_runner(tmp_path, Workers(1)), open_runner(tmp_path, Workers(1)):
        assert "a run is using" in fail("cache", tmp_path, "--clear")
        assert folder.exists()
    succeed("cache", tmp_path, "--clear")
    assert not folder.exists()


def write(text, folder, *needed):
    (folder / "text").write_text("".join([*needed, text]))


def task(label, setting, text, *needs):
    return Task(label, setting, partial(write, text), lambda e: (e / "text").read_text(), needs)


def test_work_that_is_redone_to_the_same_bytes_disturbs_nothing_after_it(tmp_path):
    def run(setting, text):
        second = task("second", None, "b", task("first", setting, text))
        with open_runner(tmp_path, Workers(1)) as runner:
            (result,) = runner.run([second])
        return result, [stage["computed"] for stage in runner.stages.values()]

    assert [run(1, "a"), run(2, "a"), run(3, "x")] == [
        ("ab", [1, 1]),
        ("ab", [1, 0]),
        ("xb", [1, 1]),
    ]


def test_the_longest_task_starts_first_and_counts_for_most(tmp_path, monkeypatch):
    said = []
    minutes = count(step=60)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    monkeypatch.setattr(progress.log, "info", lambda text, *values: said.append(text % values))
    tasks = [replace(task("train", seconds, "a"), seconds=seconds) for seconds in (20, 60)]
    tasks[1] = replace(tasks[1], read=lambda _: said.append("the longest has ended"))
    with open_runner(tmp_path, Workers(1)) as runner:
        runner.run(tasks)
    assert said[0] == "the longest has ended"
    assert "75%" in said[1] and "1/2 [01:00<00:20]" in said[1]


def test_progress_counts_what_other_workers_have_done_meanwhile():
    assert expect_progress([2, 2, 6, 6], workers=2) == [0.75, 0.75, 1, 1]


def wait_for(mark, folder):
    for _ in range(3000):
        if mark.exists():
            return (folder / "done").touch()
        sleep(0.01)
    raise TimeoutError


def leave_mark(mark, folder, *_):
    mark.touch()
    (folder / "done").touch()


def test_a_task_waits_only_for_what_it_needs(tmp_path):
    slow = Task("train", "slow", partial(wait_for, tmp_path / "tuned"))
    base = Task("train", "base", partial(leave_mark, tmp_path / "base"))
    tuned = Task("train", "tuned", partial(leave_mark, tmp_path / "tuned"), needs=[base])
    with open_runner(tmp_path, Workers(2)) as runner:
        assert all((entry / "done").exists() for entry in runner.run([slow, tuned]))
