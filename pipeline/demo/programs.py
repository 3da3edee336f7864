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
    def __init__(self, rng: np.random.Generator, filler: int) -> None:
        """`filler` is the number of elementwise nodes in each activation."""
        self.module = message_class("HloModuleProto")(name="simulated")
        self.sites: list[Site] = []
        self.shapes: list[Shape] = []
        self._main = self.module.computations.add(name="main")
        self._source: list[int | None] = []
        self._rng, self._filler = rng, filler

    def add(self, opcode: str, shape: Shape, *operands: int, **fields: Any) -> int:
        row = self._main.root_id = len(self.shapes)
        layout = {"minor_to_major": reversed(range(len(shape)))}
        described = {"element_type": _BF16, "dimensions": shape, "layout": layout}
        self._main.instructions.add(
            id=row, opcode=opcode, shape=described, operand_ids=operands, **fields
        )
        self.shapes.append(shape)
        self._source.append(self._source[operands[0]] if operands else None)
        return row

    def activation(self, x: int) -> int:
        shape = self.shapes[x]
        bias = self.add("parameter", shape[-1:])
        spread = self.add("broadcast", shape, bias, dimensions=[len(shape) - 1])
        x = self.add("add", shape, x, spread)
        for opcode in self._rng.choice(_UNARY, self._filler).tolist():
            x = self.add(opcode, shape, x)
        return x

    def convolution(self, x: int, channels: int, window: int, tie: Hashable) -> int:
        kernel = self.add("parameter", (window, window, self.shapes[x][3], channels))
        axis = {"size": window, "stride": 1, "window_dilation": 1, "base_dilation": 1}
        axis |= {"padding_low": window // 2, "padding_high": window // 2}
        numbers = {"input_feature": 3, "input_spatial": [1, 2], "output_feature": 3}
        numbers |= {"kernel_spatial": [0, 1], "kernel_input": 2, "kernel_output": 3}
        row = self.add(
            "convolution",
            (*self.shapes[x][:3], channels),
            x,
            kernel,
            window={"dimensions": [axis, axis]},
            convolution=numbers,
            feature_group_count=1,
            batch_group_count=1,
        )
        return self._site(row, tie, (x, kernel), [(3, 0), (3, 0), (3, 2)])

    def dense(self, x: int, width: int, tie: Hashable) -> int:
        return self.dot(x, self.add("parameter", (self.shapes[x][-1], width)), tie)

    def dot(self, lhs: int, rhs: int, tie: Hashable) -> int:
        """[batch..., m, k] x [batch..., k, n]."""
        last = len(self.shapes[lhs]) - 1
        batch = range(last - 1)
        numbers = {"lhs_contracting": [last], "rhs_contracting": [last - 1]}
        numbers |= {"lhs_batch": list(batch), "rhs_batch": list(batch)}
        row = self.add("dot", (*self.shapes[lhs][:-1], self.shapes[rhs][-1]), lhs, rhs, dot=numbers)
        return self._site(row, tie, (lhs, rhs), [(last, last - 1)] * 3)

    def reshape(self, x: int, shape: Shape, tie: Hashable) -> int:
        return self._site(self.add("reshape", shape, x), tie, (x,), None)

    def _site(
        self, row: int, tie: Hashable, operands: Shape, axes: Sequence[tuple[int, int]] | None
    ) -> int:
        shapes = [self.shapes[node] for node in (row, *operands)]
        self.sites.append(Site(row, tie, shapes, axes, self._source[operands[0]]))
        self._source[row] = len(self.sites) - 1
        return row


def cnn(rng: np.random.Generator, sites: int, nodes: int) -> Program:
    program = Program(rng, filler=max(nodes // sites - 5, 1))
    batch, size = int(rng.choice([2, 8, 32, 128])), int(rng.choice([32, 64, 112]))
    channels = int(rng.choice([24, 32, 48, 64]))
    x = program.add("parameter", (batch, size, size, 3))
    for stage in range(4):
        for _ in range(max(sites // 8, 1)):
            y = program.activation(program.convolution(x, channels // 2, 1, (stage, "narrow")))
            x = program.activation(program.convolution(y, channels, 3, (stage, "wide")))
        size, channels = size // 2, channels * 2
        x = program.add("reduce-window", (batch, size, size, channels // 2), x)
    flat = program.reshape(x, (batch, size * size * channels // 2), "flatten")
    program.activation(program.dense(flat, int(rng.choice([10, 100, 1000])), "classifier"))
    return program


def transformer(rng: np.random.Generator, sites: int, nodes: int) -> Program:
    layers = max(sites // 11, 1)
    program = Program(rng, filler=max((nodes // layers - 28) // 4, 1))
    batch, length = int(rng.choice([2, 8, 16])), int(rng.choice([24, 64, 128, 200]))
    heads, depth = int(rng.choice([2, 4, 12])), int(rng.choice([16, 40, 64]))
    tokens, width = batch * length, heads * depth
    x = program.add("parameter", (tokens, width))
    for _ in range(layers):
        split, turned = (batch * heads, length, depth), (batch * heads, depth, length)
        query = program.reshape(program.dense(x, width, "query"), split, "heads")
        key = program.reshape(program.dense(x, width, "key"), turned, "keys")
        weights = program.activation(program.dot(query, key, "scores"))
        value = program.reshape(x, split, "heads")
        mixed = program.reshape(program.dot(weights, value, "mix"), (tokens, width), "merge")
        attended = program.activation(program.dense(mixed, width, "out"))
        x = program.add("add", (tokens, width), attended, x)
        hidden = program.activation(program.dense(x, 4 * width, "up"))
        narrowed = program.activation(program.dense(hidden, width, "down"))
        x = program.add("add", (tokens, width), narrowed, x)
    return program


def kernel(rng: np.random.Generator) -> Program:
    program = Program(rng, filler=int(rng.integers(1, 12)))
    size, channels = int(rng.choice([7, 14, 28, 56])), int(rng.choice([64, 256, 384, 1024]))
    x = program.add("parameter", (int(rng.choice([4, 16, 64])), size, size, channels))
    if rng.random() < 0.5:
        x = program.convolution(x, channels, int(rng.choice([1, 3])), None)
    program.activation(x)
    return program
