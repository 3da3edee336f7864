"""Dot dimensions: the order of a product's operands, and its contracting and batch axes.

The .npz files keep neither. A protobuf gives them exactly, and adds those of gathers and scatters.
Otherwise every reading that fits the shapes is listed, the likeliest is taken, and a flag marks
nodes with more than one. Ties are broken by content, so reordering the nodes changes nothing.
The columns are the same either way, so a bundle trained one way scores the other.

Of the 26 dots of tests/formats/attention_train.hlo.pb, inference gets every contracted size right,
and the operand order and all axes of 21, among them all 15 that it does not flag.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, islice, permutations
from math import prod
from typing import NamedTuple

import numpy as np

from pipeline.features.example import (
    BATCH,
    COLUMN,
    CONTRACTED,
    ROW,
    Choices,
    Columns,
    Nodes,
    Operands,
)
from pipeline.features.tensors import LARGEST_AXIS, along
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Ints, distinct_rows

Shape = tuple[int, ...]
Axes = tuple[int, ...]

_INDEXES = opcodes.table("gather scatter")


def node_columns(nodes: Nodes) -> Columns:
    graph, rows, operands = nodes.graph, nodes.rows, nodes.operands
    role, log_shape = operands.role[rows], np.log(nodes.tensors.shape)
    indexing = np.zeros((len(rows), 4 * columns.MAX_RANK))
    if graph.exact:  # shapes do not reveal these, so without a protobuf they stay 0
        axes = graph.exact.axes[rows].reshape(indexing.shape)
        indexing = (axes + 1) * _INDEXES[graph.opcode[rows], None]
    return {
        "lhs_shape": log_shape[:, 1],
        "rhs_shape": log_shape[:, 2],
        "lhs_contracting": role[:, 1] == CONTRACTED,
        "rhs_contracting": role[:, 2] == CONTRACTED,
        "lhs_batch": role[:, 1] == BATCH,
        "rhs_batch": role[:, 2] == BATCH,
        "product_batch": (log_shape[:, 0] * (role[:, 0] == BATCH)).sum(axis=1),
        "product_rows": (log_shape[:, 0] * (role[:, 0] == ROW)).sum(axis=1),
        "product_columns": (log_shape[:, 0] * (role[:, 0] == COLUMN)).sum(axis=1),
        "product_contracted": np.log1p(operands.contracted[rows]),
        "ambiguous": operands.ambiguous[rows],
        "indexing_axes": indexing,
    }


def layout_columns(choices: Choices) -> Columns:
    """What the most minor axis is for. That carries over between graphs; its number does not."""
    role = along(choices.example.sites.role[choices.site], choices.minor_axes[..., :1], 0)[..., 0]
    return {
        "output_minor_is_row": role[:, 0] == ROW,
        "output_minor_is_column": role[:, 0] == COLUMN,
        "operand_minor_is_contracted": role[:, 1:] == CONTRACTED,
        "operand_minor_is_free": (role[:, 1:] == ROW) | (role[:, 1:] == COLUMN),
    }


class Dot(NamedTuple):
    swapped: bool  # the second of the two shapes is the lhs
    lhs_contracting: Axes
    rhs_contracting: Axes
    lhs_batch: Axes
    rhs_batch: Axes


class _Reading(NamedTuple):
    swapped: bool
    role: Ints
    contracted: float
    ambiguous: bool


def read_operands(graph: Graph, rank: Ints) -> Operands:
    """Exact where the graph came with its protobuf, and otherwise inferred from shapes."""
    size, exact = len(rank), graph.exact
    found = Operands(
        rows=np.full((size, 2), -1),
        role=np.zeros((size, SLOTS, columns.MAX_RANK), np.int8),
        contracted=np.zeros(size),
        ambiguous=np.zeros(size, bool),
        interchangeable=np.zeros(size, bool),
    )
    nodes = np.flatnonzero(opcodes.IS_CONFIGURABLE[graph.opcode])
    first = np.searchsorted(graph.edges[:, 0], nodes)
    last = np.searchsorted(graph.edges[:, 0], nodes, side="right") - 1
    nodes, first, last = (values[first <= last] for values in (nodes, first, last))
    pairs = exact.operands[nodes] if exact else graph.edges[np.column_stack([first, last]), 1]
    product = opcodes.IS_PRODUCT[graph.opcode[nodes]]
    found.rows[nodes[~product], 0] = pairs[~product, 0]

    nodes, pairs = nodes[product], pairs[product]
    content = _content_order(graph, np.column_stack([nodes, pairs]))  # (products, 3)
    if not exact:  # so that no tie is broken by row number
        pairs = np.where(content[:, 2:] < content[:, 1:2], pairs[:, ::-1], pairs)
        content[:, 1:].sort(axis=1)
        found.interchangeable[nodes] = content[:, 1] == content[:, 2]
    axes = exact.axes[nodes].reshape(len(nodes), 4 * columns.MAX_RANK) if exact else content[:, :0]
    one, alike = distinct_rows(np.column_stack([content, axes]))  # a model repeats its layers
    readings = list(_read(graph, rank, np.column_stack([nodes, pairs])[one]))
    if readings:
        swapped, *facts = (np.array(each)[alike] for each in zip(*readings, strict=True))
        found.rows[nodes] = np.where(swapped[:, None], pairs[:, ::-1], pairs)
        found.role[nodes], found.contracted[nodes], found.ambiguous[nodes] = facts
    return found


def _content_order(graph: Graph, rows: Ints) -> Ints:
    """A number for each of `rows` that ascends with the node's content, as bytes."""
    opcode = graph.opcode[rows.ravel(), None].astype(np.uint8)
    content = np.hstack([graph.node_feat[rows.ravel()].view(np.uint8), opcode])
    one, alike = distinct_rows(content)
    order = content[one].view(f"V{content.shape[1]}").ravel().argsort()
    return order.argsort()[alike].reshape(rows.shape)


