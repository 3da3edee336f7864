import os
import sys
from collections import deque

import pytest

from pipeline.cli import main
from pipeline.engine.executor import Call
from pipeline.engine.local import Workers
from pipeline.support.processes import Demand, has_lean_heap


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
