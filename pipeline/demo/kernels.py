"""The tile files of `demo --scale`: made-up kernels, measured as the dataset's were.

A tile size's time is the larger of its arithmetic and its transfers, plus a cost per step. Our tile
rule knows about that much. It does not know the rest:

1. Tiles that outgrow the fast memory do not compile, so the files lack them.
2. The more of it they fill, the less their transfers overlap with the arithmetic.
3. Each config has a factor of its own, which nothing teaches.

A tuning job is split into shards. Each measures the compiler's default again, as its first row, and
that runtime is the normaliser of the shard's rows. The figures for the sizes are competitors'.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from pipeline.demo.programs import Program
from pipeline.graph.configs import TILE_WIDTH
from pipeline.support.arrays import Floats, Ints

_CONFIGS_BY_QUANTILE = {0: 3, 0.25: 130, 0.5: 700, 0.75: 1900, 0.95: 7000, 1: 20_000}
_NODES_BY_QUANTILE = {0: 5, 0.5: 35, 0.9: 100, 1: 394}
_SHARE_WITH_A_PRODUCT = 0.5
_SHARE_WITH_SHARDS = 0.86
_MOST_SHARDS = 15
_SHAPES_TRIED = 20

# Sizes are in blocks of 8 x 128 elements, and times in the time that moving one block takes.
_BLOCK = (1, 1, 8, 128)
_FAST_MEMORY = 4000
_STEP_COST = 30
_CROWDING_COST = 0.15
_MULTIPLY_COST = 0.03  # per block of the output, and per block of the kernel that it is summed over
_OPERATION_COST = 0.02  # per node and block
_NANOSECONDS = 4

# Standard deviations, in nats.
_CONFIG_SPREAD = 0.07  # knowing all else, five picks lose 2.6 %, about as the best teams' do
_COMPILER_ERROR = 0.05  # of the estimates by which it chooses its default
_SHARD_SPREAD = 0.01
_NOISE = 0.002


@dataclass(frozen=True)
class Kernel:
    program: Program
    output: Ints  # (4,) its extent in blocks: batch, height, width and channels
    window: Ints | None  # (3,) a product's summed extent: height, width and input channels


def draw_kernel(rng: np.random.Generator) -> tuple[Kernel, int]:
    """Return a kernel, and how many configs to measure. A larger kernel has room for more."""
    config_count = _draw_from_quantiles(_CONFIGS_BY_QUANTILE, rng)
    nodes = _draw_from_quantiles(_NODES_BY_QUANTILE, rng)
    for _ in range(_SHAPES_TRIED):
        kernel = _build_kernel(nodes, rng)
        if prod(map(len, _list_bounds(kernel))) >= 2 * config_count:
            break
    return kernel, config_count


def _draw_from_quantiles(values: dict[float, int], rng: np.random.Generator) -> int:
    return round(np.exp(np.interp(rng.random(), list(values), np.log(list(values.values())))))


def _build_kernel(nodes: int, rng: np.random.Generator) -> Kernel:
    program = Program(rng, activation_length=max(nodes - 6, 1))
    batch = int(rng.choice([2, 8, 16, 32, 64, 128]))
    size = int(rng.choice([7, 14, 17, 28, 35, 56, 112]))
    channels_in, channels = rng.choice([64, 192, 256, 384, 768, 1024, 2048], 2).tolist()
    window = None
    if rng.random() < _SHARE_WITH_A_PRODUCT:
        side = int(rng.choice([1, 3]))
        window = np.array([side, side, np.ceil(channels_in / 8)], np.int64)
        x = program.add("parameter", (batch, size, size, channels_in))
        x = program.convolution(x, channels, side, tie=None)
    else:
        x = program.add("parameter", (batch, size, size, channels))
    program.activation(x)
    output = np.ceil(np.divide(program.shapes[x], _BLOCK)).astype(np.int64)
    return Kernel(program, output, window)


def _list_bounds(kernel: Kernel) -> list[Ints]:
    """Return for each tiled axis the least bounds that give each number of tiles."""
    extents = kernel.output if kernel.window is None else [*kernel.output, *kernel.window]
    return [np.unique(np.ceil(extent / np.arange(1, extent + 1))) for extent in extents]


def measure_kernel(
    kernel: Kernel, config_count: int, rng: np.random.Generator
) -> dict[str, Floats | Ints]:
    """Return the three config arrays of a labelled file, with at most that many configs."""
    drawn = np.column_stack([rng.choice(b, 8 * config_count) for b in _list_bounds(kernel)])
    drawn[0] = 1  # the smallest tile always fits
    tiles = rng.permutation(np.unique(drawn, axis=0))
    time, memory = _estimate_time(kernel, tiles)
    fitting = np.flatnonzero(memory <= _FAST_MEMORY)[:config_count]
    time = time[fitting] * rng.lognormal(0, _CONFIG_SPREAD, len(fitting))
    default = np.argmin(time * rng.lognormal(0, _COMPILER_ERROR, len(fitting)))

    shard_count = rng.integers(2, _MOST_SHARDS + 1) if rng.random() < _SHARE_WITH_SHARDS else 1
    configs, runtimes, normalisers = [], [], []
    for others in np.array_split(np.delete(np.arange(len(fitting)), default), shard_count):
        rows = np.append(default, others)
        speed = rng.lognormal(0, _SHARD_SPREAD) * rng.lognormal(0, _NOISE, len(rows))
        runtime = (_NANOSECONDS * time[rows] * speed).astype(np.int64)
        configs.append(fitting[rows])
        runtimes.append(runtime)
        normalisers.append(np.full(len(rows), runtime[0]))
    return {
        "config_feat": _to_config_columns(kernel, tiles[np.concatenate(configs)]),
        "config_runtime": np.concatenate(runtimes),
        "config_runtime_normalizers": np.concatenate(normalisers),
    }


def _estimate_time(kernel: Kernel, tiles: Floats) -> tuple[Floats, Floats]:
    """Return (configs,) the time and the fast memory of `tiles` (configs, tiled axes)."""
    output_tile = tiles[:, :4]
    output_blocks = output_tile.prod(axis=1)
    steps = np.ceil(kernel.output / output_tile).prod(axis=1)
    arithmetic = _OPERATION_COST * len(kernel.program.shapes) * output_blocks
    memory = 2 * output_blocks
    transfer = memory
    if kernel.window is not None:
        window_tile = tiles[:, 4:]
        passes = np.ceil(kernel.window / window_tile).prod(axis=1)
        with_halo = (output_tile[:, 1] + window_tile[:, 0] - 1) / output_tile[:, 1]
        lhs_blocks = output_tile[:, :3].prod(axis=1) * with_halo * np.ceil(window_tile[:, 2] / 16)
        rhs_blocks = window_tile.prod(axis=1) * output_tile[:, 3]
        steps = steps * passes
        arithmetic = arithmetic / passes + _MULTIPLY_COST * output_blocks * window_tile.prod(axis=1)
        memory = 2 * output_blocks + lhs_blocks + rhs_blocks
        transfer = output_blocks / passes + lhs_blocks + rhs_blocks
    crowding = 1 + _CROWDING_COST * (memory / _FAST_MEMORY) ** 2
    return steps * (_STEP_COST + np.maximum(arithmetic, transfer) * crowding), memory


def _to_config_columns(kernel: Kernel, tiles: Floats) -> Floats:
    """Each list of bounds has six places, and is followed by its sum and its product."""
    bounds_by_start = {8: tiles[:, :4]}
    if kernel.window is not None:
        bounds_by_start[0] = np.column_stack([tiles[:, 4:], tiles[:, 3]])
    columns = np.zeros((len(tiles), TILE_WIDTH), np.float32)
    for start, bounds in bounds_by_start.items():
        columns[:, start : start + 4] = bounds
        columns[:, start + 6] = bounds.sum(axis=1)
        columns[:, start + 7] = bounds.prod(axis=1)
    return columns
