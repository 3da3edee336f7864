"""What the runner asks of the place where tasks run. `local.py` and `cluster.py` provide it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pipeline.support import plugins
from pipeline.support.processes import Demand, lean_heap
from pipeline.support.progress import log_to_terminal

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[[], Any]
    demand: Demand


class Executor(Protocol):
    place: str  # for messages, as in "on this machine"

    @property
    def gpus(self) -> int:
        """Return the number of GPUs that the tasks can use."""

    def side_by_side(self, demand: Demand) -> int:
        """Return how many tasks with this demand run at a time."""

    def results(self, waiting: deque[Call]) -> Iterator[tuple[Call, Any]]:
        """Empty the queue, and yield each call as it ends. The caller may add calls meanwhile."""

    def close(self, *, kill: bool) -> None:
        """Release the workers. With `kill`, calls that still run are stopped."""


def worker_environment() -> dict[str, str]:
    return dict.fromkeys(_THREAD_COUNTS, "1") | lean_heap()


def start_worker(allowed_plugins: Sequence[plugins.Plugin]) -> None:
    plugins.adopt_plugins(allowed_plugins)
    log_to_terminal()
