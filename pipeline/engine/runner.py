"""Running tasks: the cached ones not at all, and the others as soon as their needs are met."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pipeline.engine import cache
from pipeline.engine.executor import Call, Executor
from pipeline.engine.schedule import expect_progress
from pipeline.engine.task import Task
from pipeline.support.entry import Entry
from pipeline.support.progress import log, track

Key = TypeVar("Key")
T = TypeVar("T")


class Runner:
    def __init__(self, root: Path, executor: Executor) -> None:
        self.executor = executor
        self.stages: dict[str, dict[str, float]] = {}  # by label: counts of tasks, and their cost
        self._root = root
        self._verified: set[Path] = set()  # entries whose checksums need not be read again
        self._used: dict[Path, Entry] = {}  # the entries of all the tasks that it was given to run
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def cpu_seconds(self) -> float:
        """The CPU time of all tasks so far, including the time that the reused ones once took."""
        return sum(stage["cpu_seconds"] for stage in self.stages.values())

    @property
    def results(self) -> dict[str, Entry]:
        """The entries of all tasks so far, by their keys."""
        return {folder.name: entry for folder, entry in self._used.items()}

    def run(self, tasks: Iterable[Task[T]]) -> list[T]:
        """Return the tasks' results in order. Independent tasks run side by side."""
        tasks = list(tasks)
        entries: dict[Task[Any], Entry] = {}
        results: dict[Task[Any], Any] = {}
        for label, group in _group_by_label(tasks).items():
            self._run_group(label, group, entries, results)
        return [results[task] for task in tasks]

    def run_by_key(self, tasks: Mapping[Key, Task[T]]) -> dict[Key, T]:
        """Return each task's result under that task's key."""
        return dict(zip(tasks, self.run(tasks.values()), strict=True))

    def announce_reuse(self) -> None:
        """Name in one line the stages of which nothing had to be computed."""
        computed = defaultdict[str, float](float)
        for label, totals in self.stages.items():
            computed[label.split()[0]] += totals["computed"]
        if reused := [stage for stage, count in computed.items() if not count]:
            log.info("reused from the cache: %s", ", ".join(reused))

    def has(self, task: Task[Any]) -> bool:
        """Return whether the cache holds the task's result."""
        return self._find_entry(task) is not None

    def _find_entry(self, task: Task[Any]) -> Entry | None:
        needed = [self._find_entry(need) for need in task.needs]
        folder, is_cached = self._locate(task, [entry for entry in needed if entry])
        return cache.entry_at(folder) if is_cached else None

    def _locate(self, task: Task[Any], needed: Sequence[Entry]) -> tuple[Path, bool]:
        """Return the task's folder in the cache, and whether that holds its result already."""
        folder = self._root / task.stage / task.key(needed)
        if not (folder in self._verified or cache.is_whole(folder)):
            return folder, False
        self._verified.add(folder)
        entry = cache.entry_at(folder)
        if task.suffices(entry):
            return folder, True
        # The entry stays for the runs that it does suffice for, and this one gets another key.
        return self._locate(task, [*needed, entry])

    def _run_group(
        self,
        label: str,
        tasks: Sequence[Task[Any]],
        entries: dict[Task[Any], Entry],
        results: dict[Task[Any], Any],
    ) -> None:
        """Run the tasks of one label, and add them to `entries` and `results`.

        A task that needs another of the group waits for that one alone.
        """
        began = time.monotonic()
        blocked = sorted(tasks, key=lambda task: -task.seconds)  # so that no long one starts late
        queue = deque[Call]()
        folder_of: dict[Call, Path] = {}
        waiting_for: dict[Path, list[Task[Any]]] = {}  # several tasks may have one key

        def finish(task: Task[Any], folder: Path) -> None:
            entries[task] = cache.entry_at(folder)
            results[task] = task.read(entries[task])

        def start_ready_tasks() -> None:
            for task in list(blocked):
                if not all(need in entries for need in task.needs):
                    continue
                blocked.remove(task)
                folder, is_cached = self._locate(task, [entries[need] for need in task.needs])
                if folder in waiting_for:
                    waiting_for[folder].append(task)
                elif is_cached:
                    finish(task, folder)
                else:
                    build = partial(_build, task.build, [results[need] for need in task.needs])
                    call = Call(
                        partial(cache.build_unless_cached, folder, build, task.code), task.demand
                    )
                    queue.append(call)
                    folder_of[call] = folder
                    waiting_for[folder] = [task]

        start_ready_tasks()
        built = 0
        pending = [waiting[0] for waiting in waiting_for.values()] + blocked
        progress = self._expect_progress(pending)
        ended_calls = self.executor.results(queue)
        for call, was_built in track(ended_calls, label, len(pending), progress=progress):
            built += was_built
            for task in waiting_for.pop(folder_of[call]):
                finish(task, folder_of[call])
            start_ready_tasks()
        used = {entries[task].folder: entries[task] for task in tasks}
        new_folders = used.keys() - self._used.keys()
        self._used |= used
        if new_folders:
            self._verified |= new_folders
            self._record(label, new_folders, built, time.monotonic() - began)

    def _expect_progress(self, tasks: Sequence[Task[Any]]) -> list[float]:
        """The list is empty for tasks without a forecast."""
        seconds = [task.seconds for task in tasks]
        if not any(seconds):
            return []
        return expect_progress(seconds, self.executor.side_by_side(tasks[0].demand))

    def _record(self, label: str, folders: Collection[Path], built: int, seconds: float) -> None:
        reused = len(folders) - built
        if built:
            log.info("%s: %d computed, %d reused, %.1f s", label, built, reused, seconds)
        costs = [cache.cost_of(folder) for folder in folders]
        amounts = {
            "computed": built,
            "reused": reused,
            "seconds": seconds,
            "cpu_seconds": sum(cost.cpu_seconds for cost in costs),
        }
        totals = self.stages.setdefault(label, {})
        for name, amount in amounts.items():
            totals[name] = totals.get(name, 0) + amount
        totals["peak_gb"] = max(totals.get("peak_gb", 0), *(cost.peak_gb for cost in costs))


@contextmanager
def open_runner(root: Path, executor: Executor) -> Iterator[Runner]:
    """Give a runner on the cache at `root`, and close the executor afterwards."""
    with ExitStack() as stack:  # the cache stays locked until the workers have ended
        try:
            stack.enter_context(cache.in_use(root))
            runner = Runner(root, executor)
            yield runner
            runner.announce_reuse()
        except BaseException:
            executor.close(kill=True)
            raise
        executor.close(kill=False)


def _group_by_label(tasks: Sequence[Task[Any]]) -> dict[str, list[Task[Any]]]:
    """Group the tasks and all that they need. A task or a label comes after those that it needs."""
    depths: dict[Task[Any], int] = {}

    def visit(task: Task[Any]) -> int:
        if task not in depths:
            depths[task] = 1 + max(map(visit, task.needs), default=0)
        return depths[task]

    for task in tasks:
        visit(task)
    groups = defaultdict(list)
    for task in sorted(depths, key=lambda task: (depths[task], task.label)):
        groups[task.label].append(task)
    return groups


def _build(build: Callable[..., None], needed: Sequence[Any], folder: Path) -> None:
    build(folder, *needed)
