"""How time and memory grow: of scoring with hubs and edges, and of autotuning with untied sites."""

from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.harness import (
    Bench,
    build_example,
    compose_config,
    print_table,
    run_tpurank,
    time_cpu,
    train_network,
    watch_added_memory,
)
from benchmarks.stress_graphs import CONFIG_COUNT, build_chain_graph, dense, hub
from pipeline.formats.npz import write_graph
from pipeline.graph.graph import Graph
from pipeline.models.inference import score_examples

_SCORED_GRAPHS: list[tuple[str, Callable[[int], Graph], tuple[int, ...]]] = [
    ("hub", hub, (60, 600, 6000)),
    ("dense", dense, (5000, 50_000, 500_000)),
]


def main(bench: Bench) -> None:
    print_table(
        f"Scoring {CONFIG_COUNT} configs of a MADE-UP graph, each in a new process.",
        ["graph", "nodes", "edges", "ms", "added MB"],
        _measure_scoring(),
    )
    print_table(
        "Whole commands on a MADE-UP chain, from `prior`.",
        ["work", "untied sites", "configs", "seconds", "peak GB"],
        _measure_commands(bench),
    )


def _measure_scoring() -> Iterator[list[object]]:
    for name, build_graph, sizes in _SCORED_GRAPHS:
        for size in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as new_process:
                measures = new_process.submit(_score_graph, build_graph, size).result()
            yield [f"{name}({size})", *measures]


def _score_graph(build_graph: Callable[[int], Graph], size: int) -> list[float]:
    """Return the graph's nodes and edges, and the milliseconds and megabytes of scoring it."""
    torch.set_num_threads(1)
    config = compose_config()
    graph = build_graph(size)
    network = train_network([build_example(hub(2), config)], config, 0).network

    def featurize_and_score() -> None:
        score_examples([network], [build_example(graph, config)], config.memory)

    with watch_added_memory() as added_bytes:
        seconds = time_cpu(featurize_and_score, 2)
    return [len(graph.opcode), len(graph.edges), 1e3 * seconds, added_bytes() / 1e6]


def _measure_commands(bench: Bench) -> Iterator[list[object]]:
    for sites in (700, 7000):
        path = _write_chain(bench.scratch / f"chain-{sites}", sites, configs=100)
        seconds, peak_gb = run_tpurank("explain", "prior", path, "--config=0")
        yield ["explain", sites, 100, seconds, peak_gb]

    root = bench.scratch / "chain-3000"
    _write_chain(root, sites=3000, configs=100)
    folders = [f"data.root={root}", f"out={root}/out", f"cache={root}/cache"]
    seconds, peak_gb = run_tpurank("compress", "bundle=prior", *folders, "workers=1")
    yield ["compress", 3000, 100, seconds, peak_gb]

    path = _write_chain(bench.scratch / "chain-848", sites=848, configs=100_000)
    output = f"--output={bench.scratch}/replay"
    seconds, peak_gb = run_tpurank("search", "prior", path, "--replay", "--budget=5", output)
    yield ["search --replay", 848, 100_000, seconds, peak_gb]


def _write_chain(root: Path, sites: int, configs: int) -> Path:
    """Write a dataset of one file, and return that file's path."""
    path = root / "layout/xla/default/train/chain.npz"
    write_graph(path, build_chain_graph(sites, configs))
    return path
