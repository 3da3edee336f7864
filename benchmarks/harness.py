"""What the benchmarks share: real configs, networks ready to run, clocks and memory gauges."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from pipeline.cli.hydra_commands import compose
from pipeline.data.dataset import Dataset
from pipeline.data.tree import GraphFile
from pipeline.features.example import Example
from pipeline.features.featurizer import build_distinct_example
from pipeline.formats.npz import read_npz
from pipeline.graph.graph import Graph
from pipeline.models.serialization import StorableNetwork
from pipeline.support.processes import peak_memory, resident_bytes
from pipeline.training.batches import Supervised, TrainingGraph
from pipeline.training.fitting import build_network, fit_network
from pipeline.workflows.config import RunConfig

UNBOUNDED = "memory_mb=100000"  # so that a published model spends no time on saving memory


@dataclass(frozen=True)
class Bench:
    dataset: Dataset
    scratch: Path
    scales: Sequence[float]
    overrides: Sequence[str]
    archive: Path | None  # of measured matrix products

    def layout_files(self, *splits: str, most: int = 12) -> list[GraphFile]:
        files = [f for f in self.dataset.files if f.kind == "layout" and f.split in splits]
        return files[:: math.ceil(len(files) / most) or 1]

    def largest_by_source(self) -> list[GraphFile]:
        """Return the training graph with the most nodes, of xla and of nlp."""
        files = self.layout_files("train", most=100)
        smallest_first = sorted(files, key=lambda file: len(read_npz(file.path).opcode))
        return list({file.source: file for file in smallest_first}.values())


def compose_config(*overrides: str) -> RunConfig:
    config: RunConfig = compose("run", overrides)
    return config


def build_example(graph: Graph, config: RunConfig) -> Example:
    return build_distinct_example(graph, config.prune, config.featurize)[0]


def as_training_graphs(examples: Sequence[Example]) -> list[TrainingGraph]:
    return [TrainingGraph(partial(Supervised, example)) for example in examples]


def train_network(
    examples: Sequence[Example], config: RunConfig, steps: int, start: StorableNetwork | None = None
) -> StorableNetwork:
    """Return a new network after that many steps, or `start` after that many more."""
    graphs = as_training_graphs(examples)
    storable = start or build_network(config.model, graphs, config.seed, config.resources.claim())
    fit_network(
        storable.network,
        graphs,
        config.train,
        config.resources,
        name="benchmark",
        steps=steps,
        seed=config.seed,
    )
    return storable


def time_cpu(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the least process time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


@contextmanager
def watch_added_memory() -> Iterator[Callable[[], int]]:
    """Yield a function that says how far this process's resident bytes rose in the block."""
    before = resident_bytes()
    with peak_memory() as peak:
        yield lambda: peak() - before


def run_tpurank(*arguments: object) -> tuple[float, float]:
    """Run a command, and return its seconds, and the peak resident GB of all its processes."""
    began = time.perf_counter()
    peak = 0
    command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - began, peak / 1e9


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print it as Markdown, a row at a time."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def label(file: GraphFile) -> str:
    stem = file.path.stem[: 8 if file.split == "test" else None]
    return f"{file.source}:{file.search or file.kind}:{stem}"


def _format_cell(value: object) -> str:
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
