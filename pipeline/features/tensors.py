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

    shape: Floats  # (..., 6) padded with 1
    layout: Ints  # (..., 6) the graph's own axis order, most minor first, padded with -1
    nbytes: Floats  # (...)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.shape[index], self.layout[index], self.nbytes[index])

    @property
    def itemsize(self) -> Floats:
        return self.nbytes / self.shape.prod(axis=-1)

    def least_padding(self, tpu: Tpu) -> Floats:
        """Under the best choice of the two most minor axes."""
        minor, second = self.shape[..., :, None], self.shape[..., None, :]
        pairs = tile_padding(minor, second, self.itemsize[..., None, None], tpu)
        return np.where(np.eye(columns.MAX_RANK, dtype=bool), np.inf, pairs).min(axis=(-2, -1))


def tensors_of(graph: Graph, rank: Ints, rows: Ints) -> Tensors:
    """The outputs of the nodes in `rows`, an array of any shape. Row -1 gives an empty scalar."""
    node_feat = graph.node_feat
    used = np.arange(columns.MAX_RANK) < np.where(rows >= 0, rank[rows], 0)[..., None]
    shape = node_feat[rows, columns.SHAPE].astype(np.float64).clip(1, LARGEST_AXIS)
    layout = node_feat[rows, columns.LAYOUT].clip(0, columns.MAX_RANK - 1)
    types = node_feat[rows, columns.ELEMENT_TYPE].clip(0, 1)
    unlisted = graph.exact.unlisted_bytes[rows] if graph.exact else 1  # f8 is the commonest
    element = np.where(types.any(axis=-1), types @ np.array(columns.ELEMENT_BYTES), unlisted)
    shape = np.where(used, shape, 1)
    nbytes = shape.prod(axis=-1) * element * (rows >= 0)
    return Tensors(shape, np.where(used, layout, -1).astype(np.int8), nbytes)


def along(values: Floats, axes: Ints, absent: float) -> Floats:
    """`values` (..., 6) at `axes` (..., k), with `absent` where an axis is -1."""
    first = np.arange(0, values.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
    return np.where(axes >= 0, values.take(first + axes), absent)


def tile_padding(minor: Floats, second: Floats, itemsize: Floats, tpu: Tpu) -> Floats:
    """Padded size over true size, from the two most minor axes' sizes and an element's bytes."""
    packed = 4 / np.where(itemsize > 0, itemsize, 4).clip(1, 4) if tpu.packs_rows else 1
    rows = np.exp2(np.ceil(np.log2(second))).clip(tpu.least_rows * packed, tpu.sublanes)
    return _padded(minor, tpu.lanes) / minor * _padded(second, rows) / second


def full_tile_padding(minor: Floats, second: Floats, tpu: Tpu) -> Floats:
    """The same if a short second axis got no smaller tiles."""
    return _padded(minor, tpu.lanes) / minor * _padded(second, tpu.sublanes) / second


def _padded(size: Floats, block: Floats | int) -> Floats:
    return np.ceil(size / block) * block
