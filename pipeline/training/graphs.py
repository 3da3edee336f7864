"""What a network is trained on."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.arrays import Floats, Ints
from pipeline.data.prepared import PreparedGraph
from pipeline.features.example import Example
from pipeline.features.moments import Moments


@dataclass(frozen=True)
class Supervised:
    """An example with distinct configs, and what is known of them besides their runtimes."""

    example: Example
    teacher: Floats | None = None  # (configs,)

    def take(self, rows: Ints) -> "Supervised":
        teacher = None if self.teacher is None else self.teacher[rows]
        return Supervised(self.example.take(rows), teacher)


def supervised(graph: PreparedGraph) -> Supervised:
    return Supervised(graph.load().example)


@dataclass(frozen=True)
class TrainingGraph:
    """Loaded when a step needs it, so that memory does not grow with the number of graphs."""

    load: Callable[[], Supervised]
    moments: Callable[[], Moments] | None = None  # if they are stored; or else they are computed
    visits: float = 1  # how often training comes to it, beside the others
