"""How the time and memory of scoring grow at a hub, and with the edges of a dense graph."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks.harness import (
    Bench,
    added_memory,
    configured,
    cpu_seconds,
    example_of,
    fitted,
    table,
)
from benchmarks.tangles import CONFIGS, dense, hub
from pipeline.graph.graph import Graph
from pipeline.models.inference import score

_SIZES: dict[Callable[[int], Graph], tuple[int, ...]] = {
    hub: (60, 600, 6000),
    dense: (5000, 50_000, 500_000),
}


def main(bench: Bench) -> None:
    header = ["graph", "nodes", "edges", "ms", "added MB"]
    table(f"Scoring {CONFIGS} configs of a MADE-UP graph, each in a new process.", header, _rows())


def _rows() -> Iterator[list[object]]:
    for make, sizes in _SIZES.items():
        for size in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                yield [f"{make.__name__}({size})", *fresh.submit(_scored, make, size).result()]


def _scored(make: Callable[[int], Graph], size: int) -> list[float]:
    torch.set_num_threads(1)
    config, graph = configured(), make(size)
    network = fitted([example_of(hub(2), config)], config, 0).network
    with added_memory() as added:
        seconds = cpu_seconds(
            lambda: score([network], [example_of(graph, config)], config.memory), 2
        )
    return [len(graph.opcode), len(graph.edges), 1e3 * seconds, added() / 1e6]
