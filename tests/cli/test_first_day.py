"""What goes wrong on a new machine."""

import os
import runpy
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.cli import main
from pipeline.engine.executor import Call
from pipeline.engine.local import Workers
from pipeline.support.processes import Demand, has_lean_heap
from tests.builders import layout_arrays
from tests.conftest import CASES, quick, succeed

ROOT = Path(__file__).parents[2]


def in_a_process(*arguments, flags=(), **variables):
    command = [sys.executable, *flags, "-m", "pipeline", *arguments]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert ended.returncode == 1 and "Traceback" not in ended.stderr, ended.stderr
    return ended.stderr


def test_a_missing_openmp_is_named_before_any_training(data, tmp_path):
    arguments = *quick(data, tmp_path, tmp_path / "cache"), "collections=[tile:xla]"
    said = in_a_process("run", *arguments, PYTHONPATH=str(CASES / "no_openmp"))
    assert "needs OpenMP" in said and "rerank=none" in said
    assert not (tmp_path / "cache/train").exists()


def test_an_optimising_python_is_named():
    assert "python -O" in in_a_process("run", "train.validation={times:2}", flags=["-O"])


def test_a_bundle_that_git_gave_windows_line_ends_keeps_its_scores(run, tmp_path):
    copy = shutil.copytree(run.out / "bundle", tmp_path / "copy")
    for path in (each for each in copy.iterdir() if each.suffix in (".json", ".txt")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    ours, theirs = (pipeline.load(each).score(layout_arrays()) for each in (run.out, copy))
    np.testing.assert_array_equal(ours, theirs)


def test_pandas_reads_a_runs_tables(run):
    assert "blend" in pd.read_parquet(run.out / "scores.parquet")


@pytest.mark.skipif(sys.platform != "linux", reason="the heap is glibc's")
def test_one_worker_trains_with_the_heap_that_several_have(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.perturb=0")
    workers = Workers(1)
    try:
        calls = deque([Call(has_lean_heap, Demand(memory=1))])
        assert [result for _, result in workers.results(calls)] == [True]
    finally:
        workers.close(kill=True)
    monkeypatch.setattr(sys, "argv", ["tpurank", "run"])
    monkeypatch.setattr(os, "execve", lambda *given: sys.exit(given[2]["GLIBC_TUNABLES"]))
    with pytest.raises(SystemExit, match=r"perturb=0:glibc\.malloc\.tcache_count=0"):
        main.program()


@pytest.mark.parametrize("edit", [(",", " ,"), (",", ", "), ("tile", " tile"), ("\n", "\n,\n")])
def test_check_warns_of_spaces_and_empty_rows(edit, data, run, tmp_path):
    header, rows = (run.out / "submission.csv").read_text().split("\n", 1)
    (tmp_path / "a.csv").write_text(f"{header}\n{rows.replace(*edit, 1)}")
    assert "Kaggle may not read it" in succeed("check", tmp_path / "a.csv", "--data", data).err


@pytest.mark.parametrize(
    ("system", "machine", "said"), [("Windows", "AMD64", "WSL"), ("Darwin", "x86_64", "Intel Macs")]
)
def test_a_platform_that_cannot_work_is_refused(system, machine, said, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    with pytest.raises(SystemExit, match=said):
        runpy.run_path(str(ROOT / ".ci/supported.py"))


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_replaces_the_venv_of_an_unsupported_python(tmp_path):
    for name in (".ci/supported.py", "Makefile", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (old := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    old.symlink_to(shutil.which("false"))
    command = ["make", "install", f"PYTHON={sys.executable}", "PIP=echo pip", "CPU=1"]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert said.index("whl/cpu --no-deps torch") < said.index("[dev]")
    subprocess.run([old, "-c", ""], check=True)
