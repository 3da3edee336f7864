"""Ordered operand shapes, and the dimension numbers of dots, gathers and scatters."""

import numpy as np

from pipeline.features.operands import BATCH, COLUMN, CONTRACTED, ROW
from pipeline.features.tensors import along
from pipeline.features.views import Choices, Columns, Nodes
from pipeline.graph import columns, opcodes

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
