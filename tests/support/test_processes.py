import errno
import os
import sys
from collections import deque
from unittest import mock

import pytest

from pipeline.cli import main
from pipeline.engine.executor import Call
from pipeline.engine.local import Workers
from pipeline.models.trees import lightgbm_process
from pipeline.support.processes import Demand, can_start_pools, has_lean_heap
from tests.conftest import CASES, quick, succeed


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


@pytest.fixture
def _without_semaphores(monkeypatch):
    """Fail as a system without /dev/shm does."""
    lightgbm_process._stop()
    missing = mock.Mock(side_effect=FileNotFoundError(errno.ENOENT, "No such file or directory"))
    monkeypatch.setattr("multiprocessing.synchronize.SemLock.__init__", missing)
    monkeypatch.setattr("joblib.externals.loky.backend.synchronize.SemLock.__init__", missing)
    can_start_pools.cache_clear()
    yield
    can_start_pools.cache_clear()


@pytest.mark.usefixtures("_without_semaphores")
def test_without_semaphores_everything_runs_in_one_process(data, tmp_path):
    overrides = [*quick(data, tmp_path, tmp_path / "cache"), "collections=[tile:xla]"]
    said = succeed("run", *overrides, "workers=2", "train.steps=2").err
    assert "/dev/shm" in said and "rerank (fit): 1 computed" in said
    assert sys.modules["matplotlib"]
    succeed("convert", CASES / "sharded/program.mlir", "-o", tmp_path)