def _read(graph: Graph, rank: Ints, rows: Ints) -> Iterator[_Reading]:
    """`rows` (products, 3) are each a node and its two operands."""
    feat, exact, solved = graph.node_feat, graph.exact, cache(dot_solutions)
    sizes = np.minimum(np.abs(feat[rows, columns.SHAPE]), LARGEST_AXIS).astype(np.int64)
    numbers = feat[rows[:, 0], : columns.BATCH_GROUPS + 1].clip(-LARGEST_AXIS, LARGEST_AXIS)
    listed = rows[:, 0], sizes, rank[rows], numbers.astype(np.int64)
    for node, shapes, ranks, own in zip(*(each.tolist() for each in listed), strict=True):
        output, first, second = (tuple(s[:r]) for s, r in zip(shapes, ranks, strict=True))
        if graph.opcode[node] == opcodes.CONVOLUTION:
            yield _read_convolution(own, first, second, output, ordered=exact is not None)
        elif exact is None:
            yield _read_dot(solved(first, second, output), first, second, output)
        else:
            lists = (tuple(a for a in axes if a >= 0) for axes in exact.axes[node].tolist())
            yield _read_dot([Dot(False, *lists)], first, second, output)


def _read_convolution(
    feat: Sequence[int], first: Shape, second: Shape, output: Shape, *, ordered: bool
) -> _Reading:
    as_given = ordered or convolution_fits(feat, first, second, output)
    other_way = not ordered and convolution_fits(feat, second, first, output)
    swapped = other_way and not as_given
    role = np.zeros((SLOTS, columns.MAX_RANK), np.int8)
    for slot, column, meaning in [
        (0, columns.OUTPUT_BATCH, ROW),
        (0, columns.OUTPUT_FEATURE, COLUMN),
        (1, columns.INPUT_BATCH, ROW),
        (1, columns.INPUT_FEATURE, CONTRACTED),
        (2, columns.KERNEL_INPUT, CONTRACTED),
        (2, columns.KERNEL_OUTPUT, COLUMN),
    ]:
        if 0 <= feat[column] < columns.MAX_RANK:
            role[slot, feat[column]] = meaning
    kernel = first if swapped else second
    contracted = prod(float(s) for i, s in enumerate(kernel) if i != feat[columns.KERNEL_OUTPUT])
    return _Reading(swapped, role, contracted, ambiguous=as_given == other_way)


