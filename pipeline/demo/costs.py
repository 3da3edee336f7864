"""Made-up configs and simple runtimes, for the small demo's layouts and for all kernels."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import prod

import numpy as np

from pipeline.demo.programs import Program, Site
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH, SLOTS, TILE_WIDTH, LayoutConfigs
from pipeline.support.arrays import Floats, Ints

_SUBLANES, _LANES = 8, 128
_MOST_OPTIONS = 13
_SLOT_WEIGHTS = (1.0, 0.2, 0.1)  # operand layouts matter less, as in the real files
_COPY_WEIGHT = 0.5
_DUPLICATES = 0.15
_FAST_MEMORY_BLOCKS = 600


def layout_runs(
    program: Program, search: str, count: int, rng: np.random.Generator
) -> tuple[LayoutConfigs, Ints]:
    """A runtime consists of padding to 8 x 128 tiles, copies between layouts, and noise."""
    group, leaders = tied_groups(program)
    tables = [options_of(site, rng) for site in leaders]
    costs = [np.zeros(len(table)) for table in tables]
    copies: Counter[tuple[int, int]] = Counter()
    for site, own in zip(program.sites, group.tolist(), strict=True):
        costs[own] += _padded_elements(site, tables[own])
        if site.source is not None:
            copies[group[site.source], own] += prod(site.shapes[1])

    choices = np.stack([_search(cost, search, count, rng) for cost in costs])
    repeated = rng.random(count) < _DUPLICATES
    choices[:, repeated] = choices[:, rng.integers(count, size=repeated.sum())]
    runtime = np.sum([cost[chosen] for cost, chosen in zip(costs, choices, strict=True)], axis=0)
    for (source, own), elements in copies.items():
        made, wanted = tables[source][choices[source], 0, 0], tables[own][choices[own], 1, 0]
        runtime += _COPY_WEIGHT * elements * ((made != wanted) & (made >= 0) & (wanted >= 0))
    return as_configs(program, tables, choices), measured(runtime + runtime.min(), 0.001, rng)


def tied_groups(program: Program) -> tuple[Ints, list[Site]]:
    """Each site's group, and each group's first site."""
    leaders: dict[Hashable, Site] = {}
    for site in program.sites:
        leaders.setdefault(site.tie, site)
    number = {tie: i for i, tie in enumerate(leaders)}
    return np.array([number[site.tie] for site in program.sites]), list(leaders.values())


def as_configs(program: Program, options: Sequence[Ints], choices: Ints) -> LayoutConfigs:
    return LayoutConfigs(
        nodes=np.array([site.row for site in program.sites]),
        group=tied_groups(program)[0],
        options=np.concatenate(options).reshape(-1, LAYOUT_WIDTH),
        option_counts=np.array([len(each) for each in options]),
        choices=choices,
        counts=np.ones(choices.shape[1], np.int64),
    )


def tile_runs(program: Program, count: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Many small tiles cost overhead; a tile too large for fast memory costs more."""
    extent = np.ceil(np.array(program.shapes[-1]) / [1, 1, _SUBLANES, _LANES])
    tile = np.ceil(extent ** rng.random((count, len(extent))))
    tiles, blocks = np.ceil(extent / tile).prod(axis=1), tile.prod(axis=1)
    bounds = np.zeros((count, TILE_WIDTH), np.float32)
    bounds[:, 8:12], bounds[:, 14], bounds[:, 15] = tile, tile.sum(axis=1), blocks
    room = _FAST_MEMORY_BLOCKS / (4 if program.sites else 1)
    runtime = tiles * (30 + blocks * np.sqrt(np.maximum(blocks / room, 1)))
    return bounds, measured(10 * runtime, 0.01, rng)


def options_of(site: Site, rng: np.random.Generator) -> Ints:
    """(options, 3, 6). The first leaves everything to the compiler."""
    options = np.full((int(rng.integers(4, _MOST_OPTIONS + 1)), SLOTS, MAX_RANK), -1, np.int8)
    for option in options[1:]:
        for slot, shape in enumerate(site.shapes):
            order = rng.permutation(site.axes[slot] if site.axes else len(shape))
            option[slot, : len(order)] = order
    return np.unique(options, axis=0)


def padding_of(site: Site, options: Ints, slot: int) -> Floats:
    """(options,) that tensor's padded size over its true size."""
    axes = np.where(options[:, slot, :1] >= 0, options[:, slot, :2], [-1, -2])
    minor, second = np.array(site.shapes[slot], float)[axes].T
    lanes, rows = np.ceil(minor / _LANES) * _LANES, np.ceil(second / _SUBLANES) * _SUBLANES
    return np.asarray(lanes / minor * rows / second)


def _padded_elements(site: Site, options: Ints) -> Floats:
    total = np.zeros(len(options))
    for slot, shape in enumerate(site.shapes):
        total += _SLOT_WEIGHTS[slot] * prod(shape) * np.sqrt(padding_of(site, options, slot))
    return total


def _search(cost: Floats, search: str, count: int, rng: np.random.Generator) -> Ints:
    """A default search stays near one good option; a random one tries all alike."""
    chosen = rng.integers(len(cost), size=count, dtype=np.uint8)
    if search == "default":
        chosen[rng.random(count) < 0.7] = np.argmin(cost * rng.uniform(1, 1.3, len(cost)))
    return chosen


def measured(runtime: Floats, noise: float, rng: np.random.Generator) -> Ints:
    return (runtime * np.exp(rng.normal(0, noise, len(runtime)))).astype(np.int64) + 2
