"""Worker pools that never outlive their parent, Ctrl-C, CPU time and memory, and local ranks."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import Any

import psutil

_MEMORY_CHECKED_EVERY = 0.01  # seconds
# glibc's caches of small chunks keep freed tensors from merging, so the heap grows without end.
_MERGE_FREED = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
_local_rank = ContextVar("local_rank", default=0)
_of_helpers = 0.0


@dataclass(frozen=True)
class Demand:
    """What one task takes of a machine while it runs."""

    cpus: int = 1
    gpus: float = 0
    memory: float = 2**30  # bytes


def collect_garbage_less_often() -> None:
    """At Python's own threshold, a fifth of the time of importing torch goes to collecting."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or exiting takes a second, to collect torch's objects


def lean_heap() -> dict[str, str]:
    """Variables for a process that trains. glibc reads them only when the process starts."""
    tunables = [os.environ.get("GLIBC_TUNABLES"), *[_MERGE_FREED] * (not has_lean_heap())]
    return {
        "GLIBC_TUNABLES": ":".join(filter(None, tunables)),
        # Or each step's tensors go back to the system, and the next step faults them in again.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**27),
    }


def has_lean_heap() -> bool:
    return sys.platform != "linux" or _MERGE_FREED in os.environ.get("GLIBC_TUNABLES", "")


def cpu_seconds() -> float:
    """Of this process, and of the work that a helper has done for it."""
    return time.process_time() + _of_helpers


def add_cpu_seconds(seconds: float) -> None:
    global _of_helpers
    _of_helpers += seconds


def local_rank() -> int:
    """Work that runs side by side has consecutive ranks, by which it shares the GPUs out."""
    return _local_rank.get()


@contextmanager
def with_local_rank(number: int) -> Iterator[None]:
    token = _local_rank.set(number)
    try:
        yield
    finally:
        _local_rank.reset(token)


def process_pool(count: int, env: dict[str, str], initializer: Callable[[], object]) -> Any:
    """Its workers leave Ctrl-C to the parent, and end when that does: orphans would hold locks."""
    from joblib.externals.loky import ProcessPoolExecutor  # slow to import
    from joblib.externals.loky.backend import resource_tracker as loky_tracker

    # Starting a tracker unblocks Ctrl-C, which would undo a caller's `interrupts_held`.
    with interrupts_held():
        loky_tracker.ensure_running()
        resource_tracker.ensure_running()
    # loky replaces a worker that has grown by 300 MB. No work is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    arguments = os.getpid(), initializer
    return ProcessPoolExecutor(count, initializer=_start_worker, initargs=arguments, env=env)


def _start_worker(parent: int, initializer: Callable[[], object]) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    collect_garbage_less_often()
    initializer()


def make_waits_interruptible() -> None:
    """Importing polars makes the system resume a wait after Ctrl-C, so Python never sees it."""
    signal.siginterrupt(signal.SIGINT, True)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Ctrl-C takes effect after the block. Children that start in it begin with Ctrl-C blocked."""
    pressed: list[int] = []
    handles = threading.current_thread() is threading.main_thread()
    # The mask is per thread, and any other thread could take the signal: hence the handler too.
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(1)) if handles else None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if handles:
            signal.signal(signal.SIGINT, handler)  # this makes waits interruptible too
        if pressed:  # also after an error, which Ctrl-C may have caused
            signal.raise_signal(signal.SIGINT)


@contextmanager
def exiting_on_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP raise SystemExit, so that the block can clean up. `nohup` is respected."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


@contextmanager
def peak_memory() -> Iterator[Callable[[], int]]:
    """Gives a function that says how many bytes this process held at most in the block."""
    peak, done = resident_bytes(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(_MEMORY_CHECKED_EVERY):
            peak = max(peak, resident_bytes())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda: max(peak, resident_bytes())
    finally:
        done.set()
