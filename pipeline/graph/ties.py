"""Finding tied groups in `node_config_feat` while it streams past, a few configs at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.graph.configs import LAYOUT_WIDTH, LayoutConfigs
from pipeline.support.arrays import Ints, distinct_rows
from pipeline.support.errors import InputError

# An option is 18 digits from -1 to 5. As a base-7 number it is below 2**53: exact in a float64.
_PLACE = 7 ** np.arange(LAYOUT_WIDTH - 1, -1, -1, dtype=np.int64)


def layout_values(values: NDArray[Any]) -> Ints:
    """`values` as int8, provided that each is an axis number or -1."""
    with np.errstate(invalid="ignore"):
        small = values.astype(np.int8)
    if small.size and not (small.min() >= -1 and small.max() <= 5 and (small == values).all()):
        wrong = values[~np.isin(values, np.arange(-1, 6))][0]
        raise InputError(f"node_config_feat holds {wrong}; layouts are whole numbers from -1 to 5")
    return small


def find_ties(nodes: Ints, chunks: Iterable[NDArray[Any]]) -> LayoutConfigs:
    """Compact consecutive (configs, sites, 18) chunks, keeping none of them.

    All sites start in one group, which splits whenever a chunk tells its members apart. Most
    chunks split nothing, and then only one leader per group has to be decoded.
    """
    group = np.zeros(len(nodes), np.int64)
    leaders = np.arange(min(len(nodes), 1))
    history = []  # per chunk: the grouping then, the options seen, and (groups, configs) of them
    for chunk in chunks:
        led = chunk.take(leaders, axis=1)
        if len(leaders) < len(nodes) and not np.array_equal(led.take(group, axis=1), chunk):
            leaders, group = distinct_rows(np.column_stack([group, encode_options(chunk).T]))
            led = chunk.take(leaders, axis=1)
        keys = encode_options(led).T
        seen = np.unique(keys)
        number = np.searchsorted(seen, keys).astype(np.min_scalar_type(len(seen)))
        history.append((group, seen, number))
    return _assemble(nodes, group, leaders, history)


def encode_options(chunk: NDArray[Any]) -> Ints:
    """(configs, sites) one number for each option of (configs, sites, 18)."""
    digits = layout_values(chunk).reshape(-1, LAYOUT_WIDTH).astype(np.float64)
    keys = (digits @ _PLACE.astype(np.float64)).astype(np.int64) + _PLACE.sum()
    return keys.reshape(chunk.shape[:2])


def _assemble(
    nodes: Ints, group: Ints, leaders: Ints, history: list[tuple[Ints, Ints, Ints]]
) -> LayoutConfigs:
    keys = np.unique(np.concatenate([np.zeros(0, np.int64), *(seen for _, seen, _ in history)]))
    configs = sum(number.shape[1] for *_, number in history)
    choices = np.empty((len(leaders), configs), np.min_scalar_type(len(keys)))
    done = 0
    for earlier, seen, number in history:
        # Before a split, a group chose whatever its parent chose.
        renumbered = np.searchsorted(keys, seen).astype(choices.dtype)[number[earlier[leaders]]]
        choices[:, done : done + number.shape[1]] = renumbered
        done += number.shape[1]
    tables = []
    for row in choices:
        used = np.bincount(row, minlength=len(keys)) > 0
        row[:] = (np.cumsum(used) - 1)[row]
        tables.append(keys[used])
    option_keys = np.concatenate([np.zeros(0, np.int64), *tables])
    option_counts = np.array([len(table) for table in tables], np.int64)
    return LayoutConfigs(
        nodes=nodes,
        group=group,
        options=(option_keys[:, None] // _PLACE % 7 - 1).astype(np.int8),
        option_counts=option_counts,
        choices=choices.astype(np.min_scalar_type(option_counts.max(initial=0)), copy=False),
        counts=np.ones(configs, np.int64),
    )
