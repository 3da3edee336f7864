"""Made-up architectures for `demo --scale`. A seed decides one block, and the depth repeats it."""

from collections.abc import Callable
from itertools import cycle

import numpy as np

from pipeline.demo.programs import Program

_NODES_PER_SITE = 25  # about that of the dataset's graphs
_STAGES = 4

Step = Callable[[Program, int], int]  # what follows a site; it keeps the shape


def _normalised(program: Program, x: int) -> int:
    shape, last = program.shapes[x], len(program.shapes[x]) - 1
    total = program.add("reduce", shape[:-1], x, dimensions=[last])
    spread = program.add("broadcast", shape, total, dimensions=range(last))
    return program.activation(program.add("divide", shape, x, spread))


def _gated(program: Program, x: int) -> int:
    return program.add("multiply", program.shapes[x], x, program.activation(x))


def _shifted(program: Program, x: int) -> int:
    first, *rest = program.shapes[x]
    longer = program.add("pad", (first + 1, *rest), x)
    return program.activation(program.add("slice", program.shapes[x], longer))


def _pooled(program: Program, x: int) -> int:
    return program.activation(program.add("reduce-window", program.shapes[x], x))


_STEPS: list[Step] = [Program.activation, _normalised, _gated, _shifted, _pooled]


def _begun(design: np.random.Generator, nodes: int, sites_per_block: int) -> tuple[Program, int]:
    """An empty program, and the number of blocks that brings it to about that many nodes."""
    blocks = max(round(nodes / _NODES_PER_SITE / sites_per_block), 2)
    return Program(design, max(round(nodes / blocks / sites_per_block) - 6, 1)), blocks


def _steps(design: np.random.Generator, number: int) -> list[Step]:
    return [_STEPS[i] for i in design.integers(len(_STEPS), size=number)]


def convolutional(design: np.random.Generator, nodes: int, sizes: np.random.Generator) -> Program:
    """`design` draws the architecture, and `sizes` the batch and the widths."""
    windows = design.choice([1, 3, 5], design.integers(2, 6)).tolist()
    widths = [*design.choice([0.25, 0.5, 2, 4], len(windows) - 1).tolist(), 1]
    steps = _steps(design, len(windows))
    program, blocks = _begun(design, nodes, _STAGES * len(windows))
    batch, size = int(sizes.choice([2, 8, 16, 32, 64, 128, 256])), int(sizes.choice([56, 64, 112]))
    channels = int(sizes.choice([24, 32, 48, 64]))
    x = program.add("parameter", (batch, size, size, channels))
    for stage in range(_STAGES):
        for _ in range(blocks):
            y = x
            for i, (window, width, step) in enumerate(zip(windows, widths, steps, strict=True)):
                y = step(program, program.convolution(y, int(width * channels), window, (stage, i)))
            x = program.add("add", program.shapes[x], y, x)
        size, channels = size // 2, channels * 2
        x = program.add("reduce-window", (batch, size, size, channels), x)
    program.dense(program.reshape(x, (batch, size * size * channels), "flatten"), 1000, "classes")
    return program


def attentive(design: np.random.Generator, nodes: int, sizes: np.random.Generator) -> Program:
    """Likewise. A block is attention, and then a few dense layers."""
    widths = [*design.choice([0.5, 2, 4], design.integers(1, 12)).tolist(), 1]
    steps = _steps(design, 9 + len(widths))
    program, blocks = _begun(design, nodes, len(steps))
    batch, length = int(sizes.choice([8, 16, 32, 64])), int(sizes.choice([48, 128, 200, 384]))
    heads, depth = int(sizes.choice([2, 3, 4, 8, 12, 16])), 64
    flat, split = (batch * length, heads * depth), (batch * heads, length, depth)
    x, step = program.add("parameter", flat), cycle(steps)

    def then(site: int) -> int:
        return next(step)(program, site)

    for _ in range(blocks):
        query = then(program.reshape(then(program.dense(x, flat[1], "query")), split, "heads"))
        key = then(program.dense(x, flat[1], "key"))
        key = then(program.reshape(key, (batch * heads, depth, length), "keys"))
        weights = then(program.dot(query, key, "scores"))
        mixed = then(program.dot(weights, then(program.reshape(x, split, "values")), "mix"))
        y = then(program.dense(then(program.reshape(mixed, flat, "merge")), flat[1], "out"))
        for i, width in enumerate(widths):
            y = then(program.dense(y, int(width * flat[1]), i))
        x = program.add("add", flat, y, x)
    return program
