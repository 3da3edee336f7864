import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import pytest

import pipeline
from pipeline.stages.cache import Task, entry
from tests.conftest import fail, succeed


@pytest.fixture
def task(tmp_path):
    def build(folder):
        sleep(0.05)
        (folder / "result").write_text("whole")

    return Task(entry(tmp_path, "prune", "any"), build)


def test_concurrent_jobs_build_an_entry_once(task):
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(Task.ensure, [task] * 4)) == [False, False, False, True]


@pytest.mark.parametrize("name", ["result", "checksums.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("holed")])
def test_a_damaged_entry_is_rebuilt(task, name, damage):
    task.ensure()
    damage(task.folder / name)
    assert task.ensure() and (task.folder / "result").read_text() == "whole"


def test_a_failed_build_publishes_nothing(task):
    with pytest.raises(ZeroDivisionError):
        Task(task.folder, lambda folder: (task.build(folder), 1 / 0)).ensure()
    assert not [path for path in task.folder.parent.iterdir() if path.is_dir()]


def test_a_key_follows_its_own_stages_code(tmp_path):
    package = shutil.copytree(Path(pipeline.__file__).parent, tmp_path / "pipeline")
    script = "from pipeline.stages.cache import *; print(*(entry(Path(), s) for s in sys.argv[1:]))"

    def keys():
        command = [sys.executable, "-c", f"import sys; {script}", "ingest", "featurize", "train"]
        return subprocess.check_output(command, cwd=tmp_path).split()

    for edited, changed in [("models/gst.py", [0, 0, 1]), ("features/groups/dots.py", [0, 1, 1])]:
        before = keys()
        with (package / edited).open("a") as file:
            file.write("\n")
        assert [old != new for old, new in zip(before, keys(), strict=True)] == changed


def test_clearing_deletes_entries_and_nothing_else(task, tmp_path):
    task.ensure()
    (tmp_path / "prune/mine.txt").write_text("keep")
    assert succeed("cache", tmp_path).out.split()[-3:-1] == ["prune", "1"]
    assert "no train entries" in fail("cache", tmp_path, "--clear", "--stage", "train")
    succeed("cache", tmp_path, "--clear")
    assert not task.folder.exists() and (tmp_path / "prune/mine.txt").exists()
