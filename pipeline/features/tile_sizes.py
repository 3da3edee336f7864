"""How tile sizes divide a kernel's tensors, and what that costs.

`config_feat` has three lists of bounds: the kernel's (a product's second operand) in columns 0 to
7, the output's in 8 to 15, and the input's in 16 to 23. Each has six places, which are filled with
0, and then its sum and its product. The input's list is empty in every file that we have seen.

Tile bounds follow the physical axis order, major first, and count the last two axes in blocks of
8 and 128; a vector's one axis is in blocks of 1,024. Here axes are listed minor first, so that they
line up between ranks.

The untrained *tile rule* is the bytes moved, with operands read again for each tile, plus a fixed
cost per step.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.features.example import COLUMN, Columns, Example, Nodes
from pipeline.features.settings import Tpu
from pipeline.features.tensors import Tensors, take_axes
from pipeline.graph import columns, opcodes
from pipeline.graph.columns import MAX_RANK
from pipeline.support.arrays import Bools, Floats, Ints

# Where the two lists of bounds are in `config_feat`.
KERNEL_BOUNDS = slice(0, 6)
OUTPUT_BOUNDS = slice(8, 14)
KERNEL_COLUMNS = ("nodes", "output_bytes", "lhs_bytes", "rhs_bytes")

# A kernel's two entries in `Sites`; see `find_tiled_nodes`.
TILED = 0
PRODUCT = -1


@dataclass(frozen=True)
class Cover:
    """A tensor under each config's tiles."""

    blocks: Floats  # (6,) the tensor's size in blocks, of which the last may be partly filled
    tile: Floats  # (configs, 6) in blocks

    @cached_property
    def extent(self) -> Floats:
        """(6,) The padded tensor has this many blocks along each axis."""
        return np.ceil(self.blocks)

    @cached_property
    def divides(self) -> Bools:
        """(configs, 6) The tiles along such an axis end exactly where the tensor does."""
        return self.blocks % self.tile == 0

    @cached_property
    def count(self) -> Floats:
        """(configs, 6) This many tiles lie along each axis."""
        return np.ceil(self.extent / self.tile)

    @cached_property
    def waste(self) -> Floats:
        """(configs,) This is the size that the tiles cover, over the tensor's size."""
        return (self.tile * self.count / self.extent).prod(axis=1)

    @cached_property
    def share(self) -> Floats:
        """(configs, 6) One tile holds this share of each axis."""
        return self.tile / self.extent


@dataclass(frozen=True)
class TileCosts:
    """What a kernel's tiles cost. Each array is (configs,)."""

    steps: Floats
    bytes_moved: Floats
    rereading: Floats  # bytes moved, over those of reading everything once
    step_bytes: Floats  # the fast memory that one step needs
    log_time: Floats  # by the tile rule


def compute_covers(example: Example) -> tuple[Cover, Cover]:
    """Return the covers of the tensor that the output bounds divide, and of the product's rhs."""
    bounds = example.tiles.bounds.astype(np.float64)
    tensors = example.sites.tensors
    tpu = example.features.tpu
    output = _cover_tensor(bounds[:, OUTPUT_BOUNDS], tensors[TILED, 0], tpu)
    kernel = _cover_tensor(bounds[:, KERNEL_BOUNDS], tensors[PRODUCT, 2], tpu)
    return output, kernel


def _cover_tensor(bounds: Floats, tensor: Tensors, tpu: Tpu) -> Cover:
    is_vector = tensor.layout[1] < 0
    minor_block = tpu.lanes * tpu.sublanes if is_vector else tpu.lanes
    block = [minor_block, tpu.sublanes, 1, 1, 1, 1]
    blocks = take_axes(tensor.shape, tensor.layout, 1) / block
    tile = minor_first(bounds).clip(max=2**20)
    return Cover(blocks, np.where(tile >= 1, tile, np.ceil(blocks)))  # an unbounded axis is whole


def minor_first(bounds: Floats) -> Floats:
    """Reverse each of the (configs, 6) lists of bounds. The unused places stay last, and hold 0."""
    lengths = (bounds > 0).sum(axis=1, keepdims=True)
    position = lengths - 1 - np.arange(MAX_RANK)
    return take_axes(bounds, position.clip(min=-1), 0)


