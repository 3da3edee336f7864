"""Which graphs and configs a training step sees.

A step's draw depends on the seed and the step's number alone, so a resumed run sees the same.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from pipeline.arrays import Floats, Ints, starts
from pipeline.features.example import Example
from pipeline.graph.states import OverBudgetError
from pipeline.models.network import Network
from pipeline.training.losses import Lists
from pipeline.training.options import Recipe

_ORDER, _CONFIGS = range(2)  # separate random streams
_TAKING_TURNS = 16


@dataclass(frozen=True)
class Lesson:
    """A training graph with its duplicates merged."""

    example: Example
    teacher: Floats | None = None  # (configs,)

    def take(self, rows: Ints) -> "Lesson":
        return Lesson(self.example.take(rows), None if self.teacher is None else self.teacher[rows])


Course = Sequence[Callable[[], Lesson]]  # each loads one training graph


class Batches:
    """An epoch visits each graph once.

    Planning a set of configs costs as much as a step, and not every graph's plan can be kept. So
    with `recipe.reuse`, a few graphs take turns for that many epochs before the next few do.
    """

    def __init__(
        self,
        course: Course,
        network: Network[Any],
        recipe: Recipe,
        seed: int,
        memory: float,
        draws: int,
    ) -> None:
        self._course, self._network, self._recipe, self._seed = course, network, recipe, seed
        self._memory = memory
        self._reuse = max(1, min(recipe.reuse, draws * recipe.graphs // len(course)))
        self._kept: LRUCache[tuple[int, ...], Any] = LRUCache(memory / 2, getsizeof=_nbytes)

    def draw(self, number: int) -> list[tuple[Any, Lists]]:
        """The batches that cover `recipe.graphs` graphs."""
        count = self._recipe.graphs
        visits = [self._visit(number * count + i) for i in range(count)]
        if self._network.inputs.kind == "tile":
            return [self._collate([self._sample(*visit) for visit in visits], math.inf)]
        return [self._layout_batch(*visit) for visit in visits]

    def _visit(self, number: int) -> tuple[int, int]:
        """A graph, and the number of the set of its configs."""
        turn, place = divmod(number, len(self._course) * self._reuse)
        return int(self._keep((_ORDER, turn), lambda: self._order(turn))[place]), turn

    def _order(self, turn: int) -> Ints:
        rng = self._rng(_ORDER, turn)
        few = np.array_split(
            rng.permutation(len(self._course)), -(-len(self._course) // _TAKING_TURNS)
        )
        return np.concatenate([rng.permutation(each) for each in few for _ in range(self._reuse)])

    def _layout_batch(self, graph: int, turn: int) -> tuple[Any, Lists]:
        def planned() -> tuple[Any, Lists]:
            return self._affordable(self._sample(graph, turn))

        return self._keep((_CONFIGS, graph, turn), planned) if self._reuse > 1 else planned()

    def _sample(self, graph: int, turn: int) -> Lesson:
        lesson, wanted = self._lesson(graph), self._recipe.configs
        configs, rng = lesson.example.configs, self._rng(_CONFIGS, graph, turn)
        if self._recipe.top and len(configs) > wanted:
            return lesson.take(_favouring_the_fastest(lesson, wanted, rng))
        if not self._recipe.reuse or configs.counts.sum() <= wanted:
            return lesson.take(rng.choice(len(configs), min(wanted, len(configs)), replace=False))
        # As a test file is: a sample of the rows, in which duplicates keep their weight.
        drawn = rng.choice(int(configs.counts.sum()), wanted, replace=False)
        rows = np.cumsum(configs.counts).searchsorted(drawn, "right")
        example, _ = lesson.example.drawn(rows)
        lesson = replace(lesson.take(np.unique(rows)), example=example)
        return lesson.take(rng.permutation(len(example.configs)))

    def _affordable(self, lesson: Lesson) -> tuple[Any, Lists]:
        """Without ties there is little to share, and fewer configs must do."""
        while (size := len(lesson.example.configs)) > 2:
            try:
                return self._collate([lesson], self._memory)
            except OverBudgetError:
                lesson = lesson.take(np.arange(max(2, size // 2)))
        return self._collate([lesson], math.inf)

    def _collate(self, lessons: Sequence[Lesson], memory: float) -> tuple[Any, Lists]:
        batch = self._network.collate([lesson.example for lesson in lessons], memory)
        sizes = np.array([len(lesson.example.configs) for lesson in lessons])
        rank, teacher = np.full((2, len(sizes), sizes.max()), np.nan)
        for i, lesson in enumerate(lessons):
            runtime = lesson.example.runtime  # ranked here, while it is still float64
            rank[i, : len(runtime)] = np.unique(runtime, return_inverse=True)[1] + 0 * runtime
            if lesson.teacher is not None:
                teacher[i, : len(runtime)] = lesson.teacher
        index = starts(sizes)[:-1, None] + np.arange(sizes.max()) % sizes[:, None]
        to = self._network
        return batch, Lists(to.indices(index), to.floats(rank), to.floats(teacher))

    def _lesson(self, graph: int) -> Lesson:
        lesson: Lesson = self._keep((graph,), self._course[graph])
        return lesson

    def _keep(self, key: tuple[int, ...], make: Callable[[], Any]) -> Any:
        if (value := self._kept.get(key)) is None:
            value = make()
            if _nbytes(value) <= self._kept.maxsize:
                self._kept[key] = value
        return value

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *stream])


def _favouring_the_fastest(lesson: Lesson, wanted: int, rng: np.random.Generator) -> Ints:
    """A uniform sample of a long list would seldom hold the configs that a top-k metric needs."""
    speed = lesson.example.runtime if lesson.teacher is None else lesson.teacher
    order = np.argpartition(speed, wanted // 2)
    near_best = rng.choice(order[: wanted // 2], wanted // 4, replace=False)
    slower = order[wanted // 2 :]
    rest = rng.choice(slower, min(wanted - len(near_best), len(slower)), replace=False)
    return rng.permutation(np.concatenate([near_best, rest]))


def _nbytes(value: Any) -> int:
    if hasattr(value, "nbytes") and not is_dataclass(value):
        return int(value.nbytes)
    if is_dataclass(value):
        return sum(_nbytes(getattr(value, field.name)) for field in fields(value))
    return sum(map(_nbytes, value)) if isinstance(value, list | tuple) else 0
