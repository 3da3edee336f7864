"""Made-up architectures for `demo --scale`. A seed decides one block, and the depth repeats it."""

from collections.abc import Callable
from itertools import cycle

import numpy as np

from pipeline.demo.programs import Program

_NODES_PER_SITE = 25  # about that of the dataset's graphs
_STAGES = 4
_ATTENTION_SITES = 9
_HEAD_DEPTH = 64

Step = Callable[[Program, int], int]  # what follows a site; it keeps the shape


def _normalise(program: Program, x: int) -> int:
    shape = program.shapes[x]
    last_axis = len(shape) - 1
    total = program.add("reduce", shape[:-1], x, dimensions=[last_axis])
    broadcast = program.add("broadcast", shape, total, dimensions=range(last_axis))
    return program.activation(program.add("divide", shape, x, broadcast))


def _gate(program: Program, x: int) -> int:
    return program.add("multiply", program.shapes[x], x, program.activation(x))


def _shift(program: Program, x: int) -> int:
    first, *rest = program.shapes[x]
    longer = program.add("pad", (first + 1, *rest), x)
    return program.activation(program.add("slice", program.shapes[x], longer))


def _pool(program: Program, x: int) -> int:
    return program.activation(program.add("reduce-window", program.shapes[x], x))


_STEPS: list[Step] = [Program.activation, _normalise, _gate, _shift, _pool]


def _draw_steps(design: np.random.Generator, count: int) -> list[Step]:
    return [_STEPS[i] for i in design.integers(len(_STEPS), size=count)]


def _start_program(
    design: np.random.Generator, nodes: int, sites_per_block: int
) -> tuple[Program, int]:
    """Return an empty program, and the number of blocks that brings it to about `nodes` nodes."""
    blocks = max(round(nodes / _NODES_PER_SITE / sites_per_block), 2)
    nodes_per_site = round(nodes / blocks / sites_per_block)
    return Program(design, activation_length=max(nodes_per_site - 6, 1)), blocks


def build_cnn(design: np.random.Generator, nodes: int, sizes: np.random.Generator) -> Program:
    """Build a residual CNN. `design` draws the architecture, and `sizes` the batch and widths."""
    windows = design.choice([1, 3, 5], design.integers(2, 6)).tolist()
    widths = [*design.choice([0.25, 0.5, 2, 4], len(windows) - 1).tolist(), 1]
    steps = _draw_steps(design, len(windows))
    program, blocks = _start_program(design, nodes, sites_per_block=_STAGES * len(windows))
    batch = int(sizes.choice([2, 8, 16, 32, 64, 128, 256]))
    size = int(sizes.choice([56, 64, 112]))
    channels = int(sizes.choice([24, 32, 48, 64]))
    x = program.add("parameter", (batch, size, size, channels))
    for stage in range(_STAGES):
        for _ in range(blocks):
            y = x
            for i, (window, width, step) in enumerate(zip(windows, widths, steps, strict=True)):
                y = program.convolution(y, int(width * channels), window, tie=(stage, i))
                y = step(program, y)
            x = program.add("add", program.shapes[x], y, x)
        size //= 2
        channels *= 2
        x = program.add("reduce-window", (batch, size, size, channels), x)
    flat = program.reshape(x, (batch, size * size * channels), "flatten")
    program.dense(flat, 1000, "classes")
    return program


def build_transformer(
    design: np.random.Generator, nodes: int, sizes: np.random.Generator
) -> Program:
    """Build blocks of attention and a few dense layers. The arguments are as for `build_cnn`."""
    widths = [*design.choice([0.5, 2, 4], design.integers(1, 12)).tolist(), 1]
    steps = _draw_steps(design, _ATTENTION_SITES + len(widths))
    program, blocks = _start_program(design, nodes, sites_per_block=len(steps))
    batch = int(sizes.choice([8, 16, 32, 64]))
    length = int(sizes.choice([48, 128, 200, 384]))
    heads = int(sizes.choice([2, 3, 4, 8, 12, 16]))
    channels = heads * _HEAD_DEPTH
    flat = (batch * length, channels)
    by_head = (batch * heads, length, _HEAD_DEPTH)
    by_head_transposed = (batch * heads, _HEAD_DEPTH, length)
    upcoming_steps = cycle(steps)

    def add_step(site: int) -> int:
        step = next(upcoming_steps)
        return step(program, site)

    x = program.add("parameter", flat)
    for _ in range(blocks):
        query = add_step(program.dense(x, channels, "query"))
        query = add_step(program.reshape(query, by_head, "heads"))
        key = add_step(program.dense(x, channels, "key"))
        key = add_step(program.reshape(key, by_head_transposed, "keys"))
        weights = add_step(program.dot(query, key, "scores"))
        value = add_step(program.reshape(x, by_head, "values"))
        y = add_step(program.dot(weights, value, "mix"))
        y = add_step(program.reshape(y, flat, "merge"))
        y = add_step(program.dense(y, channels, "out"))
        for i, width in enumerate(widths):
            y = add_step(program.dense(y, int(width * channels), tie=i))
        x = program.add("add", flat, y, x)
    return program
