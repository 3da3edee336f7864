"""A training step of `tgraph`, beside the rate at which the core can multiply matrices."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch

from benchmarks.harness import (
    Bench,
    build_example,
    compose_config,
    label,
    print_table,
    time_cpu,
    train_network,
)
from pipeline.data.tree import GraphFile
from pipeline.formats.npz import read_npz

_STEPS = 3
_MATRIX_SIZE = 2048
_RECIPES = ("model=tgraph", "experiment=small_tgraph")
_PRECISIONS = ("float32", "bfloat16")


def main(bench: Bench) -> None:
    header = ["graph", "recipe", "precision", "seconds per step", "% of the matrix-product rate"]
    print_table("On one core.", header, _measure_all(bench))


def _measure_all(bench: Bench) -> Iterator[list[object]]:
    for file, recipe, precision in product(bench.largest_by_source(), _RECIPES, _PRECISIONS):
        seconds, operations = _measure_step(file, recipe, precision)
        share = operations / seconds / _measure_product_rate(getattr(torch, precision))
        yield [label(file), recipe, precision, seconds, 100 * share]


def _measure_step(file: GraphFile, recipe: str, precision: str) -> tuple[float, int]:
    """Return the seconds of a training step, and the operations of its matrix products."""
    config = compose_config(recipe, f"train.precision={precision}")
    examples = [build_example(read_npz(file.path), config)]
    with torch.profiler.profile(with_flops=True) as profile:
        network = train_network(examples, config, 1)
    seconds = time_cpu(partial(train_network, examples, config, _STEPS, network), 2) / _STEPS
    return seconds, sum(event.flops for event in profile.events() if "mm" in event.name)


def _measure_product_rate(dtype: torch.dtype) -> float:
    """Return the operations per second of a large matrix product."""
    square = torch.randn(_MATRIX_SIZE, _MATRIX_SIZE, dtype=dtype)
    return 2 * _MATRIX_SIZE**3 / time_cpu(lambda: square @ square, 3)