def tile_costs(example: Example, output: Cover, kernel: Cover) -> TileCosts:
    """Count as for a matrix product: each column of tiles reads the lhs, and each row the rhs."""
    tensors = example.sites.tensors
    role = example.sites.role
    output_bytes = tensors.nbytes[TILED, 0]
    lhs_bytes, rhs_bytes = tensors.nbytes[PRODUCT, 1:]
    is_column = _is_column(tensors[PRODUCT, 0], role[PRODUCT, 0])  # by the output's axes
    is_summed = ~_is_column(tensors[PRODUCT, 2], role[PRODUCT, 2])  # by the rhs's axes

    # The numbers of tiles along the product's three directions.
    column_count = output.count[:, is_column].prod(axis=1)
    row_count = output.count[:, ~is_column].prod(axis=1)
    depth_count = kernel.count[:, is_summed].prod(axis=1)
    steps = row_count * column_count * depth_count

    # An operand whose tile does not change from step to step stays where it is.
    lhs_reads = np.where(depth_count > 1, column_count, 1)
    rhs_reads = np.where(kernel.count.prod(axis=1) > 1, row_count, 1)
    bytes_moved = (
        2 * output_bytes * output.waste
        + lhs_bytes * lhs_reads
        + rhs_bytes * rhs_reads * kernel.waste
        + 1
    )
    least_bytes = 2 * output_bytes + lhs_bytes + rhs_bytes + 1

    lhs_share = output.share[:, ~is_column].prod(axis=1) * kernel.share[:, is_summed].prod(axis=1)
    step_bytes = (
        output_bytes * output.share.prod(axis=1)
        + lhs_bytes * lhs_share
        + rhs_bytes * kernel.share.prod(axis=1)
    )
    return TileCosts(
        steps=steps,
        bytes_moved=bytes_moved,
        rereading=bytes_moved / least_bytes,
        step_bytes=step_bytes,
        log_time=np.log(bytes_moved + example.features.tpu.step_bytes * steps),
    )


def _is_column(tensor: Tensors, role: Ints) -> Bools:
    """Return (6,) whether each axis, minor first, is a column of the matrix product."""
    return take_axes(role, tensor.layout, 0) == COLUMN


def find_tiled_nodes(nodes: Nodes) -> Ints:
    """Return the node whose output the bounds cover, and the kernel's largest matrix product.

    The first is that product if there is one, or else a reduce's largest operand, or the result.
    """
    graph = nodes.graph
    result, product = result_and_product(nodes)
    if opcodes.IS_PRODUCT[graph.opcode[product]]:
        return np.array([product, product])
    consumer, operand = graph.edges.T
    is_reduced = np.zeros(len(nodes.rows), bool)
    is_reduced[operand[graph.opcode[consumer] == opcodes.ID["reduce"]]] = True
    tiled = _largest_node(nodes, among=is_reduced) if is_reduced.any() else result
    return np.array([tiled, product])


def result_and_product(nodes: Nodes) -> Ints:
    """Return the kernel's largest result, and its node with the most multiply-adds."""
    graph = nodes.graph
    consumer, operand = graph.edges.T
    is_result = np.ones(len(nodes.rows), bool)
    is_result[operand] = False
    for _ in range(2):  # a fusion with several outputs ends in a tuple, in a call to a tuple
        is_result_tuple = is_result & (graph.node_feat[:, columns.IS_TUPLE] > 0)
        is_result[operand[is_result_tuple[consumer]]] = True
    rhs_shape = nodes.tensors.shape[:, 2]
    by_multiply_adds = np.lexsort([*_tie_breakers(nodes), *rhs_shape.T, nodes.multiply_adds])
    return np.array([_largest_node(nodes, among=is_result), by_multiply_adds[-1]])


def _largest_node(nodes: Nodes, among: Bools) -> int:
    output_bytes = nodes.tensors.nbytes[:, 0]
    return int(np.lexsort([*_tie_breakers(nodes), output_bytes, among])[-1])


def _tie_breakers(nodes: Nodes) -> list[Floats]:
    """Return sort keys that settle ties by the nodes' outputs, and not by their row numbers."""
    output = nodes.tensors[:, 0]
    return [*output.layout.T, *output.shape.T]


def tile_columns(example: Example) -> Columns:
    output, kernel = compute_covers(example)
    costs = tile_costs(example, output, kernel)
    return {
        **_cover_columns("output", output),
        **_cover_columns("kernel", kernel),
        "steps": np.log(costs.steps),
        "bytes_moved": np.log(costs.bytes_moved),
        "rereading": np.log(costs.rereading),
        "step_bytes": np.log1p(costs.step_bytes),
        "rule": costs.log_time,
        "rule_over_bytes": costs.log_time - np.log(costs.bytes_moved / costs.rereading),
    }


def _cover_columns(prefix: str, cover: Cover) -> Columns:
    log_tile = np.log(cover.tile)
    log_count = np.log(cover.count)
    return {
        f"{prefix}_tile": log_tile,
        f"{prefix}_count": log_count,
        f"{prefix}_remainder": cover.count - 1 / cover.share,  # the empty part of the last tile
        f"{prefix}_volume": log_tile.sum(axis=1),
        f"{prefix}_tiles": log_count.sum(axis=1),
        f"{prefix}_waste": np.log(cover.waste),
    }


def kernel_columns(example: Example) -> Floats:
    """Return (configs, KERNEL_COLUMNS) equal rows, for a model that does not read the graph."""
    nbytes = example.sites.tensors.nbytes
    sizes = [len(example.opcode), nbytes[TILED, 0], nbytes[PRODUCT, 1], nbytes[PRODUCT, 2]]
    return np.tile(np.log1p(sizes), (len(example.configs), 1))