def _read_dot(solutions: Sequence[Dot], first: Shape, second: Shape, output: Shape) -> _Reading:
    role = np.zeros((SLOTS, columns.MAX_RANK), np.int8)
    if not solutions:
        return _Reading(swapped=False, role=role, contracted=0, ambiguous=True)
    dot = solutions[0]
    lhs, rhs = (second, first) if dot.swapped else (first, second)
    axes = range(columns.MAX_RANK)
    for slot, shape, free, contracting, batch in [
        (1, lhs, ROW, dot.lhs_contracting, dot.lhs_batch),
        (2, rhs, COLUMN, dot.rhs_contracting, dot.rhs_batch),
    ]:
        role[slot] = [
            CONTRACTED if axis in contracting else BATCH if axis in batch else free for axis in axes
        ]
        role[slot, len(shape) :] = 0
    role[0, : len(output)] = COLUMN
    role[0, : len(lhs) - len(dot.lhs_contracting)] = ROW
    role[0, : len(dot.lhs_batch)] = BATCH
    contracted = prod(float(size) for axis, size in enumerate(lhs) if role[1, axis] == CONTRACTED)
    return _Reading(dot.swapped, role, contracted, ambiguous=len(solutions) > 1)


def dot_solutions(first: Shape, second: Shape, output: Shape) -> tuple[Dot, ...]:
    """The ways that the two shapes can give `output`, the likeliest first."""
    solutions = [
        *(Dot(False, *axes) for axes in _dot_axes(first, second, output)),
        *(Dot(True, *axes) for axes in _dot_axes(second, first, output)),
    ]
    # An outer product is believed only where nothing else fits.
    contracting = [dot for dot in solutions if dot.lhs_contracting]
    return tuple(sorted(contracting or solutions, key=_unlikeliness))


def _unlikeliness(dot: Dot) -> tuple[int, int, int, Dot]:
    # Most dots are [..., m, k] x [..., k, n], with their batch axes leading on both sides.
    late_lhs_early_rhs = sum(dot.rhs_contracting) - sum(dot.lhs_contracting)
    return len(dot.lhs_contracting), sum(dot.lhs_batch + dot.rhs_batch), late_lhs_early_rhs, dot


def _dot_axes(lhs: Shape, rhs: Shape, output: Shape) -> Iterator[tuple[Axes, Axes, Axes, Axes]]:
    """A dot's output has the batch axes, then the free lhs axes, then the free rhs axes."""
    for contracted in range(min(len(lhs), len(rhs)) + 1):
        batch = len(lhs) + len(rhs) - len(output) - 2 * contracted
        split = len(lhs) - contracted
        if not 0 <= batch <= min(split, len(rhs) - contracted):
            continue
        for lhs_batch, lhs_rest in _matches(lhs, output[:batch], output[batch:split]):
            for rhs_batch, rhs_rest in _matches(rhs, output[:batch], output[split:]):
                for paired in permutations(rhs_rest):
                    if _sizes(lhs, lhs_rest) == _sizes(rhs, paired):
                        yield lhs_rest, paired, lhs_batch, rhs_batch
                        break  # the pairing of equal sizes changes no feature


def _matches(shape: Shape, batch: Shape, free: Shape) -> Iterator[tuple[Axes, Axes]]:
    """Choices of batch axes, each with the axes that are then neither batch nor free."""
    for free_axes in combinations(range(len(shape)), len(free)):
        if _sizes(shape, free_axes) == free:
            others = [axis for axis in range(len(shape)) if axis not in free_axes]
            for chosen in combinations(others, len(batch)):
                rest = tuple(axis for axis in others if axis not in chosen)
                orders = (each for each in permutations(chosen) if _sizes(shape, each) == batch)
                # Six equal sizes have 720 orders. A second is enough to show the ambiguity.
                yield from ((order, rest) for order in islice(orders, 2))


def convolution_fits(feat: Sequence[int], image: Shape, kernel: Shape, output: Shape) -> bool:
    """Whether the node with these features can take `image` first and `kernel` second."""
    window = feat[columns.WINDOW_REVERSED] + feat[columns.WINDOW_NOT_REVERSED]
    spatial = feat[columns.KERNEL_SPATIAL][:window]
    try:
        return (
            _sizes(kernel, spatial) == tuple(feat[columns.WINDOW_SIZE][: len(spatial)])
            and kernel[feat[columns.KERNEL_OUTPUT]] == output[feat[columns.OUTPUT_FEATURE]]
            and image[feat[columns.INPUT_FEATURE]]
            == kernel[feat[columns.KERNEL_INPUT]] * feat[columns.FEATURE_GROUPS]
            and image[feat[columns.INPUT_BATCH]]
            == output[feat[columns.OUTPUT_BATCH]] * feat[columns.BATCH_GROUPS]
        )
    except IndexError:
        return False


def _sizes(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(map(shape.__getitem__, axes))
