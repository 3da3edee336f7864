"""An HloModuleProto as the published graph arrays, and what those arrays leave out."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.formats.hlo_schema import STAND_IN, all_instructions
from pipeline.formats.programs.metadata import OriginReader
from pipeline.graph import columns, opcodes
from pipeline.graph.graph import ExactDimensions, distinct_edges
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError

# XLA's PrimitiveType values, in the order of the one-hot columns.
_ELEMENT_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 16, 15, 18, 13, 14, 17)
# The bits of newer types: s1 and u1, s2 and u2, s4, u4 and f4. All the kinds of f8 have eight.
_NARROW_BITS = {30: 1, 31: 1, 26: 2, 27: 2, 21: 4, 22: 4, 32: 4}
_WINDOW_FIELDS = (
    "size",
    "stride",
    "padding_low",
    "padding_high",
    "window_dilation",
    "base_dilation",
)
# A segment of `node_splits` ends with each computation that has one of these in its name.
_ENDS_SEGMENT = ("cluster", "while", "cond")


class Module:
    """An HLO module as a graph, whose nodes are all computations' instructions in stored order."""

    def __init__(self, proto: Any) -> None:
        self._computations = list(proto.computations)
        self._origin_reader = OriginReader(proto)
        self._nodes = list(all_instructions(proto))
        self._operand_rows: list[list[int]] = []  # for each node
        self._root_rows: dict[int, int] = {}  # by the computation's ID
        try:
            for computation in self._computations:
                self._index_computation(computation)
            self._callee_rows = [  # for each node, the roots of the computations that it calls
                [self._root_rows[callee_id] for callee_id in node.called_computation_ids]
                for node in self._nodes
            ]
        except KeyError as error:
            raise InputError(f"the module refers to the id {error}, which it lacks") from None

    def _index_computation(self, computation: Any) -> None:
        nodes = list(computation.instructions)
        first_row = len(self._operand_rows)
        row_of = {node.id: row for row, node in enumerate(nodes, first_row)}
        for node in nodes:
            self._operand_rows.append([row_of[operand_id] for operand_id in node.operand_ids])
        self._root_rows[computation.id] = row_of[computation.root_id]

    def __len__(self) -> int:
        return len(self._nodes)

    def opcode(self) -> Ints:
        """Return each node's opcode as the dataset numbers it, which is 0 for an unknown one."""
        names = (
            "constant" if node.custom_call_target == STAND_IN else node.opcode
            for node in self._nodes
        )
        return np.array([opcodes.ID.get(name, 0) for name in names], np.uint8)

    def edges(self) -> Ints:
        """Return the (edges, 2) rows that lead from each node to its operands and its callees."""
        pairs = []
        for row in range(len(self)):
            for target in self._operand_rows[row] + self._callee_rows[row]:
                pairs.append((row, target))
        return distinct_edges(np.array(pairs, np.int64).reshape(-1, 2), len(self))

    def shapes(self) -> Floats:
        rows = [_fit_length(node.shape.dimensions, columns.MAX_RANK) for node in self._nodes]
        return np.array(rows, np.float32)

    def splits(self) -> Ints:
        """Return the published `node_splits`, of shape (1, segments + 1)."""
        ends = np.cumsum([len(computation.instructions) for computation in self._computations])
        ends_segment = [
            any(word in computation.name for word in _ENDS_SEGMENT)
            for computation in self._computations
        ]
        return np.unique([0, *ends[ends_segment], len(self)]).astype(np.int64)[None]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the published arrays that describe the graph without its configs."""
        roots = set(self._root_rows.values())
        rows = [node_features(node, is_root=row in roots) for row, node in enumerate(self._nodes)]
        features = np.array(rows, np.float64).astype(np.float32)
        return {"node_feat": features, "node_opcode": self.opcode(), "edge_index": self.edges()}

    def exact_dimensions(self) -> ExactDimensions:
        axes = np.full((len(self), 4, columns.MAX_RANK), -1, np.int8)
        for row, node in enumerate(self._nodes):
            for list_number, axis_list in enumerate(_axis_lists(node)):
                values = _fit_length(axis_list, columns.MAX_RANK, filler=-1)
                axes[row, list_number] = np.clip(values, -1, 127)
        operands = np.array([_fit_length(rows, 2, filler=-1) for rows in self._operand_rows])
        names = [node.name for node in self._nodes]
        bits = np.array([_NARROW_BITS.get(node.shape.element_type, 8) for node in self._nodes])
        sites = np.flatnonzero(opcodes.IS_CONFIGURABLE[self.opcode()]).tolist()
        origins = {row: self._origin_reader.read(self._nodes[row]) for row in sites}
        return ExactDimensions(operands, axes, names, bits / 8, origins)


def node_features(node: Any, *, is_root: bool) -> list[float]:
    """Return the 140 published columns of one instruction."""
    shape = node.shape
    row: list[float] = [is_root, 0]
    row += [shape.element_type == element_type for element_type in _ELEMENT_TYPES]
    row += list_features(shape.dimensions, 6)
    row += [len(shape.tuple_shapes), node.parameter_number]
    row += _fit_length(node.dimensions, 6)
    row += _window_features(node.window.dimensions)
    row += _convolution_features(node.convolution)
    row += [node.feature_group_count, node.batch_group_count]
    for field in ("start", "stride", "limit"):
        row += list_features([getattr(axis, field) for axis in node.slices], 2)
    row += list_features(node.dynamic_slice_sizes, 2)
    for field in ("low", "high"):
        row += list_features([getattr(axis, field) for axis in node.padding.dimensions], 2)
    row.append(node.is_stable)
    row += _fit_length(shape.layout.minor_to_major, 6)
    return row


def list_features(values: Sequence[int], length: int) -> list[float]:
    """Return the first `length` values, with 0 as filler, then the sum and product of them all."""
    return [*_fit_length(values, length), sum(values), prod(map(float, values))]


def _window_features(axes: Sequence[Any]) -> list[float]:
    row: list[float] = []
    for field in _WINDOW_FIELDS:
        row += list_features([getattr(axis, field) for axis in axes], 6)
    is_reversed = [axis.window_reversal for axis in axes]
    row += _fit_length(is_reversed, 6)
    row += [sum(is_reversed), len(is_reversed) - sum(is_reversed)]
    return row


def _convolution_features(axes: Any) -> list[int]:
    row = [axes.input_batch, axes.input_feature]
    row += _fit_length(axes.input_spatial, 4)
    row += [axes.kernel_input, axes.kernel_output]
    row += _fit_length(axes.kernel_spatial, 4)
    row += [axes.output_batch, axes.output_feature]
    return row


def _fit_length(values: Sequence[int], length: int, filler: int = 0) -> list[int]:
    """Cut the values to `length`, or fill them up to it."""
    return list(values[:length]) + [filler] * (length - len(values))


def _axis_lists(node: Any) -> Sequence[Sequence[int]]:
    """Return the four lists of axes that a dot, a gather or a scatter has."""
    if node.opcode == "dot":
        dot = node.dot
        return dot.lhs_contracting, dot.rhs_contracting, dot.lhs_batch, dot.rhs_batch
    if node.opcode in ("gather", "scatter"):
        axes = getattr(node, node.opcode)
        return axes.window_axes, axes.collapsed_axes, axes.index_map, [axes.index_vector_axis]
    return ()
