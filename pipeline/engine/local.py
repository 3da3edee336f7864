"""`executor=local`: worker processes that start when needed, and end with their parent."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module
from multiprocessing import current_process
from typing import Any, TypeVar

from joblib import cpu_count

from pipeline.engine.executor import Call, start_worker, worker_environment
from pipeline.support import plugins
from pipeline.support.errors import LESS_MEMORY, InputError
from pipeline.support.processes import (
    Demand,
    has_lean_heap,
    interrupts_held,
    local_rank,
    make_waits_interruptible,
    process_pool,
    with_local_rank,
)

T = TypeVar("T")

_MOST_BY_DEFAULT = 8  # each holds its own torch and its own memory budget


class Workers:
    place = "on this machine"

    def __init__(self, count: int | None, gpus: int = 0, preload: Sequence[str] = ()) -> None:
        """loky replaces a worker that has grown by 300 MB, so large modules are loaded first."""
        self._preload = preload
        self.count, self.gpus = count or min(cpu_count(), _MOST_BY_DEFAULT), gpus
        self._count_was_given = bool(count)
        self._pools: dict[int | None, Any] = {}  # None has the workers that use no GPU
        self._submitted: dict[Future[Any], tuple[int, Call]] = {}  # each with its local rank

    def side_by_side(self, demand: Demand) -> int:
        """A number of workers that was asked for overrules what the GPUs can take."""
        if self._count_was_given or not demand.gpus:
            return self.count
        return min(int(self.gpus / demand.gpus), self.count)

    def results(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        make_waits_interruptible()
        try:
            while waiting and not self._needs_pool(waiting):
                call = waiting.popleft()
                yield call, call.function()
            yield from self._in_pool(waiting)
        except BrokenProcessPool:
            raise InputError(
                f"a worker process was killed, most likely for lack of memory. {LESS_MEMORY}"
            ) from None

    def result(self, function: Callable[[], T], demand: Demand) -> T:
        return function()

    def close(self, *, kill: bool) -> None:
        # loky prints a traceback if it is killed with calls that it has not yet handed on.
        while not all(future.running() or future.done() for future in self._submitted):
            time.sleep(0.01)
        for pool in self._pools.values():
            pool.shutdown(kill_workers=kill)

    def _needs_pool(self, waiting: deque[Call]) -> bool:
        """A single call on the CPU is not worth starting one, unless this heap would grow."""
        if waiting[0].demand != Demand() and not has_lean_heap():  # a network, in a user's program
            return not current_process().daemon  # which may have no children
        return self.count > 1 and bool(waiting[0].demand.gpus or self._pools or len(waiting) > 1)

    def _pool(self, rank: int | None) -> Any:
        """A process keeps its peak of GPU memory, so each rank on a device has one of its own."""
        if rank not in self._pools:
            start = partial(_start, list(plugins.allowed().values()), self._preload)
            count = self.count if rank is None else 1
            self._pools[rank] = process_pool(count, worker_environment(), start)
        return self._pools[rank]

    def _in_pool(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        while waiting or self._submitted:
            with interrupts_held():  # so that Ctrl-C cannot hit a worker that is starting
                while waiting and (rank := self._free_rank(waiting[0].demand)) is not None:
                    call = waiting.popleft()
                    pool = self._pool(rank if call.demand.gpus else None)
                    self._submitted[pool.submit(_with_rank, rank, call.function)] = rank, call
            for future in wait(self._submitted, return_when=FIRST_COMPLETED).done:
                yield self._submitted.pop(future)[1], future.result()

    def _free_rank(self, demand: Demand) -> int | None:
        # Without a GPU to share, as many calls wait as loky hands on at once.
        count = self.side_by_side(demand) if demand.gpus else 2 * self.count
        ranks = set(range(local_rank(), local_rank() + count))
        return min(ranks - {rank for rank, _ in self._submitted.values()}, default=None)


def _start(allowed: Sequence[plugins.Plugin], preload: Sequence[str]) -> None:
    start_worker(allowed)
    for name in preload:
        import_module(name)


def _with_rank(number: int, function: Callable[[], T]) -> T:
    with with_local_rank(number):
        return function()
