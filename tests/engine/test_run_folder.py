import json
import shutil
from pathlib import Path

import pytest

from pipeline.engine.run_folder import writing_to
from tests.builders import copy_of
from tests.conftest import fail, quick, succeed

STORED = Path(__file__).parents[1] / "stored/format1/run"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def names(folder):
    return {path.name for path in folder.glob("[!.]*")}


@pytest.fixture
def out(run, tmp_path):
    return shutil.copytree(run.out, tmp_path / "out")


def test_what_a_shorter_run_did_not_write_is_set_aside(run, data, cache, out):
    (out / "notes.txt").write_text("mine")
    said = succeed("run", *quick(data, out, cache), "seed=1", "until=evaluate").err
    moved = {"submission.csv", "valid.csv", "bundle", "report.html", "config.yaml"}
    assert names(out / "earlier/1") == moved and f"to {out}/earlier/1" in said
    assert names(out) & moved == {"config.yaml"} and (out / "notes.txt").exists()
    assert contents(out / "earlier/1").items() <= contents(run.out).items()
    succeed("run", *quick(data, out, cache), "until=ingest")
    assert names(out / "earlier/1") == moved and "metrics.json" in names(out / "earlier/2")


def test_a_run_without_test_files_leaves_no_old_submission(run, data, cache, out, tmp_path):
    root = copy_of(data, tmp_path)
    for folder in list(root.glob("npz/**/test")):
        shutil.rmtree(folder)
    succeed("run", *quick(root, out, cache))
    assert not (out / "submission.csv").exists()
    assert contents(out / "earlier/1")["submission.csv"] == contents(run.out)["submission.csv"]


def test_a_folder_of_format_1_is_set_aside_whole(data, cache, tmp_path):
    out = shutil.copytree(STORED, tmp_path / "out")
    succeed("run", *quick(data, out, cache), "until=ingest")
    assert contents(out / "earlier/1").keys() == contents(STORED).keys() - {"job.json"}


def test_files_that_no_run_wrote_stay(data, cache, tmp_path):
    (tmp_path / "submission.csv").write_text("mine")
    for _ in range(2):
        succeed("run", *quick(data, tmp_path, cache), "until=ingest")
    assert (tmp_path / "submission.csv").read_text() == "mine"


def test_a_run_that_fails_last_leaves_the_earlier_results_whole(data, cache, out, monkeypatch):
    before = contents(out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr("pipeline.workflows.run._warn_if_partial", lambda *_: 1 / 0)
        succeed("run", *quick(data, out, cache), "seed=1")
    after = contents(out)
    job, earlier = json.loads(after.pop("job.json")), json.loads(before.pop("job.json"))
    assert after == before and (job["status"], job["results_from"]) == ("failed", earlier)
    succeed("run", *quick(data, out, cache), "until=ingest")
    assert "submission.csv" in names(out / "earlier/1")


def test_a_second_run_into_one_folder_is_refused(data, cache, out):
    with writing_to(out, {}, shutil.copytree):
        before = contents(out)
        assert "another run is writing" in fail("run", *quick(data, out, cache))
        assert contents(out) == before


@pytest.mark.parametrize("folder", ["mine", "my runs/[1]", "."])
def test_hydras_run_dir_is_honoured(data, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    command = ["run", f"data.root={data}", "until=ingest", "workers=1", f"hydra.run.dir={folder}"]
    succeed(*command)
    assert (tmp_path / folder / "job.json").exists() and not (tmp_path / "outputs/run").exists()
    assert "disagree" in fail(*command, "out=elsewhere")
