"""How time and memory grow: of scoring with hubs and edges, and of autotuning with untied sites."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.harness import (
    Bench,
    added_memory,
    configured,
    cpu_seconds,
    example_of,
    fitted,
    table,
    tpurank,
)
from benchmarks.tangles import CONFIGS, chain, dense, hub
from pipeline.formats.npz import write_graph
from pipeline.graph.graph import Graph
from pipeline.models.inference import score

_SIZES: dict[Callable[[int], Graph], tuple[int, ...]] = {
    hub: (60, 600, 6000),
    dense: (5000, 50_000, 500_000),
}


def main(bench: Bench) -> None:
    header = ["graph", "nodes", "edges", "ms", "added MB"]
    table(f"Scoring {CONFIGS} configs of a MADE-UP graph, each in a new process.", header, _rows())
    header = ["work", "untied sites", "configs", "seconds", "peak GB"]
    table("Whole commands on a MADE-UP chain, from `prior`.", header, _commands(bench))


def _commands(bench: Bench) -> Iterator[list[object]]:
    def written(sites: int, configs: int) -> Path:
        path = bench.scratch / f"chain-{sites}/layout/xla/default/train/chain.npz"
        write_graph(path, chain(sites, configs), effort=1)
        return path

    for sites in (700, 7000):
        yield [
            "explain",
            sites,
            100,
            *tpurank("explain", "prior", written(sites, 100), "--config=0"),
        ]
    root = written(3000, 100).parents[4]
    places = f"data.root={root}", f"out={root}/out", f"cache={root}/cache", "workers=1"
    yield ["compress", 3000, 100, *tpurank("compress", "bundle=prior", *places)]
    replay = written(848, 100_000), "--replay", "--budget=5", f"--output={bench.scratch}/replay"
    yield ["search --replay", 848, 100_000, *tpurank("search", "prior", *replay)]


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
