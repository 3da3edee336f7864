"""Running tasks: the cached ones not at all, and the others on every core."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pipeline.engine import cache
from pipeline.engine.task import Gathered, Task
from pipeline.engine.workers import Workers
from pipeline.support.entry import Entry
from pipeline.support.progress import log, track

T = TypeVar("T")


class _LastStageDoneError(Exception):
    """Leaves the workflow at the first stage that was not asked for."""


class Runner:
    def __init__(self, root: Path, workers: Workers, unwanted: Collection[str]) -> None:
        self.stages: dict[str, dict[str, float]] = {}  # by label: tasks, and their time
        self._root, self._workers, self._unwanted = root, workers, unwanted
        self._ready: set[Path] = set()
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def cpu_seconds(self) -> float:
        """Of all its tasks so far, cached or not."""
        return sum(stage["cpu_seconds"] for stage in self.stages.values())

    def has(self, task: Task[Any]) -> bool:
        """Whether the cache holds its result."""
        return self._found(task) is not None

    def _found(self, task: Task[Any]) -> Entry | None:
        needed = [entry for need in task.needs if (entry := self._found(need))]
        folder = self._root / task.stage / task.key(needed)
        return cache.entry_at(folder) if cache.is_whole(folder) else None

    def side_by_side(self, at_once: int | None = None) -> int:
        """How many tasks run at a time."""
        return self._workers.side_by_side(at_once)

    def run(self, work: Iterable[Task[T] | Gathered[T]]) -> list[T]:
        """The results, in order. Tasks that do not need each other run side by side."""
        wanted = list(work)
        entries: dict[Task[Any], Entry] = {}
        results: dict[Task[Any], Any] = {}
        for wave in _waves(wanted):
            if wave[0].stage in self._unwanted:
                raise _LastStageDoneError
            folders = {
                task: self._root / task.stage / task.key([entries[need] for need in task.needs])
                for task in wave
            }
            self._ensure(wave[0].label, {f: t for t, f in folders.items()}, results)
            for task, folder in folders.items():
                entries[task] = cache.entry_at(folder)
                results[task] = task.read(entries[task])
        return [
            results[each]
            if isinstance(each, Task)
            else each.combine(*(results[need] for need in each.needs))
            for each in wanted
        ]

    def _ensure(self, label: str, tasks: dict[Path, Task[Any]], results: dict[Any, Any]) -> None:
        began = time.monotonic()
        tasks = {folder: task for folder, task in tasks.items() if folder not in self._ready}
        if not tasks:
            return
        calls = []
        for folder in (folder for folder in tasks if not cache.is_whole(folder)):
            task = tasks[folder]
            build = partial(_build, task.build, [results[need] for need in task.needs])
            calls.append(partial(cache.ensure, folder, build, task.code))
        at_once = next(iter(tasks.values())).at_once
        built = sum(track(self._workers.results(calls, at_once), label, len(calls)))
        self._ready |= set(tasks)
        seconds, reused = time.monotonic() - began, len(tasks) - built
        if built:
            log.info("%s: %d computed, %d reused, %.1f s", label, built, reused, seconds)
        else:
            log.info("%s: reused from the cache", label)
        amounts = {"computed": built, "reused": reused, "seconds": seconds}
        totals, costs = self.stages.setdefault(label, {}), list(map(cache.cost_of, tasks))
        for name, amount in (amounts | {"cpu_seconds": sum(c.cpu_seconds for c in costs)}).items():
            totals[name] = totals.get(name, 0) + amount
        totals["peak_gb"] = max(totals.get("peak_gb", 0), *(cost.peak_gb for cost in costs))


@contextmanager
def running(root: Path, workers: int | None, unwanted: Collection[str] = ()) -> Iterator[Runner]:
    """The block ends early, and without an error, when it comes to an `unwanted` stage."""
    pool, failed = Workers(workers), False
    with cache.in_use(root):
        try:
            yield Runner(root, pool, unwanted)
        except _LastStageDoneError:
            pass
        except BaseException:
            failed = True
            raise
        finally:
            pool.close(kill=failed)


def _waves(wanted: Sequence[Task[Any] | Gathered[Any]]) -> list[list[Task[Any]]]:
    """Lists of tasks with one label, each after those that it needs."""
    depths: dict[Task[Any], int] = {}

    def depth(task: Task[Any]) -> int:
        if task not in depths:
            depths[task] = 1 + max(map(depth, task.needs), default=0)
        return depths[task]

    for each in wanted:
        for task in [each] if isinstance(each, Task) else each.needs:
            depth(task)
    waves: dict[tuple[int, str], list[Task[Any]]] = {}
    for task, level in depths.items():
        waves.setdefault((level, task.label), []).append(task)
    return [waves[place] for place in sorted(waves)]


def _build(build: Callable[..., None], needed: Sequence[Any], folder: Path) -> None:
    build(folder, *needed)
