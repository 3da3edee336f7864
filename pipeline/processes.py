"""Ctrl-C, child processes that never outlive their parent, CPU time, and who sits at which GPU."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_seat = ContextVar("seat", default=0)
_helped = 0.0


def cpu_seconds() -> float:
    """Of this process, and of the work that a helper has done for it."""
    return time.process_time() + _helped


def count_help(seconds: float) -> None:
    global _helped
    _helped += seconds


def seat() -> int:
    """Work that runs side by side has consecutive numbers."""
    return _seat.get()


@contextmanager
def seated(number: int) -> Iterator[None]:
    token = _seat.set(number)
    try:
        yield
    finally:
        _seat.reset(token)


def follow_parent(parent: int) -> None:
    """In a child: leave Ctrl-C to the parent, and end when it does. An orphan would hold locks."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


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
    if pressed:
        signal.raise_signal(signal.SIGINT)
