"""A run that cannot fit says so early, and a dry run says what it needs."""

import shutil
from types import SimpleNamespace

import pytest

from pipeline.workflows import disk
from tests.conftest import fail, quick, succeed

TILE = "collections=[tile:xla]"
CONFIGS = 12 * 50 + 3 + 40  # of all its kernels


def leave_free(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


def test_a_run_that_cannot_fit_is_refused_before_it_ingests(data, tmp_path, monkeypatch):
    overrides = [*quick(data, tmp_path / "out", tmp_path), TILE]
    leave_free(monkeypatch, 100 * CONFIGS)  # enough for the graphs, but not for their scores
    said = fail("run", *overrides)
    assert "more on the disk of" in said and "submit.scores=false" in said
    assert not (tmp_path / "ingest").exists()
    succeed("run", *overrides, "until=featurize")
    assert "more on the disk of" in fail("run", *overrides)
    assert not (tmp_path / "train").exists()


def test_a_run_with_nothing_to_train_may_try(data, cache, run, tmp_path, monkeypatch):
    leave_free(monkeypatch, 0)
    succeed("run", *quick(data, tmp_path, cache), TILE)


@pytest.mark.parametrize(
    ("varied", "megabytes"),
    [("seed=1,2", 1 + 2 * 10 + 2 * 100), ("submit.report=true,false", 1 + 10 + 2 * 100)],
)
def test_a_sweep_counts_once_what_its_jobs_share(
    data, tmp_path, monkeypatch, a_minute_a_step, varied, megabytes
):
    sizes = {"_ROWS_AND_RULES": 1, "_MODEL": 10, "_RERANKER": 0, "_SCORE_TABLE": 100}
    for name, size in sizes.items():
        monkeypatch.setattr(disk, name, size * 1e6 / CONFIGS)
    overrides = [*quick(data, tmp_path / "out", tmp_path), TILE, "dry_run=true", varied]
    assert f"needs about {megabytes} MB more disk" in succeed("run", "-m", *overrides).out
