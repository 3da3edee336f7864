"""The ordered operands of convolutions, dots and reshapes, and what each axis is for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from pipeline.arrays import Bools, Floats, Ints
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
    size, feat, exact = len(rank), graph.node_feat, graph.exact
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

    read = cache(_read)  # a model repeats its layers

    def content(row: int) -> tuple[bytes, int]:
        return feat[row].tobytes(), int(graph.opcode[row])

    for node, (a, b) in zip(nodes[product].tolist(), pairs[product].tolist(), strict=True):
        first_look, second_look = content(a), content(b)
        if not exact and second_look < first_look:  # so that no tie is broken by row number
            a, b, first_look, second_look = b, a, second_look, first_look
        reading = read(
            content(node),
            (first_look[0], second_look[0]),
            (int(rank[node]), int(rank[a]), int(rank[b])),
            exact.axes[node].astype(np.int8).tobytes() if exact else None,
        )
        found.rows[node] = (b, a) if reading.swapped else (a, b)
        found.role[node] = reading.role
        found.contracted[node] = reading.contracted
        found.ambiguous[node] = reading.ambiguous
        found.interchangeable[node] = not exact and first_look == second_look
    return found


def _read(
    node: tuple[bytes, int],
    operands: tuple[bytes, bytes],
    ranks: tuple[int, int, int],
    exact_axes: bytes | None,
) -> _Reading:
    feats = [np.frombuffer(row, np.float32) for row in (node[0], *operands)]
    output, first, second = (
        tuple(int(min(abs(size), LARGEST_AXIS)) for size in feat[columns.SHAPE][:rank].tolist())
        for feat, rank in zip(feats, ranks, strict=True)
    )
    if node[1] == opcodes.CONVOLUTION:
        feat = list(map(int, feats[0][: columns.BATCH_GROUPS + 1].tolist()))
        return _read_convolution(feat, first, second, output, ordered=exact_axes is not None)
    if exact_axes is None:
        return _read_dot(dot_solutions(first, second, output), first, second, output)
    lists = np.frombuffer(exact_axes, np.int8).reshape(4, -1).tolist()
    exact = Dot(False, *(tuple(axis for axis in axes if axis >= 0) for axes in lists))
    return _read_dot([exact], first, second, output)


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
    contracted = prod(float(size) for axis, size in enumerate(kernel) if role[2, axis] != COLUMN)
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
