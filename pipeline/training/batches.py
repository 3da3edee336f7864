"""Which graphs and configs a training step sees, and their labels.

A step's draw depends on the seed and the step's number alone, so a resumed run sees the same.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from pipeline.data.prepared import PreparedGraph
from pipeline.features.example import Example
from pipeline.features.moments import Moments
from pipeline.graph.graph import Kind
from pipeline.graph.states import OverBudgetError
from pipeline.models.device import floats, indices
from pipeline.models.network import Collator
from pipeline.support.arrays import Floats, Ints, run_of, starts
from pipeline.training.settings import Recipe, TrainSettings

KEPT = 0.5  # the room for batches that are kept, relative to the memory budget
_ORDER, _CONFIGS = range(2)  # separate random streams
_TAKING_TURNS = 12  # batches
_UNPAIRED = 0.25  # of the draws; a network must rank a random file that comes alone, too
_RANKS_APART, _FINEST = 30, 5e-5  # a thirtieth of the list; the finest resolution, in nats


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


@dataclass(frozen=True)
class Lists:
    """Each field is (lists, longest list)."""

    index: Tensor  # where each config is among a batch's scores
    sizes: Tensor  # (lists, 1, 1) without the padding
    rank: Tensor  # how many distinct runtimes of its list are faster; NaN for no label or padding
    teacher: Tensor  # a teacher's score, for distillation; NaN for none or padding
    log_runtime: Tensor  # over the list's fastest; NaN for no label or padding
    resolution: Tensor  # (lists, 1, 1) the gap in log runtime below which gaps count for little


def lists_of(sources: Sequence[Supervised], device: torch.device) -> Lists:
    sizes = np.array([len(source.example.configs) for source in sources])
    rank, teacher, log_runtime = np.full((3, len(sizes), sizes.max()), np.nan)
    for i, source in enumerate(sources):
        runtime = source.example.runtime  # ranked here, while it is still float64
        rank[i, : len(runtime)] = np.unique(runtime).searchsorted(runtime) + 0 * runtime
        log_runtime[i, : len(runtime)] = np.log(runtime / np.fmin.reduce(runtime))
        if source.teacher is not None:
            teacher[i, : len(runtime)] = source.teacher
    index = starts(sizes)[:-1, None] + np.arange(sizes.max()) % sizes[:, None]
    return Lists(
        indices(index, device),
        indices(sizes, device)[:, None, None],
        floats(rank, device),
        floats(teacher, device),
        floats(log_runtime, device),
        floats(np.array([_resolution(each) for each in log_runtime]), device)[:, None, None],
    )


def _resolution(log_runtime: Floats) -> float:
    """A small gap for this list: about its noise where most configs are equally fast."""
    measured = np.sort(log_runtime[~np.isnan(log_runtime)])
    apart = max(len(measured) // _RANKS_APART, 1)
    gaps = np.sort(measured[apart:] - measured[:-apart])
    return max(float(gaps[len(gaps) // 4]) if len(gaps) else 0, _FINEST)


Labelled = tuple[Any, Lists]  # a batch, and its labels


class Batches:
    """An epoch has as many visits as there are graphs, shared out by their `visits`.

    Making a batch costs as much as several steps, and not every batch can be kept. So with
    `recipe.reuse`, each serves that many steps, in turn with a few others. Those are replaced one
    at a time, so that the graphs in training change gradually.
    """

    def __init__(
        self,
        graphs: Sequence[TrainingGraph],
        collator: Collator[Any],
        kind: Kind,
        options: TrainSettings,
        seed: int,
        memory: float,
        steps: int,
    ) -> None:
        recipe = options.recipe(kind)
        self._graphs, self._collator, self._recipe, self._seed = graphs, collator, recipe, seed
        self._kind, self._memory = kind, memory
        self.cut_to = 0  # the configs that a graph last got to fit in `memory`, if fewer than asked
        self.per_step = options.graphs_per_step(kind, len(graphs))
        self._per_epoch = math.ceil(len(graphs) / self.per_step)
        self._reuse = max(1, min(recipe.reuse, steps // self._per_epoch))
        batch, use = np.divmod(np.arange(math.ceil(steps / self._reuse) * self._reuse), self._reuse)
        due = batch + use * min(_TAKING_TURNS, self._per_epoch) / self._reuse
        self._batch_at = batch[due.argsort(kind="stable")]  # by step
        self._kept: LRUCache[tuple[int, ...], Any] = LRUCache(KEPT * memory, getsizeof=_nbytes)

    def draw(self, step: int) -> Iterable[Labelled]:
        """The batches of one step. Unless they are kept, each is made when its turn comes."""
        turn, batch = divmod(int(self._batch_at[step]), self._per_epoch)
        visited = self._keep((_ORDER, turn), lambda: self._schedule(turn))
        made = self._batches(visited[batch].tolist(), self._rng(_CONFIGS, batch, turn))
        return self._keep((_CONFIGS, batch, turn), lambda: list(made)) if self._reuse > 1 else made

    def _batches(self, graphs: Sequence[int], rng: np.random.Generator) -> Iterator[Labelled]:
        joins = self._kind == "tile" or self._collator.joins_layouts
        size = (self._recipe.graphs or len(graphs)) if joins else 1
        for first in range(0, len(graphs), size):
            sources = [
                sampled(self._load(i), self._recipe, rng) for i in graphs[first : first + size]
            ]
            yield from self._affordable(sources)

    def _schedule(self, turn: int) -> Ints:
        """(batches, graphs) the graphs that share a step."""
        rng, count = self._rng(_ORDER, turn), self._per_epoch * self.per_step
        order = rng.permutation(len(self._graphs))
        due = np.cumsum([self._graphs[i].visits for i in order])
        # Evenly spaced draws, so each graph gets its due to within one visit.
        marks = (np.arange(count) + rng.random()) / count * due[-1]
        visited = rng.permutation(order[due.searchsorted(marks).clip(max=len(order) - 1)])
        return visited.reshape(self._per_epoch, self.per_step)

    def _affordable(self, sources: Sequence[Supervised]) -> list[Labelled]:
        """Graphs that do not fit together go in turn. One that does not fit gets fewer configs."""
        size = len(sources[0].example.configs)
        memory = self._memory if len(sources) > 1 or size > 2 else math.inf
        with suppress(OverBudgetError):
            batch = self._collator.collate([source.example for source in sources], memory)
            return [(batch, lists_of(sources, self._collator.device))]
        if half := len(sources) // 2:
            return self._affordable(sources[:half]) + self._affordable(sources[half:])
        self.cut_to = max(2, size // 2)
        return self._affordable([sources[0].take(np.arange(self.cut_to))])

    def _load(self, graph: int) -> Supervised:
        """Graphs are kept only where batches are not, which they would crowd out."""
        load = self._graphs[graph].load
        return load() if self._reuse > 1 else self._keep((graph,), load)

    def _keep(self, key: tuple[int, ...], make: Callable[[], Any]) -> Any:
        if (value := self._kept.get(key)) is None:
            value = make()
            if _nbytes(value) <= self._kept.maxsize:
                self._kept[key] = value
        return value

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *stream])


def sampled(source: Supervised, recipe: Recipe, rng: np.random.Generator) -> Supervised:
    """The configs of one visit to a graph."""
    if source.example.searched and rng.random() < _UNPAIRED:
        source = replace(source, example=replace(source.example, searched=None))
    configs, wanted = source.example.configs, recipe.configs
    if recipe.top and len(configs) > wanted:
        return source.take(_favouring_the_fastest(source, wanted, rng))
    if not recipe.reuse or configs.counts.sum() <= wanted:
        return source.take(rng.choice(len(configs), min(wanted, len(configs)), replace=False))
    # As a test file is: a sample of the rows, in which duplicates keep their weight.
    drawn = rng.choice(int(configs.counts.sum()), wanted, replace=False)
    rows = run_of(drawn, configs.counts)
    example, _ = source.example.drawn(rows)
    source = replace(source.take(np.unique(rows)), example=example)
    return source.take(rng.permutation(len(example.configs)))


def _favouring_the_fastest(source: Supervised, wanted: int, rng: np.random.Generator) -> Ints:
    """A uniform sample of a long list would seldom hold the configs that a top-k metric needs."""
    speed = source.example.runtime if source.teacher is None else source.teacher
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
    if isinstance(value, dict):
        return _nbytes(list(value.values()))
    return sum(map(_nbytes, value)) if isinstance(value, list | tuple) else 0
