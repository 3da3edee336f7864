import errno
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

from pipeline.engine.run_folder import open_draft
from tests.builders import copy_of
from tests.conftest import fail, quick, succeed
from tests.runs import read

TILE = "collections=[tile:xla]"
STORED = Path(__file__).parents[1] / "stored/format1/run"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def names(folder):
    return {path.name for path in folder.glob("[!.]*")}


@pytest.fixture
def out(run, tmp_path):
    return shutil.copytree(run.out, tmp_path / "out")


def test_an_earlier_run_is_kept_whole_unless_it_is_the_same(run, data, cache, out):
    (out / "notes.txt").write_text("mine")
    trial = ["run", *quick(data, out, cache), TILE]
    assert f"in {out}/earlier/1" in succeed(*trial).err
    assert contents(out / "earlier/1") == contents(run.out) and (out / "notes.txt").exists()
    succeed(*trial)
    assert names(out / "earlier") == {"1"}


def test_a_run_without_results_leaves_the_folder_as_it_is(run, data, cache, out):
    (out / ".draft").mkdir()
    (out / ".draft/notes.txt").write_text("mine")
    before = contents(out)
    said = succeed("run", *quick(data, out, cache), "until=featurize").err
    assert contents(out) == before and "keeps the earlier ones" in said


def test_a_backup_that_fills_the_disk_leaves_no_part_of_itself(run, data, cache, out, monkeypatch):
    def copy_until_full(source, target):
        if source.name == "bundle.json":
            raise OSError(errno.ENOSPC, "No space left on device", target)
        shutil.copyfile(source, target)

    command = ["run", *quick(data, out, cache), TILE]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copy2", copy_until_full)
        assert f"error: {out}: No space left on device; free some" in fail(*command)
    assert contents(out).keys() == contents(run.out).keys()
    succeed(*command)
    assert names(out / "earlier") == {"1"} and contents(out / "earlier/1") == contents(run.out)


@pytest.mark.parametrize(
    ("command", "presenter", "results"),
    [
        ("run", "workflows.run.write_run_report", {"submission.csv", "bundle"}),
        ("cv", "workflows.cv.write_cv_report", {"cv.json"}),
        ("compress", "tools.compress.report.write_page", {"compress.json", "bundle"}),
    ],
)
def test_a_failing_report_loses_no_result(command, presenter, results, run, data, cache, tmp_path):
    common = [*quick(data, tmp_path, cache), TILE, "submit.report=true"]
    overrides = {
        "run": common,
        "cv": [*common, "rerank=none", "train.steps=2", "cv.seeds=1", "cv.folds=2"],
        "compress": [*common[:3], TILE, "workers=1", f"bundle={run.out}", "compress.chain=[int8]"],
    }
    with mock.patch(f"pipeline.{presenter}", side_effect=MemoryError):
        fail(command, *overrides[command])
    job = read(tmp_path / "job.json")
    assert job["status"] == "done" and results <= names(tmp_path) & set(job["files"])


def test_compressing_into_a_runs_folder_keeps_its_bundle(run, data, cache, out):
    places = [f"data.root={data}", f"out={out}", f"cache={cache}", "workers=1"]
    succeed("compress", f"bundle={run.out}", *places, "compress=int8", TILE)
    assert contents(out / "earlier/1") == contents(run.out)


def test_the_users_own_files_are_never_lost(data, cache, tmp_path):
    own = {"config.yaml", "submission.csv", "metrics.json", "job.json", "plan.json"}
    for name in own:
        (tmp_path / name).write_text('{"mine": 1}')
    for last in ("dry_run=true", "seed=0"):
        succeed("run", *quick(data, tmp_path, cache), TILE, last)
    kept = contents(tmp_path / "earlier")
    assert {Path(name).name for name, content in kept.items() if b"mine" in content} == own


def test_a_file_that_was_moved_from_another_run_is_kept(run, data, cache, tmp_path):
    shutil.copy2(run.out / "metrics.json", tmp_path)  # with its mark
    succeed("run", *quick(data, tmp_path, cache), TILE)
    assert contents(tmp_path / "earlier/1") == {"metrics.json": contents(run.out)["metrics.json"]}


def test_a_run_without_test_files_leaves_no_old_submission(run, data, cache, out, tmp_path):
    root = copy_of(data, tmp_path)
    for folder in list(root.glob("npz/**/test")):
        shutil.rmtree(folder)
    succeed("run", *quick(root, out, cache))
    assert not (out / "submission.csv").exists()
    assert contents(out / "earlier/1")["submission.csv"] == contents(run.out)["submission.csv"]


def test_a_folder_of_format_1_is_set_aside_whole(data, cache, tmp_path):
    out = shutil.copytree(STORED, tmp_path / "out")
    succeed("run", *quick(data, out, cache), TILE)
    assert contents(out / "earlier/1").keys() == contents(STORED).keys()


def test_files_that_no_run_wrote_stay(data, cache, tmp_path):
    (tmp_path / "submission.csv").write_text("mine")
    for _ in range(2):
        succeed("run", *quick(data, tmp_path, cache), "until=ingest")
    assert (tmp_path / "submission.csv").read_text() == "mine"


def test_a_run_that_fails_last_leaves_the_earlier_results_whole(data, cache, out, monkeypatch):
    before = contents(out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr("pipeline.stages.submit.warn_if_kaggle_would_refuse", lambda *_: 1 / 0)
        succeed("run", *quick(data, out, cache), TILE)
    after = contents(out)
    job, earlier = json.loads(after.pop("job.json")), json.loads(before.pop("job.json"))
    assert after == before and (job["status"], job["results_from"]) == ("failed", earlier)
    succeed("run", *quick(data, out, cache), TILE)
    assert "submission.csv" in names(out / "earlier/1")


def test_a_second_run_into_one_folder_is_refused(data, cache, out):
    with open_draft(out, {}, shutil.copytree):
        before = contents(out)
        assert "another run is writing" in fail("run", *quick(data, out, cache))
        assert contents(out) == before


def test_the_cache_may_lie_in_the_runs_own_folder(data, tmp_path):
    succeed("run", *quick(data, tmp_path, tmp_path), "until=ingest")
    assert (tmp_path / "ingest").is_dir() and (tmp_path / "job.json").is_file()
