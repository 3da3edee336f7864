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
from functools import cache
from multiprocessing import get_context, resource_tracker
from typing import Any

import psutil

_SECONDS_BETWEEN_MEMORY_CHECKS = 0.01  # seconds
# glibc's caches of small chunks keep freed tensors from merging, so the heap grows without end.
_NO_CHUNK_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
_local_rank = ContextVar("local_rank", default=0)
_helper_cpu_seconds = 0.0


@dataclass(frozen=True)
class Demand:
    """The CPUs, GPUs and memory that one task takes while it runs."""

    cpus: int = 1
    gpus: float = 0
    memory: float = 2**30  # bytes


def collect_garbage_less_often() -> None:
    """Raise Python's threshold, at which collecting takes a fifth of the time to import torch."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or exiting takes a second, to collect torch's objects


def lean_heap() -> dict[str, str]:
    """Return the environment variables that keep the heap of a training process small.

    glibc reads them only when the process starts.
    """
    tunables = []
    if user_tunables := os.environ.get("GLIBC_TUNABLES"):
        tunables.append(user_tunables)
    if not has_lean_heap():
        tunables.append(_NO_CHUNK_CACHES)
    return {
        "GLIBC_TUNABLES": ":".join(tunables),
        # Without these, each step's tensors go back to the system, and the next faults them in.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**27),
    }


def has_lean_heap() -> bool:
    return sys.platform != "linux" or _NO_CHUNK_CACHES in os.environ.get("GLIBC_TUNABLES", "")


def cpu_seconds() -> float:
    """Return the CPU time of this process, and of the work that helper processes did for it."""
    return time.process_time() + _helper_cpu_seconds


def add_cpu_seconds(seconds: float) -> None:
    global _helper_cpu_seconds
    _helper_cpu_seconds += seconds


def local_rank() -> int:
    """Return this task's number among those that run side by side, which decides its GPU."""
    return _local_rank.get()


@contextmanager
def with_local_rank(number: int) -> Iterator[None]:
    token = _local_rank.set(number)
    try:
        yield
    finally:
        _local_rank.reset(token)


@cache
def can_start_pools() -> bool:
    """Tell whether the system has the semaphores that a pool needs. On Linux they need /dev/shm."""
    try:
        get_context("fork").Lock()  # in this context, a lock starts no tracker process
    except (OSError, ImportError):
        return False
    return True


def process_pool(count: int, env: dict[str, str], initializer: Callable[[], object]) -> Any:
    """Start a pool of `count` workers that leave Ctrl-C to their parent, and end when it does.

    Orphaned workers would go on holding locks.
    """
    from joblib.externals.loky import ProcessPoolExecutor  # slow to import
    from joblib.externals.loky.backend import resource_tracker as loky_tracker

    # Starting a tracker unblocks Ctrl-C, which a caller may have blocked.
    with hold_interrupts():
        loky_tracker.ensure_running()
        resource_tracker.ensure_running()
    # loky replaces a worker that has grown by 300 MB. No work is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    return ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=(os.getpid(), initializer), env=env
    )


def _start_worker(parent_pid: int, initializer: Callable[[], object]) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    collect_garbage_less_often()
    initializer()


def make_waits_interruptible() -> None:
    """Let Ctrl-C end a wait. Importing polars makes the system resume the wait instead."""
    signal.siginterrupt(signal.SIGINT, True)


@contextmanager
def hold_interrupts() -> Iterator[None]:
    """Delay Ctrl-C until after the block. Children that start in it begin with Ctrl-C blocked."""
    was_pressed = False

    def note_interrupt(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True

    # The mask is per thread, and any other thread could take the signal: hence the handler too.
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = signal.signal(signal.SIGINT, note_interrupt) if is_main_thread else None
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        if is_main_thread:
            signal.signal(signal.SIGINT, previous_handler)  # this makes waits interruptible too
        if was_pressed:  # also after an error, which Ctrl-C may have caused
            signal.raise_signal(signal.SIGINT)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, so that the block can clean up.

    A signal that is ignored, as under `nohup`, stays ignored.
    """
    fatal_signals = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in fatal_signals:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal_signals:
            signal.signal(number, signal.SIG_DFL)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


@contextmanager
def peak_memory() -> Iterator[Callable[[], int]]:
    """Yield a function that returns the most bytes that this process has held in the block."""
    peak = resident_bytes()
    done = threading.Event()

    def poll_memory() -> None:
        nonlocal peak
        while not done.wait(_SECONDS_BETWEEN_MEMORY_CHECKS):
            peak = max(peak, resident_bytes())

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield lambda: max(peak, resident_bytes())
    finally:
        done.set()
