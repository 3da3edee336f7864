"""Tensors as a TPU stores them, and their *tile padding*: the two minor axes fill 8 x 128 tiles."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline.features.settings import Tpu
from pipeline.graph import columns
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Floats, Ints

LARGEST_AXIS = 2.0**40  # keeps products of absurd sizes finite


@dataclass(frozen=True)
class Tensors:
    """Any number of tensors; the leading axes of the three arrays agree."""

    shape: Floats  # (..., 6) with 1 in the unused places
    layout: Ints  # (..., 6) the graph's own axis order, most minor first, then -1 filler
    nbytes: Floats  # (...)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.shape[index], self.layout[index], self.nbytes[index])

    @property
    def itemsize(self) -> Floats:
        return self.nbytes / self.shape.prod(axis=-1)

    def least_padding(self, tpu: Tpu) -> Floats:
        """Return the tile padding under the best choice of the two most minor axes."""
        by_axis_pair = tile_padding(
            minor=self.shape[..., :, None],
            second=self.shape[..., None, :],
            itemsize=self.itemsize[..., None, None],
            tpu=tpu,
        )
        is_same_axis = np.eye(columns.MAX_RANK, dtype=bool)
        return np.where(is_same_axis, np.inf, by_axis_pair).min(axis=(-2, -1))


def tensors_of(graph: Graph, rank: Ints, rows: Ints) -> Tensors:
    """Return the outputs of the nodes in `rows`, of any shape. Row -1 gives an empty scalar."""
    exists = rows >= 0
    is_axis = np.arange(columns.MAX_RANK) < np.where(exists, rank[rows], 0)[..., None]
    sizes = graph.node_feat[rows, columns.SHAPE].astype(np.float64).clip(1, LARGEST_AXIS)
    shape = np.where(is_axis, sizes, 1)
    axes = graph.node_feat[rows, columns.LAYOUT].clip(0, columns.MAX_RANK - 1)
    layout = np.where(is_axis, axes, -1).astype(np.int8)
    return Tensors(shape, layout, nbytes=shape.prod(axis=-1) * _element_bytes(graph, rows) * exists)


def _element_bytes(graph: Graph, rows: Ints) -> Floats:
    one_hot = graph.node_feat[rows, columns.ELEMENT_TYPE].clip(0, 1)
    unlisted = graph.exact.unlisted_bytes[rows] if graph.exact else 1  # f8 is the commonest
    return np.where(one_hot.any(axis=-1), one_hot @ np.array(columns.ELEMENT_BYTES), unlisted)


def take_axes(values: Floats, axes: Ints, absent: float) -> Floats:
    """Return `values` (..., 6) at `axes` (..., k), with `absent` where an axis is -1."""
    row_start = np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    return np.where(axes >= 0, values.take(row_start + axes), absent)


def tile_padding(minor: Floats, second: Floats, itemsize: Floats, tpu: Tpu) -> Floats:
    """Return padded over true size, from the two most minor axes' sizes and an element's bytes.

    A short second axis gets a smaller tile, whose number of rows is a power of two.
    """
    # Elements of less than 32 bits are packed, several rows to a word.
    rows_per_word = 4 / np.where(itemsize > 0, itemsize, 4).clip(1, 4) if tpu.packs_rows else 1
    tile_rows = np.exp2(np.ceil(np.log2(second))).clip(tpu.least_rows * rows_per_word, tpu.sublanes)
    return _round_up(minor, tpu.lanes) / minor * _round_up(second, tile_rows) / second


def full_tile_padding(minor: Floats, second: Floats, tpu: Tpu) -> Floats:
    """Return the tile padding as it would be if a short second axis got no smaller tiles."""
    return _round_up(minor, tpu.lanes) / minor * _round_up(second, tpu.sublanes) / second


def _round_up(size: Floats, block: Floats | int) -> Floats:
    return np.ceil(size / block) * block
