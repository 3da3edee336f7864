"""Odd file names, odd places to write to, and a machine that fails."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch

import pipeline
from pipeline import InputError
from pipeline.models.trees.lightgbm_process import _pool, train_trees
from tests.builders import copy_of
from tests.conftest import CASES, fail, quick, succeed

FULL = CASES / "short_row/full.csv"
LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("name", [LATIN_1, "a ", "a\nb", "a\rb"], ids=ascii)
def test_a_name_that_no_csv_can_hold_is_refused_before_training(run, data, tmp_path, name):
    root = copy_of(data, tmp_path)
    odd = (root / "npz/tile/xla/test/kernel12.npz").rename(root / f"npz/tile/xla/test/{name}.npz")
    for command in [
        ["run", *quick(root, tmp_path / "out", tmp_path / "cache"), "collections=[tile:xla]"],
        ["rank", run.out, odd, "-o", tmp_path / "a.csv"],
        ["check", run.out / "submission.csv", "--data", root],
    ]:
        assert "; rename it" in fail(*command)
    assert not (tmp_path / "cache/train").exists()


@pytest.mark.parametrize("name", [LATIN_1, "a\n[b]* "], ids=ascii)
def test_folders_may_have_any_name(data, tmp_path, name):
    root = copy_of(data, folder := tmp_path / name)
    overrides = [*quick(root, folder / "0", folder / "cache"), "collections=[tile:xla]"]
    if name == LATIN_1:
        assert "is not UTF-8; choose another" in fail("run", *overrides)
        overrides.append(f"cache={tmp_path}")
    succeed("run", *overrides, "rerank=none", "train.steps=1")
    succeed("blend", folder / "0", "--by", "score", "-o", folder / "a.csv")
    succeed("summarize", folder)
    assert len(pipeline.read_run(folder / "0")["predictions"])
    assert json.loads((folder / "0/job.json").read_text())["overrides"]["data.root"] == str(root)


def test_overrides_are_recorded_as_given_and_keep_to_their_cell(data, cache, tmp_path):
    overrides = [*quick(data, tmp_path, cache), "collections=[tile:xla]", "rerank=none"]
    succeed("run", "-m", *overrides, "train.steps=1", "ingest.exclude=['a\nb|c'],[d]")
    recorded = json.loads((tmp_path / "0/job.json").read_text())["overrides"]
    assert (recorded["collections"], recorded["data.root"]) == ("[tile:xla]", str(data))
    assert succeed("summarize", tmp_path).out.splitlines()[2].startswith("| [a b\\|c] | 1 |")


def test_the_cache_may_lie_in_the_runs_own_folder(data, tmp_path):
    succeed("run", *quick(data, tmp_path, tmp_path), "until=ingest")
    assert (tmp_path / "ingest").is_dir() and (tmp_path / "job.json").is_file()


def test_a_symlink_is_written_through(run, data, cache, tmp_path):
    (tmp_path / "submission.csv").symlink_to("elsewhere/a.csv")
    succeed("blend", FULL, "-o", tmp_path / "submission.csv")
    assert (tmp_path / "elsewhere/a.csv").read_text() == FULL.read_text()
    succeed("run", *quick(data, tmp_path, cache))
    assert (tmp_path / "elsewhere/a.csv").read_text() == (run.out / "submission.csv").read_text()


def test_a_pipe_is_written_to(run, data, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    succeed("rank", run.out, data / "npz/tile/xla/test", "-o", pipe)
    assert pipe.is_fifo() and os.read(reader, 9999).startswith(b"ID,TopConfigs\ntile:xla:kernel12")
    os.close(reader)


def test_standard_output_is_added_to(tmp_path):
    (path := tmp_path / "log").write_text("before\n")
    with path.open("a") as file:
        succeed("blend", FULL, "-o", f"/dev/fd/{file.fileno()}")
    assert path.read_text() == "before\n" + FULL.read_text()


def test_a_read_only_folder_is_named(data, tmp_path):
    # Root may write anywhere, unless it gives that up.
    modest = ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    if modest and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to meet a read-only folder")
    (out := tmp_path / "out").mkdir(0o555)
    for named, *arguments in [
        (out / "a.csv", "blend", FULL, "-o", out / "a.csv"),
        (out, "run", *quick(data, out, tmp_path / "cache")),
    ]:
        command = [*modest, sys.executable, "-m", "pipeline", *arguments]
        said = subprocess.run(command, capture_output=True, text=True).stderr
        assert said.startswith(f"error: {named}: Permission denied; check its permissions")


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, bytes])
@pytest.mark.parametrize("command", ["rank", "run"])
def test_out_of_memory_gives_one_message(run, data, tmp_path, monkeypatch, allocate, command):
    monkeypatch.setattr("pipeline.formats.npz.graph_from_arrays", lambda *_: allocate(2**58))
    arguments = {
        "rank": [run.out, data, "-o", tmp_path / "a"],
        "run": quick(data, tmp_path, tmp_path),
    }
    assert fail(command, *arguments[command]).startswith("error: there is not enough memory")


def test_a_killed_lightgbm_helper_is_explained_or_replaced():
    def trained(rounds):
        rows = np.random.default_rng(0).random((2000, 3))
        return train_trees(rows, rows[:, 0], list("abc"), {"num_iterations": rounds})

    def helper():
        return psutil.Process(_pool(os.getpid()).submit(os.getpid).result())

    trained(1)
    (idle := helper()).kill()
    while idle.is_running():  # until the pool has noticed
        time.sleep(0.01)
    time.sleep(0.2)
    assert trained(1)[1]["a"] > 0
    threading.Timer(0.3, helper().kill).start()
    with pytest.raises(InputError, match="was killed") as error:
        trained(10**7)
    assert ("brew" in str(error.value)) == (sys.platform == "darwin")
