"""When tasks will run, if the longest start first and each takes the first worker that is free."""

from collections.abc import Sequence
from itertools import accumulate


def assign_to_workers(seconds: Sequence[float], workers: int) -> list[list[int]]:
    """Return each worker's tasks in the order in which it runs them."""
    queues: list[list[int]] = [[] for _ in range(workers)]
    busy_until = [0.0] * workers
    for task in sorted(range(len(seconds)), key=lambda task: -seconds[task]):
        worker = busy_until.index(min(busy_until))
        queues[worker].append(task)
        busy_until[worker] += seconds[task]
    return queues


def expect_progress(seconds: Sequence[float], workers: int) -> list[float]:
    """Return the share of the whole time that has passed when one task has ended, two, and so on.

    Adding up the ended tasks' own times would miss what the other workers have done meanwhile.
    """
    ends: list[float] = []
    for queue in assign_to_workers(seconds, workers):
        ends += accumulate(seconds[task] for task in queue)
    ends.sort()
    return [end / ends[-1] for end in ends]
