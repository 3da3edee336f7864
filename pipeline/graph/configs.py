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

SLOTS = 3  # output, first operand, second operand
LAYOUT_WIDTH = 18
TILE_WIDTH = 24
# The slots by which options may count as the same. The last has all of them.
SLOT_SETS = ((0,), (1,), (2,), (0, 1), (0, 2), (0, 1, 2))

_RANK = LAYOUT_WIDTH // SLOTS
_BASE = 7  # a layout's digits run from -1 to 5
_LAYOUT_KEYS = _BASE**_RANK
# For each of SLOT_SETS but the last, the place value of each slot's layout in a key of that set.
_SLOT_PLACE_VALUES = np.array(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1], [_LAYOUT_KEYS, 1, 0], [_LAYOUT_KEYS, 0, 1]]
)
_LARGEST_KEY = 2**62
_WORTH_A_TABLE = 32  # possible keys per config, up to which a table beats a sort


@dataclass(frozen=True)
class Partition:
    """Configs with the same label make the same choices. Labels ascend with those choices."""

    label: Ints  # (configs,)
    example: Ints  # (parts,) one config of each part


def partition(choices: Iterable[Ints], option_counts: Iterable[int], configs: int) -> Partition:
    """Split the configs into parts that agree in `choices` (groups, configs).

    A config's key is its choices read as a mixed-radix number, so no two keys can collide.
    """
    key = np.zeros(configs, np.int64)
    key_count = 1
    for chosen, option_count in zip(choices, map(int, option_counts), strict=True):
        if key_count * option_count > _LARGEST_KEY:
            key, key_count = _renumber(key, key_count)
            if key_count == configs:  # nothing is left to split
                break
        key *= option_count
        key += chosen
        key_count *= option_count
    label, part_count = _renumber(key, key_count)
    representative = np.empty(part_count, np.int64)
    representative[label] = np.arange(configs)
    return Partition(label.astype(np.min_scalar_type(part_count)), representative)


