"""Splitting configs by the choices of some groups: the basis of merging and of shared states."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Ints

_LARGEST_KEY = 2**62


@dataclass(frozen=True)
class Partition:
    """Configs with the same label make the same choices. Labels ascend with those choices."""

    label: Ints  # (configs,)
    example: Ints  # (parts,) one config of each part


def partition(choices: Ints, option_counts: Ints) -> Partition:
    """Split by `choices` (groups, configs). Keys are mixed-radix numbers, so none can collide."""
    key = np.zeros(choices.shape[1], np.int64)
    radix = 1
    for column, options in zip(choices, option_counts.tolist(), strict=True):
        if radix * options > _LARGEST_KEY:
            key, radix = _renumber(key, radix)
        key *= options
        key += column
        radix *= options
    label, parts = _renumber(key, radix)
    example = np.empty(parts, np.int64)
    example[label] = np.arange(len(label))
    return Partition(label.astype(np.min_scalar_type(parts)), example)


def _renumber(key: Ints, radix: int) -> tuple[Ints, int]:
    if not 0 < radix <= 8 * len(key):
        used, label = np.unique(key, return_inverse=True)
        return label, len(used)
    present = np.zeros(radix, bool)  # a small key space needs no sort
    present[key] = True
    number = np.cumsum(present) - 1
    return number[key], int(number[-1]) + 1
