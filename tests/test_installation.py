"""A platform, a Python or an installation that cannot work is named, or mended."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import CASES, quick

ROOT = Path(__file__).parents[1]


def fail_in_subprocess(*arguments, flags=(), **variables):
    command = [sys.executable, *flags, "-m", "pipeline", *arguments]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert ended.returncode == 1 and "Traceback" not in ended.stderr, ended.stderr
    return ended.stderr


def test_a_missing_openmp_is_named_before_any_training(data, tmp_path):
    arguments = *quick(data, tmp_path, tmp_path / "cache"), "collections=[tile:xla]"
    said = fail_in_subprocess("run", *arguments, PYTHONPATH=str(CASES / "no_openmp"))
    assert "needs OpenMP" in said and "rerank=none" in said
    assert not (tmp_path / "cache/train").exists()


def test_an_optimising_python_is_named():
    assert "python -O" in fail_in_subprocess("run", "train.validation={times:2}", flags=["-O"])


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


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_runs_its_goals_in_turn_even_with_parallel_jobs(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "stub").write_text("echo start $1; sleep 0.1; echo end $1")
    goals = ["data", "submission", "submit", "DATA=data", "TPURANK=sh stub", "READY="]
    command = ["make", "--silent", "--no-print-directory", "--jobs=3", *goals]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert (
        said.split()
        == "start download end download start run end run start submit end submit".split()
    )
