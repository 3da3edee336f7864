"""An HloModuleProto as the published graph arrays, and what those arrays leave out."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.formats.hlo_schema import STAND_IN
from pipeline.graph import columns, opcodes
from pipeline.graph.graph import ExactDimensions, distinct_edges
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError

# XLA's PrimitiveType values, in the order of the one-hot columns.
_ELEMENT_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 16, 15, 18, 13, 14, 17)
# The bits of newer types: s1 and u1, s2 and u2, s4, u4 and f4. All the kinds of f8 have eight.
_NARROW_BITS = {30: 1, 31: 1, 26: 2, 27: 2, 21: 4, 22: 4, 32: 4}
_WINDOW_FIELDS = "size stride padding_low padding_high window_dilation base_dilation".split()
_ENDS_SEGMENT = ("cluster", "while", "cond")


class Module:
    """Nodes are all instructions of all computations, in stored order."""

    def __init__(self, proto: Any) -> None:
        self._computations = list(proto.computations)
        self._nodes = [node for each in self._computations for node in each.instructions]
        self._operands: list[list[int]] = []
        self._roots: dict[int, int] = {}
        try:
            for computation in self._computations:
                nodes = list(computation.instructions)
                row_of = {node.id: row for row, node in enumerate(nodes, len(self._operands))}
                self._operands += [[row_of[i] for i in node.operand_ids] for node in nodes]
                self._roots[computation.id] = row_of[computation.root_id]
            self._callees = [
                [self._roots[i] for i in node.called_computation_ids] for node in self._nodes
            ]
        except KeyError as error:
            raise InputError(f"the module refers to the id {error}, which it lacks") from None

    def __len__(self) -> int:
        return len(self._nodes)

    def opcode(self) -> Ints:
        names = ("constant" if n.custom_call_target == STAND_IN else n.opcode for n in self._nodes)
        return np.array([opcodes.ID.get(name, 0) for name in names], np.uint8)

    def edges(self) -> Ints:
        pairs = [
            (row, target)
            for row, (operands, callees) in enumerate(
                zip(self._operands, self._callees, strict=True)
            )
            for target in operands + callees
        ]
        return distinct_edges(np.array(pairs, np.int64).reshape(-1, 2), len(self))

    def shapes(self) -> Floats:
        rows = [_fitted(node.shape.dimensions, columns.MAX_RANK) for node in self._nodes]
        return np.array(rows, np.float32)

    def splits(self) -> Ints:
        ends = np.cumsum([len(each.instructions) for each in self._computations])
        cuts = [any(word in each.name for word in _ENDS_SEGMENT) for each in self._computations]
        return np.unique([0, *ends[cuts], len(self)]).astype(np.int64)[None]

    def arrays(self) -> dict[str, NDArray[Any]]:
        roots = set(self._roots.values())
        rows = [node_features(node, is_root=row in roots) for row, node in enumerate(self._nodes)]
        features = np.array(rows, np.float64).astype(np.float32)
        return {"node_feat": features, "node_opcode": self.opcode(), "edge_index": self.edges()}

    def exact_dimensions(self) -> ExactDimensions:
        axes = np.full((len(self), 4, columns.MAX_RANK), -1, np.int8)
        for row, node in enumerate(self._nodes):
            for place, listed in enumerate(_axis_lists(node)):
                axes[row, place] = np.clip(_fitted(listed, columns.MAX_RANK, -1), -1, 127)
        operands = np.array([_fitted(rows, 2, -1) for rows in self._operands])
        bits = np.array([_NARROW_BITS.get(node.shape.element_type, 8) for node in self._nodes])
        return ExactDimensions(operands, axes, [node.name for node in self._nodes], bits / 8)


def node_features(node: Any, *, is_root: bool) -> list[float]:
    """The 140 published columns of one instruction."""
    shape, convolution, window = node.shape, node.convolution, node.window.dimensions
    row: list[float] = [is_root, 0, *(shape.element_type == each for each in _ELEMENT_TYPES)]
    row += summarised(shape.dimensions, 6)
    row += [len(shape.tuple_shapes), node.parameter_number, *_fitted(node.dimensions, 6)]
    for field in _WINDOW_FIELDS:
        row += summarised([getattr(axis, field) for axis in window], 6)
    reversal = [axis.window_reversal for axis in window]
    row += [*_fitted(reversal, 6), sum(reversal), len(reversal) - sum(reversal)]
    row += [convolution.input_batch, convolution.input_feature]
    row += _fitted(convolution.input_spatial, 4)
    row += [convolution.kernel_input, convolution.kernel_output]
    row += _fitted(convolution.kernel_spatial, 4)
    row += [convolution.output_batch, convolution.output_feature]
    row += [node.feature_group_count, node.batch_group_count]
    for field in ("start", "stride", "limit"):
        row += summarised([getattr(axis, field) for axis in node.slices], 2)
    row += summarised(node.dynamic_slice_sizes, 2)
    for field in ("low", "high"):
        row += summarised([getattr(axis, field) for axis in node.padding.dimensions], 2)
    return [*row, node.is_stable, *_fitted(shape.layout.minor_to_major, 6)]


def summarised(values: Sequence[int], length: int) -> list[float]:
    """The first `length` values, padded with 0, then the sum and the product of them all."""
    return [*_fitted(values, length), sum(values), prod(map(float, values))]


def _fitted(values: Sequence[int], length: int, filler: int = 0) -> list[int]:
    return [*values[:length], *[filler] * (length - len(values))]


def _axis_lists(node: Any) -> Sequence[Sequence[int]]:
    if node.opcode == "dot":
        dot = node.dot
        return dot.lhs_contracting, dot.rhs_contracting, dot.lhs_batch, dot.rhs_batch
    if node.opcode in ("gather", "scatter"):
        axes = getattr(node, node.opcode)
        return axes.window_axes, axes.collapsed_axes, axes.index_map, [axes.index_vector_axis]
    return ()
