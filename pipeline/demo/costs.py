"""Made-up configs and simple runtimes, for the small demo."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import prod

import numpy as np

from pipeline.demo.programs import Program, Site
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH, SLOTS, TILE_WIDTH, LayoutConfigs
from pipeline.support.arrays import Bools, Floats, Ints

_SUBLANES = 8
_LANES = 128
_MOST_OPTIONS = 13
_SLOT_WEIGHTS = (1.0, 0.2, 0.1)  # operand layouts matter less, as in the real files
_COPY_WEIGHT = 0.5
_DUPLICATE_SHARE = 0.15
_FAST_MEMORY_BLOCKS = 600


def simulate_layout_runs(
    program: Program, search: str, count: int, rng: np.random.Generator
) -> tuple[LayoutConfigs, Ints]:
    """Draw configs, and runtimes that consist of tile padding, copies between layouts and noise."""
    group, leaders = tied_groups(program)
    options = [draw_options(site, rng) for site in leaders]
    costs = [np.zeros(len(group_options)) for group_options in options]
    for site, site_group in zip(program.sites, group.tolist(), strict=True):
        costs[site_group] += _padding_cost(site, options[site_group])

    choices = np.stack([_draw_choices(cost, search, count, rng) for cost in costs])
    is_duplicate = rng.random(count) < _DUPLICATE_SHARE
    choices[:, is_duplicate] = choices[:, rng.integers(count, size=is_duplicate.sum())]

    runtime = sum_over_groups(costs, choices)
    for (producer, consumer), elements in passed_elements(program, group).items():
        runtime += _COPY_WEIGHT * elements * needs_copy(options, choices, producer, consumer)
    return as_configs(program, options, choices), add_noise(runtime + runtime.min(), 0.001, rng)


def simulate_tile_runs(
    program: Program, count: int, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Draw tile bounds and runtimes. Small tiles cost overhead, and ones that spill cost more."""
    extent = np.ceil(np.array(program.shapes[-1]) / [1, 1, _SUBLANES, _LANES])
    tile = np.ceil(extent ** rng.random((count, len(extent))))
    tile_count = np.ceil(extent / tile).prod(axis=1)
    tile_blocks = tile.prod(axis=1)
    bounds = np.zeros((count, TILE_WIDTH), np.float32)
    bounds[:, 8:12] = tile  # the output bounds, which are followed by their sum and their product
    bounds[:, 14] = tile.sum(axis=1)
    bounds[:, 15] = tile_blocks
    fast_memory = _FAST_MEMORY_BLOCKS / (4 if program.sites else 1)
    runtime = tile_count * (30 + tile_blocks * np.sqrt(np.maximum(tile_blocks / fast_memory, 1)))
    return bounds, add_noise(10 * runtime, 0.01, rng)


def tied_groups(program: Program) -> tuple[Ints, list[Site]]:
    """Return each site's group, and each group's first site."""
    leaders: dict[Hashable, Site] = {}
    for site in program.sites:
        leaders.setdefault(site.tie, site)
    number = {tie: i for i, tie in enumerate(leaders)}
    return np.array([number[site.tie] for site in program.sites]), list(leaders.values())


def as_configs(program: Program, options: Sequence[Ints], choices: Ints) -> LayoutConfigs:
    group, _ = tied_groups(program)
    return LayoutConfigs(
        nodes=np.array([site.row for site in program.sites]),
        group=group,
        options=np.concatenate(options).reshape(-1, LAYOUT_WIDTH),
        option_counts=np.array([len(group_options) for group_options in options]),
        choices=choices,
        counts=np.ones(choices.shape[1], np.int64),
    )


def draw_options(site: Site, rng: np.random.Generator) -> Ints:
    """Draw (options, 3, 6) distinct options. The first leaves everything to the compiler."""
    count = int(rng.integers(4, _MOST_OPTIONS + 1))
    options = np.full((count, SLOTS, MAX_RANK), -1, np.int8)
    for option in options[1:]:
        for slot, shape in enumerate(site.shapes):
            order = rng.permutation(site.axes[slot] if site.axes else len(shape))
            option[slot, : len(order)] = order
    return np.unique(options, axis=0)


def sum_over_groups(by_group: Sequence[Floats], choices: Ints) -> Floats:
    """Return (configs,) the sum of the chosen options' values, given one array for each group."""
    chosen_values = [values[chosen] for values, chosen in zip(by_group, choices, strict=True)]
    return np.sum(chosen_values, axis=0)


def passed_elements(program: Program, group: Ints) -> Counter[tuple[int, int]]:
    """Count the elements that pass between sites, by the producer's and the consumer's group."""
    elements: Counter[tuple[int, int]] = Counter()
    for site, consumer in zip(program.sites, group.tolist(), strict=True):
        if site.source is not None:
            elements[int(group[site.source]), consumer] += prod(site.shapes[1])
    return elements


def needs_copy(options: Sequence[Ints], choices: Ints, producer: int, consumer: int) -> Bools:
    """Return (configs,) whether two groups name different minor axes for the tensor they share."""
    made = options[producer][choices[producer], 0, 0]
    wanted = options[consumer][choices[consumer], 1, 0]
    return (made != wanted) & (made >= 0) & (wanted >= 0)


def slot_padding(site: Site, options: Ints, slot: int) -> Floats:
    """Return (options,) the padded size of the slot's tensor over its true size."""
    axes = np.where(options[:, slot, :1] >= 0, options[:, slot, :2], [-1, -2])
    minor, second = np.array(site.shapes[slot], float)[axes].T
    padded_minor = np.ceil(minor / _LANES) * _LANES
    padded_second = np.ceil(second / _SUBLANES) * _SUBLANES
    return np.asarray(padded_minor / minor * padded_second / second)


def _padding_cost(site: Site, options: Ints) -> Floats:
    total = np.zeros(len(options))
    for slot, shape in enumerate(site.shapes):
        total += _SLOT_WEIGHTS[slot] * prod(shape) * np.sqrt(slot_padding(site, options, slot))
    return total


def _draw_choices(cost: Floats, search: str, count: int, rng: np.random.Generator) -> Ints:
    """Draw one group's choices. A default search stays near a good option; a random one doesn't."""
    chosen = rng.integers(len(cost), size=count, dtype=np.uint8)
    if search == "default":
        favourite = np.argmin(cost * rng.uniform(1, 1.3, len(cost)))
        chosen[rng.random(count) < 0.7] = favourite
    return chosen


def add_noise(runtime: Floats, noise: float, rng: np.random.Generator) -> Ints:
    """Return whole, positive measurements of `runtime`, whose logs deviate by `noise`."""
    return (runtime * np.exp(rng.normal(0, noise, len(runtime)))).astype(np.int64) + 2
