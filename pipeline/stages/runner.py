"""Running a stage's tasks: the cached ones not at all, and the others on every core."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from pipeline.errors import InputError
from pipeline.progress import log, log_to_terminal, track
from pipeline.stages.cache import Task

_MOST_WORKERS_BY_DEFAULT = 8  # each holds its own torch and its own memory budget
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
# Or glibc hands each step's tensors back to the system, and the next step faults them in again.
_KEEP_FREED = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}


class Runner:
    def __init__(self, workers: int | None) -> None:
        self.workers = workers or min(cpu_count(), _MOST_WORKERS_BY_DEFAULT)
        self.stages: dict[str, dict[str, float]] = {}
        self._pool: Any = None
        self._ready: set[str] = set()

    def run(self, stage: str, tasks: Iterable[Task]) -> None:
        began = time.monotonic()
        wanted = {task.key: task for task in tasks if task.key not in self._ready}
        if not wanted:
            return
        missing = [task for task in wanted.values() if not task.is_cached()]
        built = sum(track(self._ensure(missing), stage, len(missing)))
        self._ready |= set(wanted)
        seconds, reused = time.monotonic() - began, len(wanted) - built
        if built:
            log.info("%s: %d computed, %d reused, %.1f s", stage, built, reused, seconds)
        else:
            log.info("%s: reused from the cache", stage)
        totals = self.stages.setdefault(stage, {"computed": 0, "reused": 0, "seconds": 0})
        for name, amount in [("computed", built), ("reused", reused), ("seconds", seconds)]:
            totals[name] += amount

    def close(self, *, kill: bool) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=kill)

    def _ensure(self, tasks: Sequence[Task]) -> Iterator[bool]:
        if self.workers == 1 or len(tasks) < (1 if self._pool else 2):
            yield from (task.ensure() for task in tasks)
            return
        # loky replaces a worker that has grown, as one does on importing torch. No work is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
        self._pool = self._pool or ProcessPoolExecutor(
            self.workers,
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=_ONE_THREAD | _KEEP_FREED,
        )
        try:
            for future in as_completed([self._pool.submit(task.ensure) for task in tasks]):
                yield future.result()
        except BrokenProcessPool:
            raise InputError(
                "a worker process was killed, most likely for lack of memory. Lower workers or "
                "memory_mb; the same command resumes the run."
            ) from None


@contextmanager
def running(workers: int | None) -> Iterator[Runner]:
    runner, failed = Runner(workers), True
    try:
        yield runner
        failed = False
    finally:
        runner.close(kill=failed)


def _start_worker(parent: int) -> None:
    def end_with_parent() -> None:  # an orphan would go on holding its cache locks
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=end_with_parent, daemon=True).start()
    log_to_terminal()
