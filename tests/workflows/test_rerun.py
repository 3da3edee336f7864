"""A run that would write the same results again leaves them in place, and only such a run."""

import shutil

import pytest

from pipeline.stages import evaluate
from pipeline.workflows import forecast
from tests.builders import copy_of
from tests.conftest import quick, succeed
from tests.runs import computed, read, rows

REUSED = "has these results already"


@pytest.fixture
def command(data, cache, run, tmp_path):
    return ["run", *quick(data, tmp_path, cache), "collections=[tile:xla]"]


def test_a_rerun_measures_and_rehearses_nothing(command, tmp_path, monkeypatch):
    first = succeed(*command)
    files = read(tmp_path / "job.json")["files"]
    monkeypatch.delattr(evaluate, "measure_graphs")
    monkeypatch.delattr(forecast, "rehearse")
    monkeypatch.setattr(forecast, "_ANNOUNCE_FROM", 1)
    for _ in range(2):
        again = succeed(*command)
        assert again.out == first.out and REUSED in again.err
    assert read(tmp_path / "job.json")["files"] == files and not computed(tmp_path)


def test_a_result_that_was_edited_or_deleted_is_written_again(command, tmp_path):
    succeed(*command)
    for pattern in ["submission.csv", "bundle/*.safetensors"]:
        path = next(tmp_path.glob(pattern))
        content = path.read_bytes()
        path.write_text("mine")
        succeed(*command)
        assert path.read_bytes() == content
    assert (tmp_path / "earlier/1/submission.csv").read_text() == "mine"
    (tmp_path / "valid.csv").unlink()
    succeed(*command)
    assert (tmp_path / "valid.csv").exists()


def test_other_settings_or_data_give_new_results(data, cache, run, tmp_path):
    root = copy_of(data, tmp_path)
    out = tmp_path / "out"
    command = ["run", *quick(root, out, cache), "collections=[tile:xla]"]
    succeed(*command, "submit.valid_csv=false")
    succeed(*command)
    assert (out / "valid.csv").exists()
    (root / "sample_submission.csv").write_text("ID,TopConfigs\ntile:xla:kernel13,0;1;2;3;4\n")
    succeed(*command)
    assert list(rows(out / "submission.csv")) == ["tile:xla:kernel13", "tile:xla:kernel12"]
    tested = root / "npz/tile/xla/test"
    shutil.move(tested / "kernel12.npz", tested / "kernel14.npz")
    succeed(*command)
    assert "tile:xla:kernel14" in rows(out / "submission.csv")


def test_a_report_that_failed_is_tried_again(command, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.workflows.run.write_run_report", lambda *_: 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            succeed(*command, "submit.report=true")
