"""Made-up XLA programs: CNNs, transformers and small fused kernels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.formats.hlo_schema import message_class

Shape = tuple[int, ...]
_BF16 = 16
_UNARY = ("tanh", "exponential", "negate", "convert", "rsqrt")


@dataclass(frozen=True)
class Site:
    """A configurable node, and what the cost model must know of it."""

    row: int
    tie: Hashable  # sites with equal ties choose alike
    shapes: Sequence[Shape]  # output, then operands
    axes: Sequence[tuple[int, int]] | None  # the two that each slot may name; None for a reshape
    source: int | None  # the site whose output reaches its first operand


class Program:
    """An HLO module that is built node by node. Its methods take and return nodes' rows."""

    def __init__(self, rng: np.random.Generator, activation_length: int) -> None:
        """`activation_length` is the number of unary nodes in each activation."""
        self.module = message_class("HloModuleProto")(name="simulated")
        self.sites: list[Site] = []
        self.shapes: list[Shape] = []  # by row
        self._main = self.module.computations.add(name="main")
        self._source_site: list[int | None] = []  # by row, the site whose output reaches the node
        self._rng = rng
        self._activation_length = activation_length

    def add(self, opcode: str, shape: Shape, *operands: int, **fields: Any) -> int:
        """Append a node. `fields` are further fields of its HloInstructionProto."""
        row = len(self.shapes)
        layout = {"minor_to_major": reversed(range(len(shape)))}
        shape_proto = {"element_type": _BF16, "dimensions": shape, "layout": layout}
        self._main.instructions.add(
            id=row, opcode=opcode, shape=shape_proto, operand_ids=operands, **fields
        )
        self._main.root_id = row
        self.shapes.append(shape)
        self._source_site.append(self._source_site[operands[0]] if operands else None)
        return row

    def activation(self, x: int) -> int:
        """Add a bias to `x`, and then a random chain of unary operations."""
        shape = self.shapes[x]
        bias = self.add("parameter", shape[-1:])
        broadcast = self.add("broadcast", shape, bias, dimensions=[len(shape) - 1])
        x = self.add("add", shape, x, broadcast)
        for opcode in self._rng.choice(_UNARY, self._activation_length).tolist():
            x = self.add(opcode, shape, x)
        return x

    def convolution(self, x: int, channels: int, window: int, tie: Hashable) -> int:
        kernel = self.add("parameter", (window, window, self.shapes[x][3], channels))
        window_axis = {
            "size": window,
            "stride": 1,
            "window_dilation": 1,
            "base_dilation": 1,
            "padding_low": window // 2,
            "padding_high": window // 2,
        }
        dimension_numbers = {
            "input_feature": 3,
            "input_spatial": [1, 2],
            "output_feature": 3,
            "kernel_spatial": [0, 1],
            "kernel_input": 2,
            "kernel_output": 3,
        }
        row = self.add(
            "convolution",
            (*self.shapes[x][:3], channels),
            x,
            kernel,
            window={"dimensions": [window_axis, window_axis]},
            convolution=dimension_numbers,
            feature_group_count=1,
            batch_group_count=1,
        )
        self._record_site(row, tie, operands=[x, kernel], axes=[(3, 0), (3, 0), (3, 2)])
        return row

    def dense(self, x: int, width: int, tie: Hashable) -> int:
        weights = self.add("parameter", (self.shapes[x][-1], width))
        return self.dot(x, weights, tie)

    def dot(self, lhs: int, rhs: int, tie: Hashable) -> int:
        """Multiply [batch..., m, k] by [batch..., k, n]."""
        last = len(self.shapes[lhs]) - 1
        batch_axes = list(range(last - 1))
        dimension_numbers = {
            "lhs_contracting": [last],
            "rhs_contracting": [last - 1],
            "lhs_batch": batch_axes,
            "rhs_batch": batch_axes,
        }
        shape = (*self.shapes[lhs][:-1], self.shapes[rhs][-1])
        row = self.add("dot", shape, lhs, rhs, dot=dimension_numbers)
        self._record_site(row, tie, operands=[lhs, rhs], axes=[(last, last - 1)] * 3)
        return row

    def reshape(self, x: int, shape: Shape, tie: Hashable) -> int:
        row = self.add("reshape", shape, x)
        self._record_site(row, tie, operands=[x], axes=None)
        return row

    def _record_site(
        self, row: int, tie: Hashable, operands: list[int], axes: Sequence[tuple[int, int]] | None
    ) -> None:
        shapes = [self.shapes[node] for node in (row, *operands)]
        self.sites.append(Site(row, tie, shapes, axes, source=self._source_site[operands[0]]))
        self._source_site[row] = len(self.sites) - 1


def cnn(rng: np.random.Generator, sites: int, nodes: int) -> Program:
    """Build a CNN of four stages, with about that many sites and nodes."""
    program = Program(rng, activation_length=max(nodes // sites - 5, 1))
    batch = int(rng.choice([2, 8, 32, 128]))
    size = int(rng.choice([32, 64, 112]))
    channels = int(rng.choice([24, 32, 48, 64]))
    x = program.add("parameter", (batch, size, size, 3))
    for stage in range(4):
        for _ in range(max(sites // 8, 1)):
            y = program.activation(program.convolution(x, channels // 2, 1, (stage, "narrow")))
            x = program.activation(program.convolution(y, channels, 3, (stage, "wide")))
        size //= 2
        x = program.add("reduce-window", (batch, size, size, channels), x)
        channels *= 2
    flat = program.reshape(x, (batch, size * size * channels // 2), "flatten")
    classes = int(rng.choice([10, 100, 1000]))
    program.activation(program.dense(flat, classes, "classifier"))
    return program


def transformer(rng: np.random.Generator, sites: int, nodes: int) -> Program:
    """Build a transformer with about that many sites and nodes."""
    layers = max(sites // 11, 1)
    program = Program(rng, activation_length=max((nodes // layers - 28) // 4, 1))
    batch = int(rng.choice([2, 8, 16]))
    length = int(rng.choice([24, 64, 128, 200]))
    heads = int(rng.choice([2, 4, 12]))
    depth = int(rng.choice([16, 40, 64]))
    width = heads * depth
    flat = (batch * length, width)
    by_head = (batch * heads, length, depth)
    by_head_transposed = (batch * heads, depth, length)
    x = program.add("parameter", flat)
    for _ in range(layers):
        query = program.reshape(program.dense(x, width, "query"), by_head, "heads")
        key = program.reshape(program.dense(x, width, "key"), by_head_transposed, "keys")
        weights = program.activation(program.dot(query, key, "scores"))
        value = program.reshape(x, by_head, "heads")
        mixed = program.reshape(program.dot(weights, value, "mix"), flat, "merge")
        attended = program.activation(program.dense(mixed, width, "out"))
        x = program.add("add", flat, attended, x)
        hidden = program.activation(program.dense(x, 4 * width, "up"))
        narrowed = program.activation(program.dense(hidden, width, "down"))
        x = program.add("add", flat, narrowed, x)
    return program


def kernel(rng: np.random.Generator) -> Program:
    """Build a fused kernel: an activation, which follows a convolution half of the time."""
    program = Program(rng, activation_length=int(rng.integers(1, 12)))
    size = int(rng.choice([7, 14, 28, 56]))
    channels = int(rng.choice([64, 256, 384, 1024]))
    batch = int(rng.choice([4, 16, 64]))
    x = program.add("parameter", (batch, size, size, channels))
    if rng.random() < 0.5:
        x = program.convolution(x, channels, window=int(rng.choice([1, 3])), tie=None)
    program.activation(x)
    return program
