"""Sharing GPUs out, with torch's answers about them made up."""

import logging
import time
from functools import partial
from unittest import mock

import pytest
import torch

import pipeline
from pipeline.engine.workers import Workers
from pipeline.models.device import Resources, choose_device
from pipeline.stages import train
from pipeline.support.processes import local_rank, with_local_rank
from pipeline.workflows.trials import members_of
from tests.conftest import fail, quick
from tests.networks import configured


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)


@pytest.mark.parametrize(
    ("device", "indices", "at_once"),
    [
        ("auto", [0, 1, 2, 0], 6),
        ("cuda", [0, 1, 2, 0], 6),
        ("cuda:1", [1] * 4, 2),
        ("cpu", [None] * 4, None),
    ],
)
def test_seats_go_round_the_gpus(three_gpus, device, indices, at_once):
    def index(number):
        with with_local_rank(number):
            return choose_device(device).index

    assert [index(number) for number in range(4)] == indices
    assert Resources(device, 1, 1, 1).at_once == at_once


def test_a_run_says_where_it_trains(three_gpus, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pipeline"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "pipeline"):
        members_of([], configured("device=auto"))
        members_of([], configured())
    assert "on 3 GPUs" in caplog.text and "on the CPU" in caplog.text


def occupy(folder):
    """Fails if another call has the same local_rank at the same time."""
    (folder / str(local_rank())).mkdir()
    time.sleep(0.2)
    (folder / str(local_rank())).rmdir()
    return local_rank()


def test_only_as_many_tasks_run_as_the_device_can_take(tmp_path):
    with mock.patch("pipeline.engine.workers.cpu_count", return_value=3):
        workers = Workers(None)
    try:
        assert set(workers.results([partial(occupy, tmp_path)] * 7, at_once=2)) == {0, 1}
    finally:
        workers.close(kill=True)
    assert Workers(5).side_by_side(2) == 5


def test_a_gpu_that_runs_out_of_memory_gives_one_message(data, run, tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(train, "fit_network", full)
    said = fail("run", *quick(data, tmp_path, tmp_path / "cache"), "collections=[tile:xla]")
    assert "GPU ran out of memory. Lower memory_mb" in said
    monkeypatch.setattr("pipeline.models.inference.score", full)
    with pytest.raises(pipeline.InputError, match="GPU ran out of memory"):
        pipeline.load(run.out).score(data / "npz/tile/xla/test/kernel13.npz")
