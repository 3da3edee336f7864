"""Worker processes that start when needed, and end with their parent however that ends."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any, TypeVar

from joblib import cpu_count

from pipeline.support import plugins
from pipeline.support.errors import LESS_MEMORY, InputError
from pipeline.support.processes import (
    interrupts_held,
    local_rank,
    make_waits_interruptible,
    process_pool,
    with_local_rank,
)
from pipeline.support.progress import log_to_terminal

T = TypeVar("T")

_MOST_BY_DEFAULT = 8  # each holds its own torch and its own memory budget
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
# Or glibc hands each step's tensors back to the system, and the next step faults them in again.
_KEEP_FREED = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
# Its caches of small chunks keep freed tensors from merging, and the heap then grows without end.
_MERGE_FREED = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"}


class Workers:
    def __init__(self, count: int | None) -> None:
        self.count = count or min(cpu_count(), _MOST_BY_DEFAULT)
        self._count_was_given = bool(count)
        self._pools: dict[int | None, Any] = {}  # None has the workers that use no GPU
        self._submitted: dict[Future[Any], int] = {}  # each one's local rank

    def side_by_side(self, at_once: int | None) -> int:
        """`at_once` is what a device can take. A number of workers that was asked for overrules."""
        return self.count if self._count_was_given else min(at_once or self.count, self.count)

    def results(self, calls: Sequence[Callable[[], T]], at_once: int | None = None) -> Iterator[T]:
        """In the order in which the calls end."""
        make_waits_interruptible()
        try:
            if self.count == 1 or len(calls) < (1 if self._pools or at_once else 2):
                yield from (call() for call in calls)
            else:
                yield from self._in_pool(iter(calls), at_once)
        except BrokenProcessPool:
            raise InputError(
                f"a worker process was killed, most likely for lack of memory. {LESS_MEMORY}"
            ) from None

    def close(self, *, kill: bool) -> None:
        # loky prints a traceback if it is killed with calls that it has not yet handed on.
        while not all(future.running() or future.done() for future in self._submitted):
            time.sleep(0.01)
        for pool in self._pools.values():
            pool.shutdown(kill_workers=kill)

    def _pool(self, rank: int | None) -> Any:
        """A process keeps its peak of GPU memory, so each rank on a device has one of its own."""
        if rank not in self._pools:
            start = partial(_start_worker, list(plugins.allowed().values()))
            count = self.count if rank is None else 1
            self._pools[rank] = process_pool(count, _ONE_THREAD | _KEEP_FREED | _MERGE_FREED, start)
        return self._pools[rank]

    def _in_pool(self, calls: Iterator[Callable[[], T]], at_once: int | None) -> Iterator[T]:
        # Without a device to share, as many wait as loky hands on at once.
        ranks, first = self.side_by_side(at_once) if at_once else 2 * self.count, local_rank()
        while True:
            free = sorted(set(range(first, first + ranks)) - set(self._submitted.values()))
            with interrupts_held():  # so that Ctrl-C cannot hit a worker that is starting
                for number, call in zip(free, calls, strict=False):
                    pool = self._pool(number if at_once else None)
                    self._submitted[pool.submit(_call_with_rank, number, call)] = number
            if not self._submitted:
                return
            for future in wait(self._submitted, return_when=FIRST_COMPLETED).done:
                del self._submitted[future]
                yield future.result()


def _call_with_rank(number: int, call: Callable[[], T]) -> T:
    with with_local_rank(number):
        return call()


def _start_worker(allowed: Sequence[plugins.Plugin]) -> None:
    plugins.adopt(allowed)
    log_to_terminal()