def _renumber(key: Ints, key_count: int) -> tuple[Ints, int]:
    """Return each key's rank among the distinct keys, and their number. All are < `key_count`."""
    if not 0 < key_count <= _WORTH_A_TABLE * len(key):
        used, label = np.unique(key, return_inverse=True)
        return label, len(used)
    present = np.zeros(key_count, bool)
    present[key] = True
    (used,) = present.nonzero()
    number = np.empty(key_count, np.int32)
    number[used] = np.arange(len(used))
    return number.take(key).astype(np.int64), len(used)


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
        """(groups + 1,) Each group's options begin at this row of `options`."""
        return starts(self.option_counts)

    @cached_property
    def option_group(self) -> Ints:
        """(options,) Each option belongs to this group."""
        return np.repeat(np.arange(len(self.option_counts)), self.option_counts)

    @cached_property
    def option_classes(self) -> Ints:
        """(SLOT_SETS, options) Options of a group that agree in those slots have equal numbers.

        The numbers ascend with the set and the group, and have no gaps.
        """
        digits = self.options.reshape(-1, SLOTS, _RANK) + np.int64(1)
        layout_keys = digits @ _BASE ** np.arange(_RANK)  # (options, 3)
        slot_set = np.arange(len(_SLOT_PLACE_VALUES))[:, None]
        set_and_group = slot_set * len(self.option_counts) + self.option_group
        keys = set_and_group * _LAYOUT_KEYS**2 + _SLOT_PLACE_VALUES @ layout_keys.T
        distinct_keys, number = np.unique(keys, return_inverse=True)
        # By all three slots, every option is a class of its own.
        by_all_slots = len(distinct_keys) + np.arange(len(self.options))
        return np.vstack([number.reshape(keys.shape), by_all_slots])

    @cached_property
    def option_example(self) -> Ints:
        """(options,) This is a config that chooses the option, or -1 if none does."""
        config_of_option = np.full(len(self.options), -1)
        configs = np.arange(len(self))
        for first, chosen in zip(self.option_start, self.choices, strict=False):
            config_of_option[first:].put(chosen, configs)
        return config_of_option

    @cached_property
    def option_shares(self) -> Floats:
        """(options,) This share of the file's rows chooses the option."""
        return self.option_totals(self.counts) / max(self.counts.sum(), 1)

    def option_totals(self, values: Floats) -> Floats:
        """Return (options,) the sum of `values` over the configs that choose each option."""
        weights = values.astype(float)
        by_group = [
            np.bincount(chosen, weights, option_count)
            for chosen, option_count in zip(self.choices, self.option_counts, strict=True)
        ]
        return np.concatenate([np.zeros(0), *by_group])  # there may be no group

    def sum_by_config(self, by_option: Floats) -> Floats:
        """Return (configs,) the sum of `by_option` over each config's options."""
        total = np.zeros(len(self))
        for first, chosen in zip(self.option_start, self.choices, strict=False):
            total += by_option[first:].take(chosen)
        return total

    def option_of(self, sites: Ints, configs: Ints) -> Ints:
        """Return the row of `options` that each config gives each site. The arguments broadcast."""
        group = self.group[sites]
        return self.option_start[group] + self.choices[group, configs]

    def expand(self) -> Ints:
        """Return the published (configs, sites, 18) array."""
        sites = np.arange(len(self.nodes))
        configs = np.arange(len(self))
        return self.options.take(self.option_of(sites[None, :], configs[:, None]), axis=0)

    def take(self, rows: Ints) -> Self:
        return replace(self, choices=self.choices.take(rows, axis=1), counts=self.counts[rows])

    def merge_duplicates(self) -> tuple[Self, Ints]:
        """Return the distinct configs, ordered by content, and each config's number among them."""
        parts = partition(self.choices, self.option_counts, len(self))
        counts = np.bincount(parts.label, self.counts).astype(np.int64)
        return replace(self.take(parts.example), counts=counts), parts.label

    def without_operand_slots(self) -> Self:
        """Return the same configs with both operands' layouts left to the compiler."""
        if not len(self.options):
            return self
        group = self.option_group
        output_key = (self.options[:, :_RANK] + 1) @ _BASE ** np.arange(_RANK)[::-1]
        _, kept, new_option = np.unique(
            group * _LAYOUT_KEYS + output_key, return_index=True, return_inverse=True
        )
        options = self.options[kept]
        options[:, _RANK:] = -1
        option_counts = np.bincount(group[kept])
        new_choice = (new_option - starts(option_counts)[group]).astype(self.choices.dtype)
        choices = [
            new_choice[first:].take(chosen)
            for first, chosen in zip(self.option_start, self.choices, strict=False)
        ]
        return replace(
            self, options=options, option_counts=option_counts, choices=np.array(choices)
        )


@dataclass(frozen=True)
class TileConfigs:
    bounds: Floats  # (configs, 24) the published `config_feat`
    counts: Ints  # (configs,) how many of the file's rows each config stands for

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Ints) -> Self:
        return replace(self, bounds=self.bounds[rows], counts=self.counts[rows])

    def merge_duplicates(self) -> tuple[Self, Ints]:
        """Return the distinct configs, ordered by content, and each config's number among them."""
        as_bytes = np.ascontiguousarray(self.bounds).view(f"V{self.bounds.itemsize * TILE_WIDTH}")
        _, kept, number = np.unique(as_bytes.ravel(), return_index=True, return_inverse=True)
        counts = np.bincount(number, self.counts).astype(np.int64)
        return replace(self.take(kept), counts=counts), number


Configs = LayoutConfigs | TileConfigs


def is_impossible(layouts: Ints, rank: Ints) -> Bools:
    """Return whether each option names an axis twice, or one that its tensor lacks.

    `layouts` is (..., 18), and `rank` (..., 3) has the ranks of the slots' tensors.
    """
    axes = np.sort(layouts.reshape(*layouts.shape[:-1], SLOTS, _RANK), axis=-1)
    named_twice = (axes[..., 1:] == axes[..., :-1]) & (axes[..., 1:] >= 0)
    out_of_range = axes[..., -1] >= rank
    return np.asarray(named_twice.any(axis=(-2, -1)) | out_of_range.any(axis=-1))
