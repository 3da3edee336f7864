"""Dot dimensions: the order of a product's operands, and its contracting and batch axes.

The .npz files keep neither. A protobuf gives them exactly, and adds those of gathers and scatters.
Otherwise every reading that fits the shapes is listed, the likeliest is taken, and a flag marks
nodes with more than one. Ties are broken by content, so reordering the nodes changes nothing.
The columns are the same either way, so a bundle trained one way scores the other.

Of the 26 dots of tests/formats/attention_train.hlo.pb, inference gets every contracted size right,
and the operand order and all axes of 21, among them all 15 that it does not flag.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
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
from pipeline.features.product_shapes import Axes, Dot, Shape, convolution_fits, dot_solutions
from pipeline.features.tensors import LARGEST_AXIS, take_axes
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Ints, distinct_rows

_IS_INDEXING = opcodes.lookup_table("gather", "scatter")
_CONVOLUTION_ROLES = [  # a slot, the column that names one of its axes, and that axis's role
    (0, columns.OUTPUT_BATCH, ROW),
    (0, columns.OUTPUT_FEATURE, COLUMN),
    (1, columns.INPUT_BATCH, ROW),
    (1, columns.INPUT_FEATURE, CONTRACTED),
    (2, columns.KERNEL_INPUT, CONTRACTED),
    (2, columns.KERNEL_OUTPUT, COLUMN),
]


def node_columns(nodes: Nodes) -> Columns:
    graph = nodes.graph
    rows = nodes.rows
    operands = nodes.operands
    role = operands.role[rows]  # (kept, 3, 6)
    log_shape = np.log(nodes.tensors.shape)
    indexing = np.zeros((len(rows), 4 * columns.MAX_RANK))
    if graph.exact:  # shapes do not reveal these, so without a protobuf they stay 0
        axes = graph.exact.axes[rows].reshape(indexing.shape)
        indexing = (axes + 1) * _IS_INDEXING[graph.opcode[rows], None]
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
    """Say what the most minor axis is for. That carries over between graphs; its number doesn't."""
    roles = choices.example.sites.role[choices.site]
    role = take_axes(roles, choices.minor_axes[..., :1], 0)[..., 0]  # (rows, 3)
    return {
        "output_minor_is_row": role[:, 0] == ROW,
        "output_minor_is_column": role[:, 0] == COLUMN,
        "operand_minor_is_contracted": role[:, 1:] == CONTRACTED,
        "operand_minor_is_free": (role[:, 1:] == ROW) | (role[:, 1:] == COLUMN),
    }


class _Reading(NamedTuple):
    """How one product uses its two operands."""

    swapped: bool  # the second of the two is the lhs
    role: Ints  # (3, 6) of each axis of the output, the lhs and the rhs
    contracted: float  # multiply-adds per output element
    ambiguous: bool


def read_operands(graph: Graph, rank: Ints) -> Operands:
    """Take the operands from the graph's protobuf if it has one, and else infer them by shape."""
    node_count = len(rank)
    operands = Operands(
        rows=np.full((node_count, 2), -1),
        role=np.zeros((node_count, SLOTS, columns.MAX_RANK), np.int8),
        contracted=np.zeros(node_count),
        ambiguous=np.zeros(node_count, bool),
        interchangeable=np.zeros(node_count, bool),
    )
    nodes, pairs = _operand_pairs(graph)
    is_product = opcodes.IS_PRODUCT[graph.opcode[nodes]]
    operands.rows[nodes[~is_product], 0] = pairs[~is_product, 0]
    _fill_in_products(operands, graph, rank, nodes=nodes[is_product], pairs=pairs[is_product])
    return operands


def hide_dimensions(operands: Operands, graph: Graph) -> Operands:
    """Return the operands as if no axis had a role, and every product contracted one element.

    Their order stays, since it says which tensor each of a config's layouts is for.
    """
    return replace(
        operands,
        role=np.zeros_like(operands.role),
        contracted=opcodes.IS_PRODUCT[graph.opcode].astype(float),
    )


def _operand_pairs(graph: Graph) -> tuple[Ints, Ints]:
    """Return the convolutions, dots and reshapes that have operands, and (nodes, 2) those.

    Without a protobuf the pair is in no particular order, and a single operand appears twice.
    """
    nodes = np.flatnonzero(opcodes.IS_CONFIGURABLE[graph.opcode])
    first_edge = np.searchsorted(graph.edges[:, 0], nodes)
    last_edge = np.searchsorted(graph.edges[:, 0], nodes, side="right") - 1
    has_operands = first_edge <= last_edge
    nodes = nodes[has_operands]
    if graph.exact:
        return nodes, graph.exact.operands[nodes]
    return nodes, graph.edges[np.column_stack([first_edge, last_edge])[has_operands], 1]


