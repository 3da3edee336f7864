"""What the benchmarks share: real configs, networks ready to run, clocks and memory gauges."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import numpy as np
import psutil
import torch
from omegaconf import OmegaConf

from pipeline.features.example import Example
from pipeline.features.featurizer import featurize
from pipeline.features.moments import moments_of, sample_columns
from pipeline.formats.dataset import Dataset, GraphFile
from pipeline.graph.graph import Graph
from pipeline.graph.prune import prune
from pipeline.models.network import Inputs, Network
from pipeline.models.registry import Blueprint
from pipeline.settings import parse
from pipeline.stages.config import RunConfig
from pipeline.training.batches import Lesson
from pipeline.training.loop import Job, fit

LIKE_TGRAPH = "model.width=136"  # gives model=shared about tgraph's 215,013 parameters


@dataclass(frozen=True)
class Bench:
    dataset: Dataset
    scratch: Path
    scales: Sequence[float]

    def layout_files(self, *splits: str, most: int = 12) -> list[GraphFile]:
        files = [f for f in self.dataset.files if f.kind == "layout" and f.split in splits]
        return files[:: -(-len(files) // most) or 1]


def configured(*overrides: str) -> RunConfig:
    with hydra.initialize_config_module("pipeline.conf", version_base="1.3"):
        values: Any = OmegaConf.to_container(hydra.compose("run", list(overrides)), resolve=True)
    return parse(RunConfig, values)


def example_of(graph: Graph, config: RunConfig) -> Example:
    return featurize(graph, prune(graph, config.prune), config.featurize).distinct()[0]


def network_for(example: Example, config: RunConfig, collection: str | None = None) -> Network[Any]:
    names = sample_columns(example, config.featurize).names
    inputs = Inputs(
        example.kind, config.featurize, example.node_columns.shape[1], names, collection
    )
    torch.manual_seed(config.seed)
    network = Blueprint(config.model, inputs).build()
    network.fit_scalers(moments_of(example, config.featurize))
    return network


def train(
    network: Network[Any], examples: Sequence[Example], config: RunConfig, steps: int
) -> list[float]:
    course = [partial(Lesson, example) for example in examples]
    return fit(network, course, Job("benchmark", config.train, steps, config.seed, config.memory))


def sampled(graph: Graph, configs: int) -> Graph:
    rows = np.random.default_rng(0).permutation(len(graph.configs))[:configs]
    return replace(graph, configs=graph.configs.take(rows), runtime=graph.runtime[rows])


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least process time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def tpurank(*arguments: object) -> tuple[float, float]:
    """Run a command. Returns its seconds, and the peak resident GB of all its processes."""
    began, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - began, peak / 1e9


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def label(file: GraphFile) -> str:
    stem = file.path.stem[: 8 if file.split == "test" else None]
    return f"{file.collection.removeprefix('layout:')}:{stem}"


def _cell(value: object) -> str:
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
