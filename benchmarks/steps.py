"""The cost of a training step, and its arithmetic as a fraction of the matrix-product rate."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import Bench, configured, cpu_seconds, example_of, fitted, label, table
from pipeline.formats.npz import read_npz

_WIDTHS = (48, 96)  # the default's, for a few graphs and for the full dataset
_SIDE = 1024


def main(bench: Bench) -> None:
    header = ["file", "width", "ms per graph", "MFLOP", "GFLOP/s of products", "fraction"]
    table("A step of four samples of one graph, with its share of indexing.", header, _rows(bench))


def _rows(bench: Bench) -> Iterator[list[object]]:
    for file in bench.layout_files("train", most=5):
        graph = read_npz(file.path)
        for width in _WIDTHS:
            config = configured(f"model.width={width}")
            recipe, example = config.train.layout, example_of(graph, config)
            if len(example.configs) < 2:
                continue
            examples, steps = [example] * 2 * recipe.graphs, 2 * recipe.reuse
            start = fitted([example], config, 1)
            with FlopCounterMode(display=False) as counter:
                fitted(examples, config, 1, start)
            flops = counter.get_total_flops() / recipe.graphs
            seconds = cpu_seconds(partial(fitted, examples, config, steps, start))
            each, rate = seconds / steps / recipe.graphs, _product_rate()
            yield [label(file), width, 1e3 * each, flops / 1e6, rate / 1e9, flops / each / rate]


def _product_rate() -> float:
    """Measured beside each row, since a shared machine's speed drifts."""
    matrix = torch.rand(_SIDE, _SIDE)
    return 10 * 2 * _SIDE**3 / cpu_seconds(lambda: [matrix @ matrix for _ in range(10)])
