"""The candidate configs of a graph: tensor layouts in tied-group form, or tile sizes.

A layout file gives every configurable node 18 numbers per config, and inflates to as much as
2.6 GB. But many nodes always choose alike, and form a *tied group*. A table of options, a group per
node, and an option number per group and config hold the same without loss.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.support.arrays import Bools, Floats, Ints, starts

_LARGEST_KEY = 2**62
_WORTH_A_TABLE = 32  # possible keys per config, up to which a table beats a sort


@dataclass(frozen=True)
class Partition:
    """Configs with the same label make the same choices. Labels ascend with those choices."""

    label: Ints  # (configs,)
    example: Ints  # (parts,) one config of each part


def partition(choices: Iterable[Ints], option_counts: Iterable[int], configs: int) -> Partition:
    """Split by `choices` (groups, configs). Keys are mixed-radix numbers, so none can collide."""
    key = np.zeros(configs, np.int64)
    radix = 1
    for column, options in zip(choices, map(int, option_counts), strict=True):
        if radix * options > _LARGEST_KEY:
            key, radix = _renumber(key, radix)
            if radix == configs:  # nothing is left to split
                break
        key *= options
        key += column
        radix *= options
    label, parts = _renumber(key, radix)
    example = np.empty(parts, np.int64)
    example[label] = np.arange(configs)
    return Partition(label.astype(np.min_scalar_type(parts)), example)


def _renumber(key: Ints, radix: int) -> tuple[Ints, int]:
    if not 0 < radix <= _WORTH_A_TABLE * len(key):
        used, label = np.unique(key, return_inverse=True)
        return label, len(used)
    present = np.zeros(radix, bool)
    present[key] = True
    (used,) = present.nonzero()
    number = np.empty(radix, np.int32)
    number[used] = np.arange(len(used))
    return number.take(key).astype(np.int64), len(used)


SLOTS = 3  # output, first operand, second operand
LAYOUT_WIDTH = 18
TILE_WIDTH = 24
_RANK = LAYOUT_WIDTH // SLOTS
# The slots by which options may count as the same. The last has all of them.
SLOT_SETS = ((0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2))
_PLACES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [7**_RANK, 1, 0], [7**_RANK, 0, 1]])


@dataclass(frozen=True)
class LayoutConfigs:
    """`node_config_feat` without its repetition. Nodes of one group always choose alike."""

    nodes: Ints  # (sites,) the rows of the configurable nodes, which we call sites
    group: Ints  # (sites,)
    options: Ints  # (options, 18) int8, one group's after another
    option_counts: Ints  # (groups,)
    choices: Ints  # (groups, configs) a number among the group's own options
    counts: Ints  # (configs,) how many of the file's rows each config stands for

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def option_start(self) -> Ints:
        return starts(self.option_counts)

    @cached_property
    def option_group(self) -> Ints:
        return np.repeat(np.arange(len(self.option_counts)), self.option_counts)

    @cached_property
    def option_classes(self) -> Ints:
        """(SLOT_SETS, options) equal for a group's options that agree in those slots.

        The numbers ascend with the set and the group, and have no gaps.
        """
        layouts = (self.options.reshape(-1, SLOTS, _RANK) + np.int64(1)) @ 7 ** np.arange(_RANK)
        owner = np.arange(len(_PLACES))[:, None] * len(self.option_counts) + self.option_group
        used, number = np.unique(owner * 49**_RANK + _PLACES @ layouts.T, return_inverse=True)
        return np.vstack([number.reshape(owner.shape), len(used) + np.arange(len(layouts))])

    @cached_property
    def option_example(self) -> Ints:
        """(options,) a config that chooses it, or -1."""
        example, configs = np.full(len(self.options), -1), np.arange(len(self))
        for first, chosen in zip(self.option_start, self.choices, strict=False):
            example[first:].put(chosen, configs)
        return example

    def option_totals(self, values: Floats) -> Floats:
        """(options,) the sum of `values` over the configs that choose each."""
        pairs, values = zip(self.choices, self.option_counts, strict=True), values.astype(float)
        return np.concatenate([[], *(np.bincount(row, values, count) for row, count in pairs)])

    def summed(self, by_option: Floats) -> Floats:
        """(configs,) the sum of `by_option` over each config's options."""
        total = np.zeros(len(self))
        for first, chosen in zip(self.option_start, self.choices, strict=False):
            total += by_option[first:].take(chosen)
        return total

    def option_of(self, sites: Ints, configs: Ints) -> Ints:
        """The row of `options` that each config gives each site. The arguments broadcast."""
        group = self.group[sites]
        return self.option_start[group] + self.choices[group, configs]

    def expand(self) -> Ints:
        """The published (configs, sites, 18) array."""
        sites, configs = np.arange(len(self.nodes)), np.arange(len(self))
        return self.options.take(self.option_of(sites[None, :], configs[:, None]), axis=0)

    def take(self, rows: Ints) -> Self:
        return replace(self, choices=self.choices.take(rows, axis=1), counts=self.counts[rows])

    def merged(self) -> tuple[Self, Ints]:
        """The distinct configs, ordered by content, and each config's number among them."""
        parts = partition(self.choices, self.option_counts, len(self))
        counts = np.bincount(parts.label, self.counts).astype(np.int64)
        return replace(self.take(parts.example), counts=counts), parts.label

    @cached_property
    def option_shares(self) -> Floats:
        """(options,) the part of the file's rows that choose each."""
        return self.option_totals(self.counts) / max(self.counts.sum(), 1)

    def without_operand_slots(self) -> Self:
        """The same configs with both operands' layouts left to the compiler."""
        if not len(self.options):
            return self
        rank, group = _RANK, self.option_group
        key = group * 7**rank + (self.options[:, :rank] + 1) @ 7 ** np.arange(rank)[::-1]
        _, first, number = np.unique(key, return_index=True, return_inverse=True)
        options, option_counts = self.options[first], np.bincount(group[first])
        options[:, rank:] = -1
        within_group = (number - starts(option_counts)[group]).astype(self.choices.dtype)
        pairs = zip(self.option_start, self.choices, strict=False)
        choices = np.array([within_group[first:].take(chosen) for first, chosen in pairs])
        return replace(self, options=options, option_counts=option_counts, choices=choices)


@dataclass(frozen=True)
class TileConfigs:
    bounds: Floats  # (configs, 24) the published `config_feat`
    counts: Ints  # (configs,) how many of the file's rows each config stands for

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Ints) -> Self:
        return replace(self, bounds=self.bounds[rows], counts=self.counts[rows])

    def merged(self) -> tuple[Self, Ints]:
        """The distinct configs, ordered by content, and each config's number among them."""
        rows = np.ascontiguousarray(self.bounds).view(f"V{self.bounds.itemsize * TILE_WIDTH}")
        _, example, label = np.unique(rows.ravel(), return_index=True, return_inverse=True)
        counts = np.bincount(label, self.counts).astype(np.int64)
        return replace(self.take(example), counts=counts), label


Configs = LayoutConfigs | TileConfigs


def impossible(layouts: Ints, rank: Ints) -> Bools:
    """(...) from (..., 18) and (..., 3): it names an axis twice, or one that its tensor lacks."""
    axes = np.sort(layouts.reshape(*layouts.shape[:-1], SLOTS, _RANK), axis=-1)
    twice = (axes[..., 1:] == axes[..., :-1]) & (axes[..., 1:] >= 0)
    return np.asarray(twice.any(axis=(-2, -1)) | (axes[..., -1] >= rank).any(axis=-1))
