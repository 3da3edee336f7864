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

_ONE_DIMENSION = opcodes.table(
    "concatenate sort iota all-gather all-gather-start reduce-scatter get-dimension-size "
    "set-dimension-size"
)
_EVERY_DIMENSION = opcodes.table("transpose map")


def ranks(node_feat: Floats) -> Ints:
    """Each node's number of axes. The layout and the element count reveal zero-sized ones."""
    highest_axis = _by_position(node_feat[:, columns.LAYOUT]).max(axis=0)
    highest_axis = highest_axis.clip(0, columns.MAX_RANK - 1)
    by_layout = np.where(highest_axis > 0, highest_axis + 1, node_feat[:, columns.ELEMENTS] == 0)
    return np.maximum(_last_nonzero(node_feat[:, columns.SHAPE]), by_layout.astype(np.int64))


def fill_lists(graph: Graph, rank: Ints, nodes: Ints, filler: Filler) -> Floats:
    """`node_feat` of `nodes` with -1 in the unused list positions. `rank` covers every node."""
    feat, opcode = graph.node_feat[nodes], graph.opcode[nodes]
    if filler == "none":
        return feat
    operand_rank = np.zeros_like(rank)
    np.maximum.at(operand_rank, graph.edges[:, 0], rank[graph.edges[:, 1]])
    own = rank[nodes]
    window = feat[:, columns.WINDOW_REVERSED] + feat[:, columns.WINDOW_NOT_REVERSED]
    spatial = window * (opcode == opcodes.CONVOLUTION)

    lists = [
        (columns.DIMENSIONS, _dimensions_length(feat, opcode, own, operand_rank[nodes])),
        (columns.INPUT_SPATIAL, spatial),
        (columns.KERNEL_SPATIAL, spatial),
        (columns.LAYOUT, own),
    ]
    if filler == "all":
        lists.append((columns.SHAPE, own))
        lists += [(slice(first, first + 6), window) for first in columns.WINDOW_LISTS]
        for name, firsts in [
            ("slice", columns.SLICE_LISTS),
            ("dynamic-slice", columns.DYNAMIC_SLICE_LISTS),
            ("pad", columns.PAD_LISTS),
        ]:
            length = own * (opcode == opcodes.ID[name])
            lists += [(slice(first, first + 2), length) for first in firsts]
    for span, length in lists:
        feat[:, span][np.arange(span.stop - span.start) >= length[:, None]] = -1
    return feat


def _dimensions_length(feat: Floats, opcode: Ints, rank: Ints, operand_rank: Ints) -> Ints:
    written = _last_nonzero(feat[:, columns.DIMENSIONS])
    reduces = opcode == opcodes.ID["reduce"]
    rules = [
        (opcode == opcodes.ID["broadcast"], operand_rank),
        (reduces & (feat[:, columns.IS_TUPLE] == 0), operand_rank - rank),
        (reduces | (opcode == opcodes.ID["reverse"]), np.maximum(written, 1)),
        (_ONE_DIMENSION[opcode], np.ones_like(rank)),
        (_EVERY_DIMENSION[opcode], rank),
    ]
    return np.select([applies for applies, _ in rules], [length for _, length in rules], written)


def _last_nonzero(lists: Floats) -> Ints:
    position = np.arange(1, lists.shape[1] + 1, dtype=np.int8)[:, None]
    return ((_by_position(lists) != 0) * position).max(axis=0).astype(np.int64)


def _by_position(lists: Floats) -> Floats:
    """numpy reduces along a short last axis ten times as slowly."""
    return np.ascontiguousarray(lists.T)
