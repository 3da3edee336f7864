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
from pipeline.features.moments import Moments, compute_moments
from pipeline.graph.graph import Kind
from pipeline.graph.states import OverBudgetError
from pipeline.models.device import to_float_tensor, to_index_tensor
from pipeline.models.network import Collator
from pipeline.support.arrays import Floats, Ints, run_of, starts
from pipeline.training.settings import Recipe, TrainSettings

CACHE_SHARE = 0.5  # the room for batches that are kept, relative to the memory budget
_ORDER, _CONFIGS = range(2)  # separate random streams
_BATCHES_IN_TURN = 12
_UNPAIRED = 0.25  # of the draws; a network must rank a random file that comes alone, too
_RANKS_APART = 30  # a list's resolution is measured over a thirtieth of its ranks
_FINEST_RESOLUTION = 5e-5  # in nats


@dataclass(frozen=True)
class Supervised:
    """An example with distinct configs, and what is known of them besides their runtimes."""

    example: Example
    teacher: Floats | None = None  # (configs,)

    def take(self, rows: Ints) -> "Supervised":
        teacher = None if self.teacher is None else self.teacher[rows]
        return Supervised(self.example.take(rows), teacher)


def load_supervised(graph: PreparedGraph) -> Supervised:
    return Supervised(graph.load_example())


@dataclass(frozen=True)
class TrainingGraph:
    """A graph is loaded when a step needs it, so that memory does not grow with their number."""

    load: Callable[[], Supervised]
    read_moments: Callable[[], Moments] | None = None  # if they are stored
    visits: float = 1  # how often training comes to it, relative to the others

    def moments(self) -> Moments:
        return self.read_moments() if self.read_moments else compute_moments(self.load().example)

    def signatures(self) -> Ints:
        if self.read_moments:
            return self.read_moments().signatures
        return self.load().example.sites.signature


@dataclass(frozen=True)
class Lists:
    """The labels of a batch, with one list of configs per graph. A field is (lists, longest list).

    The places beyond the end of a shorter list hold NaN, as do those of configs without a label.
    """

    index: Tensor  # where each config is among a batch's scores
    sizes: Tensor  # (lists, 1, 1) each list's own length
    rank: Tensor  # how many distinct runtimes of its list are faster
    teacher: Tensor  # a teacher's score, for distillation
    log_runtime: Tensor  # over the list's fastest
    resolution: Tensor  # (lists, 1, 1) the gap in log runtime below which gaps count for little


def build_lists(sources: Sequence[Supervised], device: torch.device) -> Lists:
    sizes = np.array([len(source.example.configs) for source in sources])
    rank, teacher, log_runtime = np.full((3, len(sizes), sizes.max()), np.nan)
    for i, (source, size) in enumerate(zip(sources, sizes, strict=True)):
        runtime = source.example.runtime  # ranked here, while it is still float64
        faster = np.unique(runtime).searchsorted(runtime)
        rank[i, :size] = np.where(np.isnan(runtime), np.nan, faster)
        log_runtime[i, :size] = np.log(runtime / np.fmin.reduce(runtime))
        if source.teacher is not None:
            teacher[i, :size] = source.teacher
    index = starts(sizes)[:-1, None] + np.arange(sizes.max()) % sizes[:, None]
    resolution = np.array([_resolution(row) for row in log_runtime])
    return Lists(
        index=to_index_tensor(index, device),
        sizes=to_index_tensor(sizes, device)[:, None, None],
        rank=to_float_tensor(rank, device),
        teacher=to_float_tensor(teacher, device),
        log_runtime=to_float_tensor(log_runtime, device),
        resolution=to_float_tensor(resolution, device)[:, None, None],
    )


