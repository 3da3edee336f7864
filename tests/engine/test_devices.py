"""Sharing GPUs out, with torch's answers about them made up."""

import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from unittest import mock

import numpy as np
import pytest
import torch

import pipeline
from pipeline.engine.executor import Call
from pipeline.engine.local import Workers
from pipeline.models.device import Resources, choose_device, gpus_for, has_bfloat16
from pipeline.stages import train
from pipeline.support.processes import Demand, local_rank, with_local_rank
from tests.builders import layout_arrays, tile_arrays
from tests.conftest import fail, quick, succeed
from tests.second_device import second_device


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_90"])
    capabilities = [(7, 5), (8, 6), (12, 0)]
    capability = lambda gpu: capabilities[gpu if isinstance(gpu, int) else gpu.index]  # noqa: E731
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    return capabilities


@pytest.mark.parametrize(
    ("device", "indices", "at_once"),
    [
        ("auto", [0, 1, 2, 0], 6),
        ("cuda", [0, 1, 2, 0], 6),
        ("cuda:1", [1] * 4, 2),
        ("cpu", [None] * 4, 8),
    ],
)
def test_ranks_go_round_the_gpus(three_gpus, device, indices, at_once):
    def index(number):
        with with_local_rank(number):
            return choose_device(device).index

    assert [index(number) for number in range(4)] == indices
    with mock.patch("pipeline.engine.local.cpu_count", return_value=8):
        workers = Workers(None, gpus_for(device))
    assert workers.side_by_side(Resources(device, 1, 1, 1).demand) == at_once


@pytest.mark.parametrize(("device", "place"), [("auto", "on 3 GPUs"), ("cpu", "on the CPU")])
def test_a_run_says_where_it_trains(three_gpus, data, cache, tmp_path, device, place):
    untrained = [f"device={device}", "member=99"]
    assert place in succeed("run", *quick(data, tmp_path, cache), *untrained).err


def test_lightgbm_claims_no_gpu_and_is_reused_without_one(three_gpus, data, tmp_path):
    overrides = [*quick(data, tmp_path, tmp_path), "collections=[tile:xla]", "model=lightgbm"]
    overrides += ["train.steps=2", "rerank=none", "until=predict"]
    assert "on the CPU" in succeed("run", *overrides, "device=cuda").err  # these GPUs would fail
    assert "computed" not in succeed("run", *overrides).err


def test_a_gpu_without_kernels_is_passed_over(three_gpus):
    three_gpus[0] = (6, 0)
    assert (choose_device("auto").index, gpus_for("auto")) == (1, 2)
    three_gpus[1:] = (7, 0), (6, 1)
    assert choose_device("auto").type == "cpu"
    for name in ("cuda", "cuda:1"):
        with pytest.raises(pipeline.InputError, match=r"no kernels.*use device=cpu"):
            choose_device(name)


def test_bfloat16_is_asked_of_the_members_own_gpu(three_gpus):
    assert [has_bfloat16(choose_device(f"cuda:{i}")) for i in range(2)] == [False, True]


def test_a_child_that_lost_cuda_scores_on_the_cpu(run, monkeypatch):
    expected = pipeline.load(run.out).score(tile_arrays())
    with second_device() as device:
        bundle = pipeline.load(run.out, device=str(device))
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    assert (bundle.score(tile_arrays()) == expected).all()
    assert {kind for _, kind, at in bundle._ranker._loaded if at != device} == {"tile"}


def test_the_second_device_has_a_gpus_rules():
    with second_device() as device:
        there = torch.ones(2).to(device)
        assert there.is_cuda and not there.is_cpu and there.cpu().is_cpu
        assert (there + torch.ones(2, device=there.device)).cpu().numpy().sum() == 4
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.from_numpy(np.ones(2))
        with pytest.raises(TypeError, match="read as an array"):
            (2 * there).numpy()


