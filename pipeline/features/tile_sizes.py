"""How tile sizes divide a kernel's tensors, and what that costs.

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
from pipeline.features.tensors import Tensors, along
from pipeline.graph import columns, opcodes
from pipeline.graph.columns import MAX_RANK
from pipeline.support.arrays import Bools, Floats, Ints

KERNEL_BOUNDS, OUTPUT_BOUNDS = slice(0, 6), slice(8, 14)
KERNEL_COLUMNS = ("nodes", "output_bytes", "lhs_bytes", "rhs_bytes")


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
    log_time: Floats  # by the tile rule


def covers(example: Example) -> tuple[Cover, Cover]:
    """Of the tensor that the output bounds divide, and of the product's second operand."""
    bounds, tensors = example.tiles.bounds.astype(np.float64), example.sites.tensors
    output = _cover(bounds[:, OUTPUT_BOUNDS], tensors[0, 0], example.features.tpu)
    return output, _cover(bounds[:, KERNEL_BOUNDS], tensors[-1, 2], example.features.tpu)


def tile_costs(example: Example, output: Cover, kernel: Cover) -> TileCosts:
    """As for a matrix product: each column of tiles reads the lhs, and each row the rhs."""
    sites = example.sites
    covered, (lhs, rhs) = sites.tensors.nbytes[0, 0], sites.tensors.nbytes[-1, 1:]
    column = _is_column(sites.tensors[-1, 0], sites.role[-1, 0])
    summed = ~_is_column(sites.tensors[-1, 2], sites.role[-1, 2])
    across, down = output.count[:, column].prod(axis=1), output.count[:, ~column].prod(axis=1)
    depth = kernel.count[:, summed].prod(axis=1)
    # An operand whose tile does not change from step to step stays where it is.
    lhs_reads = np.where(depth > 1, across, 1)
    rhs_reads = np.where(kernel.count.prod(axis=1) > 1, down, 1)
    moved = 2 * covered * output.waste + lhs * lhs_reads + rhs * rhs_reads * kernel.waste + 1
    lhs_share = output.share[:, ~column].prod(axis=1) * kernel.share[:, summed].prod(axis=1)
    held = covered * output.share.prod(axis=1) + lhs * lhs_share + rhs * kernel.share.prod(axis=1)
    steps = down * across * depth
    log_time = np.log(moved + example.features.tpu.step_bytes * steps)
    return TileCosts(steps, moved, moved / (2 * covered + lhs + rhs + 1), held, log_time)


def _is_column(tensor: Tensors, role: Ints) -> Ints:
    return along(role, tensor.layout, 0) == COLUMN


def _cover(bounds: Floats, tensor: Tensors, tpu: Tpu) -> Cover:
    is_vector = tensor.layout[1] < 0
    block = [tpu.lanes * (tpu.sublanes if is_vector else 1), tpu.sublanes, 1, 1, 1, 1]
    extent = np.ceil(along(tensor.shape, tensor.layout, 1) / block)
    position = (bounds > 0).sum(axis=1, keepdims=True) - 1 - np.arange(MAX_RANK)
    tile = along(bounds, position.clip(min=-1), 0).clip(max=2**20)
    return Cover(extent, np.where(tile >= 1, tile, extent))  # an axis without a bound is whole


def tiled_nodes(nodes: Nodes) -> Ints:
    """The node whose output the bounds cover, and the kernel's largest matrix product.

    The first is that product if there is one, or else a reduce's largest operand, or the result.
    """
    graph, (result, product) = nodes.graph, result_and_product(nodes)
    if opcodes.IS_PRODUCT[graph.opcode[product]]:
        return np.array([product, product])
    consumer, operand = graph.edges.T
    reduced = np.zeros(len(nodes.rows), bool)
    reduced[operand[graph.opcode[consumer] == opcodes.ID["reduce"]]] = True
    return np.array([_largest(nodes, reduced) if reduced.any() else result, product])


def result_and_product(nodes: Nodes) -> Ints:
    graph, output = nodes.graph, nodes.tensors[:, 0]
    consumer, operand = graph.edges.T
    results = np.ones(len(nodes.rows), bool)
    results[operand] = False
    for _ in range(2):  # a fusion with several outputs ends in a tuple, in a call to a tuple
        wrappers = results & (graph.node_feat[:, columns.IS_TUPLE] > 0)
        results[operand[wrappers[consumer]]] = True
    content = (*output.layout.T, *output.shape.T, *nodes.tensors.shape[:, 2].T)
    return np.array([_largest(nodes, results), np.lexsort((*content, nodes.multiply_adds))[-1]])


def _largest(nodes: Nodes, among: Bools) -> int:
    output = nodes.tensors[:, 0]  # its content settles ties, without using row numbers
    return int(np.lexsort((*output.layout.T, *output.shape.T, output.nbytes, among))[-1])


def tile_columns(example: Example) -> Columns:
    covered = covers(example)
    (output, kernel), costs = map(_columns, covered), tile_costs(example, *covered)
    return (
        {f"output_{name}": values for name, values in output.items()}
        | {f"kernel_{name}": values for name, values in kernel.items()}
        | {
            "steps": np.log(costs.steps),
            "bytes_moved": np.log(costs.bytes_moved),
            "rereading": np.log(costs.rereading),
            "step_bytes": np.log1p(costs.step_bytes),
            "rule": costs.log_time,
            "rule_over_bytes": costs.log_time - np.log(costs.bytes_moved / costs.rereading),
        }
    )


def kernel_columns(example: Example) -> Floats:
    """(configs, KERNEL_COLUMNS) the same for all, for a model that does not read the graph."""
    nbytes = example.sites.tensors.nbytes
    sizes = np.log1p([len(example.opcode), nbytes[0, 0], nbytes[-1, 1], nbytes[-1, 2]])
    return np.tile(sizes, (len(example.configs), 1))


def _columns(cover: Cover) -> Columns:
    log_tile, log_count = np.log(cover.tile), np.log(cover.count)
    return {
        "tile": log_tile,
        "count": log_count,
        "remainder": cover.count - 1 / cover.share,  # the empty part of the last tile
        "volume": log_tile.sum(axis=1),
        "tiles": log_count.sum(axis=1),
        "waste": np.log(cover.waste),
    }
