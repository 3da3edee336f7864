"""No command replaces its inputs, or loses a file that it did not write."""

import shutil

import pytest

from pipeline.cli.parser import build_parser
from tests.conftest import CASES, fail, quick, succeed

PROGRAM = CASES / "no_header/program.hlo"
WRITE_NOTHING = {"explain", "score", "check", "cache"}
TESTED_WITH_A_SERVER = {"download", "submit"}  # in tests/data/test_download.py and test_kaggle.py
TILE = "collections=[tile:xla]", "rerank=none", "train.steps=2"


def commands(data, cache, run, out):
    """By command: its arguments, and the files that it writes into `out`."""
    hydra, kernel = [*quick(data, out, cache), *TILE], data / "npz/tile/xla/valid/model5_10.npz"
    small = [f"bundle={run.out}", "compress.chain=[int8]", *hydra[:3], "workers=1", TILE[0]]
    more = "--scores", out / "a.parquet", "--best", out / "a.json"
    return {
        "run": ([*hydra, "submit.report=true"], ["report.html"]),
        "cv": ([*hydra, "cv.seeds=1", "cv.folds=2"], ["cv.json"]),
        "tune": ([*hydra, "tune.trials=1"], ["experiment/tuned.yaml", "summary.md"]),
        "compress": (small, ["compress.json"]),
        "rank": (["prior", kernel, "-o", out / "a.csv", *more], ["a.csv", "a.parquet", "a.json"]),
        "search": (["prior", kernel, "--replay", "--budget", 2, "-o", out], ["best.csv"]),
        "candidates": ([PROGRAM, "-n", 3, "-o", out / "a.npz"], ["a.npz"]),
        "convert": ([PROGRAM, "-o", out], ["program.npz"]),
        "blend": ([run.out, "-o", out / "a.csv"], ["a.csv"]),
        "demo": (["--to", out], ["sample_submission.csv"]),
        "summarize": ([out], ["summary.md", "summary.csv"]),
    }


def all_commands():
    (choices,) = (action.choices for action in build_parser()._actions if action.choices)
    return sorted(set(choices) - WRITE_NOTHING - TESTED_WITH_A_SERVER)


@pytest.mark.parametrize("command", all_commands())
def test_a_rerun_keeps_nothing_aside_but_what_a_user_wrote(command, data, cache, run, tmp_path):
    arguments, written = commands(data, cache, run, out := tmp_path / "out")[command]
    if command == "summarize":
        shutil.copytree(run.out, out / "0")
    for _ in range(2):
        succeed(command, *arguments)
    assert not list(out.rglob("earlier"))
    for name in written:
        (out / name).write_text(f"my own {name}")
    succeed(command, *arguments)
    kept = {path.read_bytes() for path in out.glob("**/earlier/*/*") if path.is_file()}
    assert {f"my own {name}".encode() for name in written} <= kept
    assert not list(out.glob("**/earlier/2"))


def test_convert_keeps_all_that_it_replaces_in_one_folder(tmp_path):
    for name in ("programs_0.npz", "programs_1.npz"):
        (tmp_path / name).write_text("mine")
    succeed("convert", CASES / "several_modules/programs.hlo", "-o", tmp_path)
    assert [path.parent.name for path in tmp_path.glob("earlier/*/*")] == ["1", "1"]


def test_convert_keeps_a_file_that_another_command_wrote(tmp_path):
    succeed("candidates", PROGRAM, "-n", 3, "-o", tmp_path / "program.npz")
    before = (tmp_path / "program.npz").read_bytes()
    succeed("convert", PROGRAM, "-o", tmp_path)
    assert (tmp_path / "earlier/1/program.npz").read_bytes() == before
    succeed("rank", "prior", tmp_path, "-o", tmp_path / "a.csv")  # which passes over the copy


@pytest.mark.parametrize(
    "line",
    [
        "blend run/valid.csv run/valid.csv -o run/valid.csv",
        "blend run run -o run/scores.parquet",
        "blend run run --weights own.json -o own.json",
        "rank run graph.npz --history other.npz -o other.npz",
        "rank run graph.npz -o run/bundle/bundle.json",
        "rank run/bundle graph.npz -o a.csv --best link.json",
    ],
)
def test_no_command_replaces_an_input(line, data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.out, "run")
    (tmp_path / "own.json").write_text("{}")
    (tmp_path / "link.json").symlink_to("run/bundle/bundle.json")
    for name in ("graph.npz", "other.npz"):
        shutil.copy(data / "npz/layout/xla/default/train/graph0.npz", name)
    assert "is one of the inputs" in fail(*line.split())
