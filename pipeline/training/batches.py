"""Which graphs and configs a training step sees.

A step's draw depends on the seed and the step's number alone, so a resumed run sees the same.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from pipeline.arrays import Floats, Ints, starts
from pipeline.graph.graph import Kind
from pipeline.graph.states import OverBudgetError
from pipeline.models.collator import Collator
from pipeline.models.device import floats, indices
from pipeline.training.graphs import Supervised, TrainingGraph
from pipeline.training.losses import Lists
from pipeline.training.options import Recipe

_ORDER, _CONFIGS = range(2)  # separate random streams
_TAKING_TURNS = 16
_RANKS_APART, _FINEST = 30, 5e-5  # a thirtieth of the list; the finest resolution, in nats


class Batches:
    """An epoch has as many visits as there are graphs, shared out by their `visits`.

    Planning a set of configs costs as much as a step, and not every graph's plan can be kept. So
    with `recipe.reuse`, a few graphs take turns for that many epochs before the next few do.
    """

    def __init__(
        self,
        graphs: Sequence[TrainingGraph],
        collator: Collator[Any],
        kind: Kind,
        recipe: Recipe,
        seed: int,
        memory: float,
        draws: int,
    ) -> None:
        self._graphs, self._collator, self._recipe, self._seed = graphs, collator, recipe, seed
        self._kind, self._memory = kind, memory
        self.were_cut = False  # a batch got fewer configs, to fit in `memory`
        self._reuse = max(1, min(recipe.reuse, draws * recipe.graphs // len(graphs)))
        self._kept: LRUCache[tuple[int, ...], Any] = LRUCache(memory / 2, getsizeof=_nbytes)

    def draw(self, number: int) -> list[tuple[Any, Lists]]:
        """The batches that cover `recipe.graphs` graphs."""
        count = self._recipe.graphs
        visits = [self._visit(number * count + i) for i in range(count)]
        if self._kind == "tile":
            return [self._collate([self._sample(*visit) for visit in visits], math.inf)]
        return [self._layout_batch(*visit) for visit in visits]

    def _visit(self, number: int) -> tuple[int, int]:
        """A graph, and the number of the set of its configs."""
        turn, place = divmod(number, len(self._graphs) * self._reuse)
        return int(self._keep((_ORDER, turn), lambda: self._order(turn))[place]), turn

    def _order(self, turn: int) -> Ints:
        rng = self._rng(_ORDER, turn)
        order = rng.permutation(len(self._graphs))
        visits = np.array([self._graphs[i].visits for i in order])
        if np.ptp(visits):  # evenly spaced draws, so each graph gets its due to within one visit
            marks = (np.arange(len(order)) + rng.random()) / len(order) * visits.sum()
            order = rng.permutation(
                order[np.cumsum(visits).searchsorted(marks).clip(max=len(order) - 1)]
            )
        few = np.array_split(order, -(-len(order) // _TAKING_TURNS))
        return np.concatenate([rng.permutation(each) for each in few for _ in range(self._reuse)])

    def _layout_batch(self, graph: int, turn: int) -> tuple[Any, Lists]:
        def planned() -> tuple[Any, Lists]:
            return self._affordable(self._sample(graph, turn))

        return self._keep((_CONFIGS, graph, turn), planned) if self._reuse > 1 else planned()

    def _sample(self, graph: int, turn: int) -> Supervised:
        source, wanted = self._load(graph), self._recipe.configs
        configs, rng = source.example.configs, self._rng(_CONFIGS, graph, turn)
        if self._recipe.top and len(configs) > wanted:
            return source.take(_favouring_the_fastest(source, wanted, rng))
        if not self._recipe.reuse or configs.counts.sum() <= wanted:
            return source.take(rng.choice(len(configs), min(wanted, len(configs)), replace=False))
        # As a test file is: a sample of the rows, in which duplicates keep their weight.
        drawn = rng.choice(int(configs.counts.sum()), wanted, replace=False)
        rows = np.cumsum(configs.counts).searchsorted(drawn, "right")
        example, _ = source.example.drawn(rows)
        source = replace(source.take(np.unique(rows)), example=example)
        return source.take(rng.permutation(len(example.configs)))

    def _affordable(self, source: Supervised) -> tuple[Any, Lists]:
        """Without ties there is little to share, and fewer configs must do."""
        while (size := len(source.example.configs)) > 2:
            try:
                return self._collate([source], self._memory)
            except OverBudgetError:
                source, self.were_cut = source.take(np.arange(max(2, size // 2))), True
        return self._collate([source], math.inf)

    def _collate(self, sources: Sequence[Supervised], memory: float) -> tuple[Any, Lists]:
        batch = self._collator.collate([source.example for source in sources], memory)
        sizes = np.array([len(source.example.configs) for source in sources])
        rank, teacher, log_runtime = np.full((3, len(sizes), sizes.max()), np.nan)
        for i, source in enumerate(sources):
            runtime = source.example.runtime  # ranked here, while it is still float64
            rank[i, : len(runtime)] = np.unique(runtime, return_inverse=True)[1] + 0 * runtime
            log_runtime[i, : len(runtime)] = np.log(runtime / np.fmin.reduce(runtime))
            if source.teacher is not None:
                teacher[i, : len(runtime)] = source.teacher
        index = starts(sizes)[:-1, None] + np.arange(sizes.max()) % sizes[:, None]
        device = self._collator.device
        return batch, Lists(
            indices(index, device),
            floats(rank, device),
            floats(teacher, device),
            floats(log_runtime, device),
            floats(np.array([_resolution(each) for each in log_runtime]), device)[:, None, None],
        )

    def _load(self, graph: int) -> Supervised:
        source: Supervised = self._keep((graph,), self._graphs[graph].load)
        return source

    def _keep(self, key: tuple[int, ...], make: Callable[[], Any]) -> Any:
        if (value := self._kept.get(key)) is None:
            value = make()
            if _nbytes(value) <= self._kept.maxsize:
                self._kept[key] = value
        return value

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *stream])


def _favouring_the_fastest(source: Supervised, wanted: int, rng: np.random.Generator) -> Ints:
    """A uniform sample of a long list would seldom hold the configs that a top-k metric needs."""
    speed = source.example.runtime if source.teacher is None else source.teacher
    order = np.argpartition(speed, wanted // 2)
    near_best = rng.choice(order[: wanted // 2], wanted // 4, replace=False)
    slower = order[wanted // 2 :]
    rest = rng.choice(slower, min(wanted - len(near_best), len(slower)), replace=False)
    return rng.permutation(np.concatenate([near_best, rest]))


def _resolution(log_runtime: Floats) -> float:
    """A small gap for this list: about its noise where most configs are equally fast."""
    measured = np.sort(log_runtime[~np.isnan(log_runtime)])
    apart = max(len(measured) // _RANKS_APART, 1)
    gaps = measured[apart:] - measured[:-apart]
    return max(float(np.quantile(gaps, 0.25)) if len(gaps) else 0, _FINEST)


def _nbytes(value: Any) -> int:
    if hasattr(value, "nbytes") and not is_dataclass(value):
        return int(value.nbytes)
    if is_dataclass(value):
        return sum(_nbytes(getattr(value, field.name)) for field in fields(value))
    return sum(map(_nbytes, value)) if isinstance(value, list | tuple) else 0
