"""The -1 filler: telling unused positions from values in the list columns of `node_feat`.

The published files fill lists with 0, which is also an axis number. Each list's true length follows
from the node's rank, its window and its operands, so the filler can be rewritten as -1.
`featurize.padding=axes` rewrites only the lists of axis numbers, as the competition's winners did.
"""

import numpy as np

from pipeline.features.settings import Filler
from pipeline.graph import columns, opcodes
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Floats, Ints

# Operations whose `dimensions` list has one entry, and those where it has one for every axis.
_LISTS_ONE_AXIS = opcodes.lookup_table(
    "concatenate",
    "sort",
    "iota",
    "all-gather",
    "all-gather-start",
    "reduce-scatter",
    "get-dimension-size",
    "set-dimension-size",
)
_LISTS_EVERY_AXIS = opcodes.lookup_table("transpose", "map")
# By operation, the first column of each list that has room for only two of its axes.
_LISTS_OF_TWO = {
    "slice": columns.SLICE_LISTS,
    "dynamic-slice": columns.DYNAMIC_SLICE_LISTS,
    "pad": columns.PAD_LISTS,
}


def ranks(node_feat: Floats) -> Ints:
    """Return each node's number of axes.

    An axis of size 0 looks like filler in the shape, but the layout or the element count shows it.
    """
    highest_axis = _transpose(node_feat[:, columns.LAYOUT]).max(axis=0)
    highest_axis = highest_axis.clip(0, columns.MAX_RANK - 1)
    is_empty = node_feat[:, columns.ELEMENTS] == 0
    by_layout = np.where(highest_axis > 0, highest_axis + 1, is_empty).astype(np.int64)
    return np.maximum(_length_to_last_nonzero(node_feat[:, columns.SHAPE]), by_layout)


def fill_lists(graph: Graph, rank: Ints, nodes: Ints, filler: Filler) -> Floats:
    """Return `node_feat` of `nodes` with -1 in the unused list places. `rank` covers every node."""
    feat = graph.node_feat[nodes]
    if filler == "none":
        return feat
    opcode = graph.opcode[nodes]
    node_rank = rank[nodes]
    operand_rank = np.zeros_like(rank)  # the largest among a node's operands
    np.maximum.at(operand_rank, graph.edges[:, 0], rank[graph.edges[:, 1]])
    window_rank = feat[:, columns.WINDOW_REVERSED] + feat[:, columns.WINDOW_NOT_REVERSED]
    spatial_rank = np.where(opcode == opcodes.CONVOLUTION, window_rank, 0)

    lists = [  # each list's columns, and its (nodes,) true length
        (columns.DIMENSIONS, _dimensions_length(feat, opcode, node_rank, operand_rank[nodes])),
        (columns.INPUT_SPATIAL, spatial_rank),
        (columns.KERNEL_SPATIAL, spatial_rank),
        (columns.LAYOUT, node_rank),
    ]
    if filler == "all":
        lists.append((columns.SHAPE, node_rank))
        lists += [(slice(first, first + 6), window_rank) for first in columns.WINDOW_LISTS]
        for name, first_columns in _LISTS_OF_TWO.items():
            length = np.where(opcode == opcodes.ID[name], node_rank, 0)
            lists += [(slice(first, first + 2), length) for first in first_columns]
    for span, length in lists:
        is_unused = np.arange(span.stop - span.start) >= length[:, None]
        feat[:, span][is_unused] = -1
    return feat


def _dimensions_length(feat: Floats, opcode: Ints, rank: Ints, operand_rank: Ints) -> Ints:
    """Return the true length of each node's `dimensions` list. The first rule that applies wins."""
    written = _length_to_last_nonzero(feat[:, columns.DIMENSIONS])
    is_reduce = opcode == opcodes.ID["reduce"]
    rules = [
        (opcode == opcodes.ID["broadcast"], operand_rank),
        (is_reduce & (feat[:, columns.IS_TUPLE] == 0), operand_rank - rank),
        (is_reduce | (opcode == opcodes.ID["reverse"]), np.maximum(written, 1)),
        (_LISTS_ONE_AXIS[opcode], np.ones_like(rank)),
        (_LISTS_EVERY_AXIS[opcode], rank),
    ]
    return np.select([applies for applies, _ in rules], [length for _, length in rules], written)


def _length_to_last_nonzero(lists: Floats) -> Ints:
    position = np.arange(1, lists.shape[1] + 1, dtype=np.int8)[:, None]
    return ((_transpose(lists) != 0) * position).max(axis=0).astype(np.int64)


def _transpose(lists: Floats) -> Floats:
    """Copy the lists into columns, as numpy reduces along a short last axis ten times as slowly."""
    return np.ascontiguousarray(lists.T)
