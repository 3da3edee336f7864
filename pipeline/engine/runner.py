"""Running tasks: the cached ones not at all, and the others as soon as their needs are met."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pipeline.engine import cache
from pipeline.engine.executor import Call, Executor
from pipeline.engine.task import Gathered, Task
from pipeline.support.entry import Entry
from pipeline.support.progress import log, track

T = TypeVar("T")


class _LastStageDoneError(Exception):
    """Leaves the workflow at the first stage that was not asked for."""


class _Done:
    def __init__(self) -> None:
        self.entries: dict[Task[Any], Entry] = {}
        self.results: dict[Task[Any], Any] = {}

    def add(self, task: Task[Any], folder: Path) -> None:
        self.entries[task] = cache.entry_at(folder)
        self.results[task] = task.read(self.entries[task])


class Runner:
    def __init__(self, root: Path, executor: Executor, unwanted: Collection[str]) -> None:
        self.stages: dict[str, dict[str, float]] = {}  # by label: tasks, and their time
        self.executor, self._root, self._unwanted = executor, root, unwanted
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
        folder, is_whole = self._folder(task, needed)
        return cache.entry_at(folder) if is_whole else None

    def _folder(self, task: Task[Any], needed: Sequence[Entry]) -> tuple[Path, bool]:
        """And whether it is whole. An entry that does not suffice stays for its other readers."""
        folder = self._root / task.stage / task.key(needed)
        if not (folder in self._ready or cache.is_whole(folder)):
            return folder, False
        if task.suffices(entry := cache.entry_at(folder)):
            return folder, True
        return self._folder(task, [*needed, entry])

    def run(self, work: Iterable[Task[T] | Gathered[T]]) -> list[T]:
        """The results, in order. Tasks that do not need each other run side by side."""
        wanted, done = list(work), _Done()
        for label, tasks in _by_label(wanted).items():
            if tasks[0].stage in self._unwanted:
                raise _LastStageDoneError
            self._run_alike(label, tasks, done)
        return [
            done.results[each]
            if isinstance(each, Task)
            else each.combine(*(done.results[need] for need in each.needs))
            for each in wanted
        ]

    def _run_alike(self, label: str, tasks: Sequence[Task[Any]], done: _Done) -> None:
        """Tasks of one label. One that needs another of them waits for that one alone."""
        began, waiting, blocked = time.monotonic(), deque[Call](), list(tasks)
        folders: dict[Call, Path] = {}
        making: dict[Path, list[Task[Any]]] = {}  # several tasks may have one key

        def start_what_can() -> None:
            for task in list(blocked):
                if not all(need in done.entries for need in task.needs):
                    continue
                blocked.remove(task)
                folder, is_whole = self._folder(task, [done.entries[n] for n in task.needs])
                if is_whole and folder not in making:
                    done.add(task, folder)
                    continue
                if folder not in making:
                    build = partial(_build, task.build, [done.results[n] for n in task.needs])
                    waiting.append(
                        Call(partial(cache.ensure, folder, build, task.code), task.demand)
                    )
                    folders[waiting[-1]] = folder
                making.setdefault(folder, []).append(task)

        start_what_can()
        built, ended = 0, self.executor.results(waiting)
        for call, was_built in track(ended, label, len(waiting) + len(blocked)):
            built += was_built
            for task in making.pop(folders[call]):
                done.add(task, folders[call])
            start_what_can()
        if new := {done.entries[task].folder for task in tasks} - self._ready:
            self._ready |= new
            self._record(label, new, built, time.monotonic() - began)

    def _record(self, label: str, folders: Collection[Path], built: int, seconds: float) -> None:
        reused = len(folders) - built
        if built:
            log.info("%s: %d computed, %d reused, %.1f s", label, built, reused, seconds)
        else:
            log.info("%s: reused from the cache", label)
        amounts = {"computed": built, "reused": reused, "seconds": seconds}
        totals, costs = self.stages.setdefault(label, {}), list(map(cache.cost_of, folders))
        for name, amount in (amounts | {"cpu_seconds": sum(c.cpu_seconds for c in costs)}).items():
            totals[name] = totals.get(name, 0) + amount
        totals["peak_gb"] = max(totals.get("peak_gb", 0), *(cost.peak_gb for cost in costs))


@contextmanager
def running(root: Path, executor: Executor, unwanted: Collection[str] = ()) -> Iterator[Runner]:
    """The block ends early, and without an error, when it comes to an `unwanted` stage."""
    with ExitStack() as stack:
        try:
            stack.enter_context(cache.in_use(root))
            yield Runner(root, executor, unwanted)
        except _LastStageDoneError:
            pass
        except BaseException:
            executor.close(kill=True)
            raise
        executor.close(kill=False)


def _by_label(wanted: Sequence[Task[Any] | Gathered[Any]]) -> dict[str, list[Task[Any]]]:
    """Each task, and each label, comes after those that it needs."""
    depths: dict[Task[Any], int] = {}

    def depth(task: Task[Any]) -> int:
        if task not in depths:
            depths[task] = 1 + max(map(depth, task.needs), default=0)
        return depths[task]

    for each in wanted:
        for task in [each] if isinstance(each, Task) else each.needs:
            depth(task)
    found: dict[str, list[Task[Any]]] = {}
    for task in sorted(depths, key=lambda task: (depths[task], task.label)):
        found.setdefault(task.label, []).append(task)
    return found


def _build(build: Callable[..., None], needed: Sequence[Any], folder: Path) -> None:
    build(folder, *needed)
