"""Peak memory: of each model's training, and of the worst files."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.harness import (
    UNBOUNDED,
    Bench,
    build_example,
    compose_config,
    label,
    print_table,
    run_tpurank,
    train_network,
    watch_added_memory,
)
from pipeline.demo import costs, programs
from pipeline.formats.hlo import Module
from pipeline.formats.npz import read_npz, write_npz

_FEW_CONFIGS = "train.layout.configs=4"  # the whole graph would take minutes with the published 32
_TRAINING_OVERRIDES = [
    ["model=gst", _FEW_CONFIGS, "model.others=gradient"],
    ["model=gst", _FEW_CONFIGS, "model.others=forward"],
    ["model=gst", _FEW_CONFIGS, "model.others=table"],
    ["model=gst"],
    ["model=baseline"],
    ["model=tgraph", "model.attention=false"],
    ["model=tgraph", "model.deduplicate=false"],
    ["model=tgraph", UNBOUNDED],
    ["model=tgraph"],
    ["model=tgraph", "train.precision=bfloat16"],
    ["model=shared"],
    ["model=shared", "train.checkpointing=true"],
    ["model=shared", "train.precision=bfloat16"],
]
_BYTES_PER_CHOICE = 72  # a site's 18 float32 values under one config, as the dataset stores them


class _WorstCase(NamedTuple):
    name: str
    sites: int
    configs: int
    has_ties: bool
    steps: int


_WORST_CASES = [
    _WorstCase("longest", sites=361, configs=100_040, has_ties=True, steps=100),
    _WorstCase("untied", sites=3143, configs=1000, has_ties=False, steps=10),
]


def main(bench: Bench) -> None:
    largest = max(bench.layout_files("train"), key=lambda file: len(read_npz(file.path).opcode))
    print_table(
        f"Training on {label(largest)}, each in a new process.",
        ["overrides", "added MB", "seconds per step"],
        _measure_models(largest.path),
    )
    print_table(
        "The worst cases.",
        ["SIMULATED file", "inflated GB", "command", "seconds", "peak GB, all processes"],
        _measure_worst_cases(bench.scratch),
    )


def _measure_models(path: Path) -> Iterator[list[object]]:
    for overrides in _TRAINING_OVERRIDES:
        with ProcessPoolExecutor(1, get_context("spawn")) as new_process:
            megabytes, seconds = new_process.submit(_measure_training, path, overrides).result()
            yield [" ".join(overrides), megabytes, seconds]


def _measure_training(path: Path, overrides: Sequence[str]) -> tuple[float, float]:
    """Return the megabytes that training adds, and its seconds per step."""
    torch.set_num_threads(1)
    if "model=gst" in overrides:
        overrides = [*overrides, "model.head_finetune=0"]
    config = compose_config(*overrides)
    example = build_example(read_npz(path), config)
    untrained = train_network([example], config, 0)  # the first optimizer imports 100 MB of torch
    steps = 8 if "model=shared" in overrides else 2
    began = time.perf_counter()
    with watch_added_memory() as added:
        train_network([example] * 4, config, steps, untrained)
    return added() / 1e6, (time.perf_counter() - began) / steps


def _measure_worst_cases(scratch: Path) -> Iterator[list[object]]:
    for case in _WORST_CASES:
        root = scratch / case.name
        path = _write_dataset(case, root)
        description = f"{case.name}: {case.configs:,} configs, {case.sites:,} configurable nodes"
        gigabytes = case.configs * case.sites * _BYTES_PER_CHOICE / 1e9
        for workers in (1, 2):
            seconds, peak = run_tpurank(
                "run",
                f"data.root={root}",
                f"out={root}/out",
                f"cache={root}/cache{workers}",
                f"workers={workers}",
                f"train.steps={case.steps}",
            )
            yield [description, gigabytes, f"run workers={workers}", seconds, peak]
        seconds, peak = run_tpurank("rank", root / "out", path, "-o", root / "ranked.csv")
        yield [description, gigabytes, "rank", seconds, peak]


def _write_dataset(case: _WorstCase, root: Path) -> Path:
    """Write one simulated graph, as both a training and a test file, and return its path."""
    rng = np.random.default_rng(0)
    program = programs.cnn(rng, case.sites + 7, 20_000)
    program.sites = program.sites[: case.sites]
    if not case.has_ties:
        program.sites = [replace(site, tie=site.row) for site in program.sites]
    configs, runtime = costs.simulate_layout_runs(program, "random", case.configs, rng)
    arrays = Module(program.module).arrays() | {
        "node_config_ids": configs.nodes,
        "config_runtime": runtime,
    }
    path = root / "layout/xla/random/train/graph.npz"
    write_npz(path, arrays, configs)
    test_path = root / "layout/xla/random/test/graph.npz"
    test_path.parent.mkdir()
    test_path.symlink_to(path)
    return path