def _fill_in_products(
    operands: Operands, graph: Graph, rank: Ints, nodes: Ints, pairs: Ints
) -> None:
    """Write the readings of the products `nodes`, with the operands `pairs`, into `operands`."""
    content = _content_order(graph, np.column_stack([nodes, pairs]))  # (products, 3)
    if graph.exact:
        exact_axes = graph.exact.axes[nodes].reshape(len(nodes), 4 * columns.MAX_RANK)
        keys = np.column_stack([content, exact_axes])
    else:  # order each pair by content, so that no tie is broken by row number
        pairs = np.where(content[:, 2:] < content[:, 1:2], pairs[:, ::-1], pairs)
        content[:, 1:].sort(axis=1)
        operands.interchangeable[nodes] = content[:, 1] == content[:, 2]
        keys = content

    # A model repeats its layers, so each distinct product is read once.
    first, number = distinct_rows(keys)
    readings = list(_read_products(graph, rank, np.column_stack([nodes, pairs])[first]))
    if not readings:
        return
    swapped = np.array([reading.swapped for reading in readings])[number]
    operands.rows[nodes] = np.where(swapped[:, None], pairs[:, ::-1], pairs)
    operands.role[nodes] = np.array([reading.role for reading in readings])[number]
    operands.contracted[nodes] = np.array([reading.contracted for reading in readings])[number]
    operands.ambiguous[nodes] = np.array([reading.ambiguous for reading in readings])[number]


def _content_order(graph: Graph, rows: Ints) -> Ints:
    """Return a number for each of `rows` that ascends with the node's content, as bytes."""
    opcode = graph.opcode[rows.ravel(), None].astype(np.uint8)
    content = np.hstack([graph.node_feat[rows.ravel()].view(np.uint8), opcode])
    first, number = distinct_rows(content)
    order = content[first].view(f"V{content.shape[1]}").ravel().argsort()
    return order.argsort()[number].reshape(rows.shape)


def _read_products(graph: Graph, rank: Ints, rows: Ints) -> Iterator[_Reading]:
    """Yield a reading for each of `rows` (products, 3), which are a node and its two operands."""
    nodes = rows[:, 0]
    sizes = np.minimum(np.abs(graph.node_feat[rows, columns.SHAPE]), LARGEST_AXIS).astype(np.int64)
    feats = graph.node_feat[nodes, : columns.BATCH_GROUPS + 1].clip(-LARGEST_AXIS, LARGEST_AXIS)
    solve = cache(dot_solutions)
    for node, shapes, ranks, feat in zip(
        nodes.tolist(),
        sizes.tolist(),
        rank[rows].tolist(),
        feats.astype(np.int64).tolist(),
        strict=True,
    ):
        output, first, second = (tuple(shapes[i][: ranks[i]]) for i in range(SLOTS))
        if graph.opcode[node] == opcodes.CONVOLUTION:
            yield _read_convolution(feat, first, second, output, ordered=graph.exact is not None)
        elif graph.exact is None:
            yield _read_dot(solve(first, second, output), first, second, output)
        else:
            yield _read_dot([_exact_dot(graph.exact.axes[node])], first, second, output)


def _exact_dot(axis_lists: Ints) -> Dot:
    without_filler = [tuple(axes[axes >= 0].tolist()) for axes in axis_lists]
    lhs_contracting, rhs_contracting, lhs_batch, rhs_batch = without_filler
    return Dot(False, lhs_contracting, rhs_contracting, lhs_batch, rhs_batch)


def _read_convolution(
    feat: Sequence[int], first: Shape, second: Shape, output: Shape, *, ordered: bool
) -> _Reading:
    fits_as_given = ordered or convolution_fits(feat, first, second, output)
    fits_swapped = not ordered and convolution_fits(feat, second, first, output)
    swapped = fits_swapped and not fits_as_given
    role = np.zeros((SLOTS, columns.MAX_RANK), np.int8)
    for slot, column, axis_role in _CONVOLUTION_ROLES:
        if 0 <= feat[column] < columns.MAX_RANK:
            role[slot, feat[column]] = axis_role
    kernel = first if swapped else second
    output_axis = feat[columns.KERNEL_OUTPUT]
    contracted = prod(float(size) for axis, size in enumerate(kernel) if axis != output_axis)
    return _Reading(swapped, role, contracted, ambiguous=fits_as_given == fits_swapped)


def _read_dot(solutions: Sequence[Dot], first: Shape, second: Shape, output: Shape) -> _Reading:
    role = np.zeros((SLOTS, columns.MAX_RANK), np.int8)
    if not solutions:
        return _Reading(swapped=False, role=role, contracted=0, ambiguous=True)
    dot = solutions[0]
    lhs = second if dot.swapped else first
    rhs = first if dot.swapped else second
    # The output has the batch axes, then the rows, then the columns.
    role[0, : len(output)] = COLUMN
    role[0, : len(lhs) - len(dot.lhs_contracting)] = ROW
    role[0, : len(dot.lhs_batch)] = BATCH
    role[1, : len(lhs)] = _operand_roles(len(lhs), dot.lhs_contracting, dot.lhs_batch, free=ROW)
    role[2, : len(rhs)] = _operand_roles(len(rhs), dot.rhs_contracting, dot.rhs_batch, free=COLUMN)
    contracted = prod(float(size) for axis, size in enumerate(lhs) if axis in dot.lhs_contracting)
    return _Reading(dot.swapped, role, contracted, ambiguous=len(solutions) > 1)


def _operand_roles(rank: int, contracting: Axes, batch: Axes, free: int) -> list[int]:
    roles = dict.fromkeys(batch, BATCH) | dict.fromkeys(contracting, CONTRACTED)
    return [roles.get(axis, free) for axis in range(rank)]
