"""Splitting configs by the choices of some groups: the basis of merging and of shared states."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Ints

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