def _resolution(log_runtime: Floats) -> float:
    """Return a gap that is small for this list: about its noise where most are equally fast."""
    measured = np.sort(log_runtime[~np.isnan(log_runtime)])
    apart = max(len(measured) // _RANKS_APART, 1)
    gaps = np.sort(measured[apart:] - measured[:-apart])
    lower_quartile = float(gaps[len(gaps) // 4]) if len(gaps) else 0
    return max(lower_quartile, _FINEST_RESOLUTION)


LabelledBatch = tuple[Any, Lists]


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
        settings: TrainSettings,
        seed: int,
        memory: float,
        steps: int,
    ) -> None:
        self.recipe = settings.recipe(kind)
        self.graphs_per_step = settings.graphs_per_step(kind, len(graphs))
        self.cut_to = 0  # the configs that a graph last got to fit in `memory`, if fewer than asked
        self._graphs = graphs
        self._collator = collator
        self._kind = kind
        self._seed = seed
        self._memory = memory
        self._draws_per_epoch = math.ceil(len(graphs) / self.graphs_per_step)
        self._reuse = max(1, min(self.recipe.reuse, steps // self._draws_per_epoch))
        self._draw_at_step = self._interleave_draws(steps)
        self._cache: LRUCache[tuple[int, ...], Any] = LRUCache(CACHE_SHARE * memory, _nbytes)

    def draw(self, step: int) -> Iterable[LabelledBatch]:
        """Return the batches of one step. Unless they are reused, each is made when needed."""
        epoch, draw = divmod(int(self._draw_at_step[step]), self._draws_per_epoch)
        visits = self._get_or_make((_ORDER, epoch), lambda: self._plan_epoch(epoch))
        batches = self._make_batches(visits[draw].tolist(), self._rng(_CONFIGS, draw, epoch))
        if self._reuse == 1:
            return batches
        return self._get_or_make((_CONFIGS, draw, epoch), lambda: list(batches))

    def _interleave_draws(self, steps: int) -> Ints:
        """Return (steps,) the draw that each step uses. Each draw is used `reuse` times."""
        draws = math.ceil(steps / self._reuse)
        draw, use = np.divmod(np.arange(draws * self._reuse), self._reuse)
        in_turn = min(_BATCHES_IN_TURN, self._draws_per_epoch)
        time = draw + use * in_turn / self._reuse
        return draw[time.argsort(kind="stable")]

    def _plan_epoch(self, epoch: int) -> Ints:
        """Return (draws, graphs per step) the graphs that share a step."""
        rng = self._rng(_ORDER, epoch)
        count = self._draws_per_epoch * self.graphs_per_step
        order = rng.permutation(len(self._graphs))
        cumulative = np.cumsum([self._graphs[i].visits for i in order])
        # Systematic sampling: with evenly spaced points, each graph gets its share to within one.
        points = (np.arange(count) + rng.random()) / count * cumulative[-1]
        visited = order[cumulative.searchsorted(points).clip(max=len(order) - 1)]
        return rng.permutation(visited).reshape(self._draws_per_epoch, self.graphs_per_step)

    def _make_batches(
        self, graphs: Sequence[int], rng: np.random.Generator
    ) -> Iterator[LabelledBatch]:
        can_join = self._kind == "tile" or self._collator.joins_layouts
        size = (self.recipe.graphs or len(graphs)) if can_join else 1
        for start in range(0, len(graphs), size):
            loaded = (self._load(graph) for graph in graphs[start : start + size])
            sources = [sample_configs(source, self.recipe, rng) for source in loaded]
            yield from self._collate_within_memory(sources)

    def _collate_within_memory(self, sources: Sequence[Supervised]) -> list[LabelledBatch]:
        """Graphs that do not fit together go in turn. One that does not fit gets fewer configs."""
        configs = len(sources[0].example.configs)
        can_shrink = len(sources) > 1 or configs > 2
        with suppress(OverBudgetError):
            examples = [source.example for source in sources]
            batch = self._collator.collate(examples, self._memory if can_shrink else math.inf)
            return [(batch, build_lists(sources, self._collator.device))]
        if len(sources) > 1:
            half = len(sources) // 2
            first = self._collate_within_memory(sources[:half])
            return first + self._collate_within_memory(sources[half:])
        self.cut_to = max(2, configs // 2)
        return self._collate_within_memory([sources[0].take(np.arange(self.cut_to))])

    def _load(self, graph: int) -> Supervised:
        """Graphs are cached only where batches are not, since they would crowd those out."""
        load = self._graphs[graph].load
        return load() if self._reuse > 1 else self._get_or_make((graph,), load)

    def _get_or_make(self, key: tuple[int, ...], make: Callable[[], Any]) -> Any:
        value = self._cache.get(key)
        if value is None:
            value = make()
            if _nbytes(value) <= self._cache.maxsize:
                self._cache[key] = value
        return value

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *stream])


def sample_configs(source: Supervised, recipe: Recipe, rng: np.random.Generator) -> Supervised:
    """Draw the configs of one visit to a graph."""
    if source.example.searched and rng.random() < _UNPAIRED:
        source = replace(source, example=replace(source.example, searched=None))
    configs = source.example.configs
    wanted = recipe.configs
    if recipe.top and len(configs) > wanted:
        return source.take(_sample_favouring_the_fastest(source, wanted, rng))
    if not recipe.reuse or configs.counts.sum() <= wanted:
        return source.take(rng.choice(len(configs), min(wanted, len(configs)), replace=False))
    # Sample the file's rows, as a test file does, so that duplicates keep their weight.
    rows = rng.choice(int(configs.counts.sum()), wanted, replace=False)
    drawn = run_of(rows, configs.counts)
    example, _ = source.example.draw_rows(drawn)
    source = replace(source.take(np.unique(drawn)), example=example)
    return source.take(rng.permutation(len(example.configs)))


def _sample_favouring_the_fastest(
    source: Supervised, wanted: int, rng: np.random.Generator
) -> Ints:
    """A uniform sample of a long list would seldom hold the configs that a top-k metric needs."""
    slowness = source.example.runtime if source.teacher is None else source.teacher
    fastest, slower = np.split(np.argpartition(slowness, wanted // 2), [wanted // 2])
    near_best = rng.choice(fastest, wanted // 4, replace=False)
    rest = rng.choice(slower, min(wanted - len(near_best), len(slower)), replace=False)
    return rng.permutation(np.concatenate([near_best, rest]))


def _nbytes(value: Any) -> int:
    """Return the bytes of all the arrays and tensors in a nested value."""
    if is_dataclass(value):
        return sum(_nbytes(getattr(value, field.name)) for field in fields(value))
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if isinstance(value, dict):
        return _nbytes(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_nbytes, value))
    return 0
