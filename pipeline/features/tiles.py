"""How tile sizes divide a kernel's tensors, and what that costs.

Tile bounds follow the physical axis order, major first, and count the last two axes in blocks of
8 and 128; a vector's one axis is in blocks of 1,024. Here axes are listed minor first, so that they
line up between ranks.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.features.example import Example
from pipeline.features.operands import COLUMN
from pipeline.features.tensors import LANES, SUBLANES, Tensors, along
from pipeline.graph.columns import MAX_RANK

_BLOCK = np.array([LANES, SUBLANES, 1, 1, 1, 1])
_KERNEL_BOUNDS, _OUTPUT_BOUNDS = slice(0, 6), slice(8, 14)
_STEP_BYTES = 2**16  # what could be moved in the time that starting a step takes; a round guess


@dataclass(frozen=True)
class Cover:
    """A tensor under each config's tiles."""

    extent: Floats  # (6,) in blocks
    tile: Floats  # (configs, 6)

    @cached_property
    def count(self) -> Floats:
        """(configs, 6)."""
        return np.ceil(self.extent / self.tile)

    @cached_property
    def waste(self) -> Floats:
        """(configs,) what the tiles cover, over the tensor."""
        return (self.tile * self.count / self.extent).prod(axis=1)

    @cached_property
    def share(self) -> Floats:
        """(configs, 6) of each axis in one tile."""
        return self.tile / self.extent


@dataclass(frozen=True)
class TileCosts:
    """Each is (configs,)."""

    steps: Floats
    bytes_moved: Floats
    rereading: Floats  # bytes moved, over those of reading everything once
    step_bytes: Floats  # the fast memory that one step needs

    @property
    def log_time(self) -> Floats:
        return np.log(self.bytes_moved + _STEP_BYTES * self.steps)


def covers(example: Example) -> tuple[Cover, Cover]:
    """Of the tensor that the output bounds divide, and of the product's second operand."""
    bounds, tensors = example.tiles.bounds.astype(np.float64), example.sites.tensors
    output = _cover(bounds[:, _OUTPUT_BOUNDS], tensors[0, 0])
    return output, _cover(bounds[:, _KERNEL_BOUNDS], tensors[-1, 2])


def tile_costs(example: Example, output: Cover, kernel: Cover) -> TileCosts:
    """As for a matrix product: each column of tiles reads the lhs, and each row the rhs."""
    sites = example.sites
    covered, (lhs, rhs) = sites.tensors.nbytes[0, 0], sites.tensors.nbytes[-1, 1:]
    column = _is_column(sites.tensors[-1, 0], sites.role[-1, 0])
    summed = ~_is_column(sites.tensors[-1, 2], sites.role[-1, 2])
    columns, rows = output.count[:, column].prod(axis=1), output.count[:, ~column].prod(axis=1)
    depth = kernel.count[:, summed].prod(axis=1)
    # An operand whose tile does not change from step to step stays where it is.
    lhs_reads = np.where(depth > 1, columns, 1)
    rhs_reads = np.where(kernel.count.prod(axis=1) > 1, rows, 1)
    moved = 2 * covered * output.waste + lhs * lhs_reads + rhs * rhs_reads * kernel.waste + 1
    lhs_share = output.share[:, ~column].prod(axis=1) * kernel.share[:, summed].prod(axis=1)
    held = covered * output.share.prod(axis=1) + lhs * lhs_share + rhs * kernel.share.prod(axis=1)
    return TileCosts(rows * columns * depth, moved, moved / (2 * covered + lhs + rhs + 1), held)


def _is_column(tensor: Tensors, role: Ints) -> Ints:
    return along(role, tensor.layout, 0) == COLUMN


def _cover(bounds: Floats, tensor: Tensors) -> Cover:
    block = _BLOCK if tensor.layout[1] >= 0 else np.r_[LANES * SUBLANES, _BLOCK[1:]]
    extent = np.ceil(along(tensor.shape, tensor.layout, 1) / block)
    position = (bounds > 0).sum(axis=1, keepdims=True) - 1 - np.arange(MAX_RANK)
    tile = along(bounds, position.clip(min=-1), 0).clip(max=2**20)
    return Cover(extent, np.where(tile >= 1, tile, extent))  # an axis without a bound is whole