@pytest.mark.parametrize("model", ["shared", "tgraph", "baseline", "gst"])
def test_training_scoring_and_compression_keep_to_the_device(model, data, tmp_path):
    with second_device() as device:
        short = [f"device={device}", "train.steps=2", "train.validation.times=1"]
        few = ["rerank=none", f"model={model}", "model.width=8", "train.layout.configs=8"]
        succeed("run", *quick(data, tmp_path / "run", tmp_path), *short, *few)
        if model != "shared":
            return
        pipeline.load(tmp_path / "run", device=str(device)).cost_model(layout_arrays()).explain(0)
        places = [
            f"data.root={data}",
            f"out={tmp_path / 'small'}",
            f"cache={tmp_path}",
            "workers=1",
        ]
        chain = "compress.chain=[distill,channels,layers,connections,qat]"
        cheap = [chain, "compress.compare=false", "compress.teaching.configs=20"]
        succeed("compress", f"bundle={tmp_path / 'run'}", *places, *short, *cheap)


def occupy(folder):
    """Fails if another call has the same local_rank at the same time."""
    (folder / str(local_rank())).mkdir()
    time.sleep(0.2)
    (folder / str(local_rank())).rmdir()
    return local_rank(), os.getpid()


def test_only_as_many_tasks_run_as_the_device_can_take(tmp_path):
    def results(function, count, demand):
        calls = deque(Call(function, demand) for _ in range(count))
        return {result for _, result in workers.results(calls)}

    with mock.patch("pipeline.engine.local.cpu_count", return_value=3):
        workers, half = Workers(None, gpus=1), Demand(gpus=0.5)
    try:
        results(os.getpid, 7, Demand())
        found = results(partial(occupy, tmp_path), 7, half)
        found |= results(partial(occupy, tmp_path), 1, half)
        assert sorted(rank for rank, _ in found) == [0, 1]  # each has one process
    finally:
        workers.close(kill=True)
    assert Workers(5, gpus=1).side_by_side(half) == 5


def test_calls_on_the_cpu_do_not_keep_a_later_one_from_the_gpu(monkeypatch):
    monkeypatch.setattr("pipeline.engine.local.cpu_count", lambda: 3)
    monkeypatch.setattr("pipeline.engine.local.process_pool", lambda n, *_: ThreadPoolExecutor(n))
    gpu_was_used = Event()
    calls = deque(Call(partial(gpu_was_used.wait, 10), Demand()) for _ in range(8))
    calls.insert(2, Call(os.getpid, Demand()))  # it ends while the first two hold their ranks
    results = Workers(None, gpus=1).results(calls)
    next(results)
    calls.append(Call(gpu_was_used.set, Demand(gpus=0.5)))
    assert [result for _, result in results].count(True) == 8


def test_a_single_call_on_a_gpu_runs_in_a_worker():
    workers = Workers(2, gpus=1)
    try:
        ((_, process),) = workers.results(deque([Call(os.getpid, Demand())]))
        assert process == os.getpid()
        ((_, process),) = workers.results(deque([Call(os.getpid, Demand(gpus=0.5))]))
        assert process != os.getpid()
    finally:
        workers.close(kill=True)


@pytest.mark.parametrize(("device", "copies"), [("cuda:1", 2), ("cpu", 1)])
def test_rehearsals_share_a_gpu_as_the_networks_will(
    device, copies, run, three_gpus, data, cache, tmp_path, a_minute_a_step, monkeypatch
):
    def run_here(_, waiting):
        side_by_side.append(len(waiting))
        while waiting:
            call = waiting.popleft()
            yield call, call.function()

    side_by_side = []
    monkeypatch.setattr(Workers, "results", run_here)
    succeed("run", *quick(data, tmp_path, cache), "dry_run=true", "workers=2", f"device={device}")
    assert max(side_by_side) == copies


def test_a_build_without_cuda_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(pipeline.InputError, match=r"has no CUDA.*without CPU=1"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_gpu_that_runs_out_of_memory_gives_one_message(error, data, run, tmp_path, monkeypatch):
    def full(*_, **__):
        raise error

    monkeypatch.setattr(train, "fit_network", full)
    said = fail("run", *quick(data, tmp_path, tmp_path / "cache"), "collections=[tile:xla]")
    assert "GPU ran out of memory. Lower memory_mb" in said
    monkeypatch.setattr("pipeline.models.inference.score_examples", full)
    with pytest.raises(pipeline.InputError, match="GPU ran out of memory"):
        pipeline.load(run.out).score(data / "npz/tile/xla/test/kernel13.npz")
