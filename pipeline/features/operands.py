"""The ordered operands of convolutions, dots and reshapes, and what each axis is for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from pipeline.arrays import Bools, Floats, Ints, distinct_rows
from pipeline.features.contraction import Dot, Shape, convolution_fits, dot_solutions
from pipeline.features.tensors import LARGEST_AXIS
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS
from pipeline.graph.graph import Graph

# Seen as a matrix product, an axis is a batch, a row (m), a column (n) or contracted (k).
AXIS_ROLES = ("other", "batch", "row", "column", "contracted")
_, BATCH, ROW, COLUMN, CONTRACTED = range(len(AXIS_ROLES))


@dataclass(frozen=True)
class Operands:
    """One entry per node of a graph. Only convolutions, dots and reshapes have operands here."""

    rows: Ints  # (nodes, 2) first and second operand, -1 if absent
    role: Ints  # (nodes, 3, 6) of each axis of the output and of the two operands
    contracted: Floats  # (nodes,) multiply-adds per output element
    ambiguous: Bools  # (nodes,) the shapes allow another reading
    interchangeable: Bools  # (nodes,) the operands look the same, so their order is arbitrary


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
    look = _looks(graph, np.column_stack([nodes, pairs]))  # (products, 3)
    if not exact:  # so that no tie is broken by row number
        pairs = np.where(look[:, 2:] < look[:, 1:2], pairs[:, ::-1], pairs)
        look[:, 1:].sort(axis=1)
        found.interchangeable[nodes] = look[:, 1] == look[:, 2]
    axes = exact.axes[nodes].reshape(len(nodes), 4 * columns.MAX_RANK) if exact else look[:, :0]
    one, alike = distinct_rows(np.column_stack([look, axes]))  # a model repeats its layers
    readings = list(_read(graph, rank, np.column_stack([nodes, pairs])[one]))
    if readings:
        swapped, *facts = (np.array(each)[alike] for each in zip(*readings, strict=True))
        found.rows[nodes] = np.where(swapped[:, None], pairs[:, ::-1], pairs)
        found.role[nodes], found.contracted[nodes], found.ambiguous[nodes] = facts
    return found


def _looks(graph: Graph, rows: Ints) -> Ints:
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
            lists = (
                tuple(axis for axis in axes if axis >= 0) for axes in exact.axes[node].tolist()
            )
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
    contracted = prod(
        float(s) for axis, s in enumerate(kernel) if axis != feat[columns.KERNEL_OUTPUT]
    )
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
