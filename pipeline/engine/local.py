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
    can_start_pools,
    has_lean_heap,
    hold_interrupts,
    local_rank,
    make_waits_interruptible,
    process_pool,
    with_local_rank,
)
from pipeline.support.progress import log

T = TypeVar("T")

_MAX_DEFAULT_WORKERS = 8  # each worker holds its own torch and its own memory budget


class Workers:
    place = "on this machine"

    def __init__(self, count: int | None, gpus: int = 0, preload: Sequence[str] = ()) -> None:
        """Prepare `count` workers, each of which imports the modules `preload` when it starts.

        loky replaces a worker that has grown by 300 MB, so large modules must be loaded first.
        """
        self.count = count or min(cpu_count(), _MAX_DEFAULT_WORKERS)
        if count != 1 and not can_start_pools():
            log.warning("worker processes need a writable /dev/shm, so tasks run one at a time")
            self.count = 1
        self.gpus = gpus
        self._preload = preload
        self._count_was_given = bool(count)
        self._pools: dict[int | None, Any] = {}  # by local rank; None for the calls without a GPU
        self._submitted: dict[Future[Any], tuple[int, Call]] = {}  # each with its local rank

    def side_by_side(self, demand: Demand) -> int:
        # A number of workers that the user asked for overrules what the GPUs can take.
        if self._count_was_given or not demand.gpus:
            return self.count
        return min(int(self.gpus / demand.gpus), self.count)

    def results(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        make_waits_interruptible()
        try:
            while waiting and not self._needs_pool(waiting):
                call = waiting.popleft()
                yield call, call.function()
            yield from self._run_in_pools(waiting)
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

    def _needs_pool(self, waiting: deque[Call]) -> bool:
        """Tell whether the next call must go to a worker, or can run in this process."""
        demand = waiting[0].demand
        is_training = demand != Demand()
        if is_training and not has_lean_heap():  # the heap of a user's program would grow
            return can_start_pools() and not current_process().daemon  # a daemon has no children
        if self.count <= 1:
            return False
        # A single call on the CPU is not worth starting a pool.
        return bool(demand.gpus) or bool(self._pools) or len(waiting) > 1

    def _run_in_pools(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        while waiting or self._submitted:
            with hold_interrupts():  # so that Ctrl-C cannot hit a worker that is starting
                self._submit_while_ranks_are_free(waiting)
            for future in wait(self._submitted, return_when=FIRST_COMPLETED).done:
                _, call = self._submitted.pop(future)
                yield call, future.result()

    def _submit_while_ranks_are_free(self, waiting: deque[Call]) -> None:
        """Calls with a GPU and without one have separate ranks, and do not wait for each other."""
        with_gpu = [call for call in waiting if call.demand.gpus]
        without_gpu = [call for call in waiting if not call.demand.gpus]
        for calls in (with_gpu, without_gpu):
            for call in calls:
                rank = self._lowest_free_rank(call.demand)
                if rank is None:
                    break
                waiting.remove(call)
                pool = self._ensure_pool(rank if call.demand.gpus else None)
                future = pool.submit(_call_with_rank, rank, call.function)
                self._submitted[future] = (rank, call)

    def _lowest_free_rank(self, demand: Demand) -> int | None:
        # Without a GPU to share, as many calls wait as loky hands on at once.
        count = self.side_by_side(demand) if demand.gpus else 2 * self.count
        ranks = set(range(local_rank(), local_rank() + count))
        submitted = self._submitted.values()
        busy_ranks = {rank for rank, call in submitted if call.demand.gpus == demand.gpus}
        return min(ranks - busy_ranks, default=None)

    def _ensure_pool(self, rank: int | None) -> Any:
        """Return the pool for a rank on a GPU, or for None the pool that all other calls share.

        A process keeps its peak of GPU memory, so each such rank has a single process.
        """
        if rank not in self._pools:
            initializer = partial(
                _start_and_preload, list(plugins.allowed_plugins().values()), self._preload
            )
            count = self.count if rank is None else 1
            self._pools[rank] = process_pool(count, worker_environment(), initializer)
        return self._pools[rank]


def _start_and_preload(allowed_plugins: Sequence[plugins.Plugin], preload: Sequence[str]) -> None:
    start_worker(allowed_plugins)
    for name in preload:
        import_module(name)


def _call_with_rank(rank: int, function: Callable[[], T]) -> T:
    with with_local_rank(rank):
        return function()
