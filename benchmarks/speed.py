"""A training step of `tgraph`, beside the rate at which the core can multiply matrices."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.harness import Bench, configured, cpu_seconds, example_of, fitted, label, table
from pipeline.formats.npz import read_npz

_STEPS, _SIZE = 3, 2048


def main(bench: Bench) -> None:
    header = ["graph", "recipe", "precision", "seconds per step", "% of the matrix-product rate"]
    table("On one core.", header, _rows(bench))


def _rows(bench: Bench) -> Iterator[list[object]]:
    files = sorted(
        bench.layout_files("train", most=100), key=lambda f: -len(read_npz(f.path).opcode)
    )
    for file in {file.source: file for file in reversed(files)}.values():  # the largest of each
        for recipe in ("model=tgraph", "experiment=small_tgraph"):
            for precision in ("float32", "bfloat16"):
                config = configured(recipe, f"train.precision={precision}")
                examples = [example_of(read_npz(file.path), config)]
                with torch.profiler.profile(with_flops=True) as counted:
                    network = fitted(examples, config, 1)
                seconds = (
                    cpu_seconds(partial(fitted, examples, config, _STEPS, network), 2) / _STEPS
                )
                operations = sum(each.flops for each in counted.events() if "mm" in each.name)
                share = operations / seconds / _rate(getattr(torch, precision))
                yield [label(file), recipe, precision, seconds, 100 * share]


def _rate(dtype: torch.dtype) -> float:
    """Operations per second."""
    square = torch.randn(_SIZE, _SIZE, dtype=dtype)
    return 2 * _SIZE**3 / cpu_seconds(lambda: square @ square, 3)
