"""Finding tied groups in `node_config_feat` while it streams past, a few configs at a time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.graph.configs import LAYOUT_WIDTH, LayoutConfigs
from pipeline.support.arrays import Ints, distinct_rows
from pipeline.support.errors import InputError

# An option is 18 digits from -1 to 5. As a base-7 number it is below 2**53: exact in a float64.
_PLACE_VALUES = 7 ** np.arange(LAYOUT_WIDTH - 1, -1, -1, dtype=np.int64)
_MOST_REMEMBERED = 4096  # options of earlier chunks, so that time and memory stay linear


class _CompactChunk(NamedTuple):
    group: Ints  # (sites,) the grouping that was known when the chunk was read
    keys: Ints  # the chunk's options and perhaps others, encoded and sorted
    choices: Ints  # (groups, configs) positions in `keys`


def layout_values(values: NDArray[Any]) -> Ints:
    """Return `values` as int8, after checking that each is an axis number or -1."""
    with np.errstate(invalid="ignore"):
        as_int8 = values.astype(np.int8)
    if as_int8.size and (as_int8.min() < -1 or as_int8.max() > 5 or not (as_int8 == values).all()):
        wrong = values[~np.isin(values, np.arange(-1, 6))][0]
        raise InputError(f"node_config_feat holds {wrong}; layouts are whole numbers from -1 to 5")
    return as_int8


def encode_options(chunk: NDArray[Any]) -> Ints:
    """Return (configs, sites) one number for each option in `chunk` (configs, sites, 18)."""
    return _guess_keys(layout_values(chunk))


def _guess_keys(chunk: NDArray[Any]) -> Ints:
    """Encode options that have not been checked. A bad one gets an arbitrary key."""
    digits = chunk.reshape(-1, LAYOUT_WIDTH).astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        keys = (digits @ _PLACE_VALUES.astype(np.float64)).astype(np.int64)
    return keys.reshape(chunk.shape[:2]) + _PLACE_VALUES.sum()  # which shifts every digit up by 1


def _decode_options(keys: Ints) -> Ints:
    return (keys[:, None] // _PLACE_VALUES % 7 - 1).astype(np.int8)


def find_ties(nodes: Ints, chunks: Iterable[NDArray[Any]]) -> LayoutConfigs:
    """Compact consecutive (configs, sites, 18) chunks, keeping none of them.

    All sites start in one group, which splits whenever a chunk tells its members apart. Most
    chunks split nothing and have no new option. For those it is enough to look up the option of
    each group's first site, its *leader*, and to see that this gives the whole chunk back.
    """
    group = np.zeros(len(nodes), np.int64)
    leaders = np.arange(min(len(nodes), 1))
    keys = np.zeros(1, np.int64)  # of the options that are known, sorted
    options = _decode_options(keys)
    compact_chunks = []
    for chunk in chunks:
        choices = keys.searchsorted(_guess_keys(chunk.take(leaders, axis=1)))  # (configs, groups)
        expected = options.take(choices.take(group, axis=1), axis=0, mode="clip")
        if not np.array_equal(expected, chunk):
            site_keys = encode_options(chunk)
            leaders, group = distinct_rows(np.column_stack([group, site_keys.T]))
            leader_keys = site_keys.take(leaders, axis=1)
            keys = np.union1d(keys[:_MOST_REMEMBERED], leader_keys)
            options = _decode_options(keys).astype(chunk.dtype)
            choices = keys.searchsorted(leader_keys)
        choices = choices.T.astype(np.min_scalar_type(len(keys)))
        compact_chunks.append(_CompactChunk(group, keys, choices))
    keys, choices = _join_chunks(compact_chunks, leaders)
    return _number_options_by_group(nodes, group, keys, choices)


def _join_chunks(chunks: list[_CompactChunk], leaders: Ints) -> tuple[Ints, Ints]:
    """Return all chunks' distinct keys, and (final groups, configs) positions among those."""
    keys = np.unique(_concatenate_keys([chunk.keys for chunk in chunks]))
    config_count = sum(chunk.choices.shape[1] for chunk in chunks)
    choices = np.empty((len(leaders), config_count), np.min_scalar_type(len(keys)))
    first = 0
    for chunk in chunks:
        last = first + chunk.choices.shape[1]
        position = np.searchsorted(keys, chunk.keys).astype(choices.dtype)
        parent = chunk.group[leaders]  # before a split, a group chose whatever its parent chose
        choices[:, first:last] = position[chunk.choices[parent]]
        first = last
    return keys, choices


def _number_options_by_group(nodes: Ints, group: Ints, keys: Ints, choices: Ints) -> LayoutConfigs:
    """Give each group a table of only the options that it chooses. `choices` changes in place."""
    keys_by_group = []
    for chosen in choices:
        is_used = np.bincount(chosen, minlength=len(keys)) > 0
        chosen[:] = (np.cumsum(is_used) - 1)[chosen]
        keys_by_group.append(keys[is_used])
    option_counts = np.array([len(group_keys) for group_keys in keys_by_group], np.int64)
    return LayoutConfigs(
        nodes=nodes,
        group=group,
        options=_decode_options(_concatenate_keys(keys_by_group)),
        option_counts=option_counts,
        choices=choices.astype(np.min_scalar_type(option_counts.max(initial=0)), copy=False),
        counts=np.ones(choices.shape[1], np.int64),
    )


def _concatenate_keys(arrays: list[Ints]) -> Ints:
    return np.concatenate(arrays) if arrays else np.zeros(0, np.int64)
