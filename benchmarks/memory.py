"""Peak memory: of each model's training, and of the worst files."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import (
    UNBOUNDED,
    Bench,
    added_memory,
    configured,
    example_of,
    fitted,
    label,
    table,
    tpurank,
)
from pipeline.demo import costs, programs
from pipeline.formats.hlo import Module
from pipeline.formats.npz import read_npz, write_npz

_FEW = "train.layout.configs=4"  # the whole graph would take minutes with the published 32
_TRAINING = [
    *(["model=gst", _FEW, f"model.others={others}"] for others in ("gradient", "forward", "table")),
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


def main(bench: Bench) -> None:
    file = max(bench.layout_files("train"), key=lambda each: len(read_npz(each.path).opcode))
    header = ["overrides", "added MB", "seconds per step"]
    table(f"Training on {label(file)}, each in a new process.", header, _training(file.path))
    header = ["SIMULATED file", "inflated GB", "command", "seconds", "peak GB, all processes"]
    table("The worst cases.", header, _worst_cases(bench.scratch))


def _training(path: Path) -> Iterator[list[object]]:
    for overrides in _TRAINING:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            yield [" ".join(overrides), *fresh.submit(_steps, path, overrides).result()]


def _steps(path: Path, overrides: Sequence[str]) -> tuple[float, float]:
    torch.set_num_threads(1)
    config = configured(*overrides, *["model.head_finetune=0"] * ("model=gst" in overrides))
    example = example_of(read_npz(path), config)
    untrained = fitted([example], config, 0)  # the first optimizer imports 100 MB of torch
    steps, began = 8 if "model=shared" in overrides else 2, time.perf_counter()
    with added_memory() as added:
        fitted([example] * 4, config, steps, untrained)
    return added() / 1e6, (time.perf_counter() - began) / steps


def _worst_cases(scratch: Path) -> Iterator[list[object]]:
    for name, sites, count, tied, steps in [
        ("longest", 361, 100_040, True, 100),
        ("untied", 3143, 1000, False, 10),
    ]:
        rng, root = np.random.default_rng(0), scratch / name
        program = programs.cnn(rng, sites + 7, 20_000)
        program.sites = [s if tied else replace(s, tie=s.row) for s in program.sites[:sites]]
        configs, runtime = costs.layout_runs(program, "random", count, rng)
        arrays = Module(program.module).arrays() | {
            "node_config_ids": configs.nodes,
            "config_runtime": runtime,
        }
        path = root / "layout/xla/random/train/graph.npz"
        write_npz(path, arrays, configs, effort=1)
        (link := path.parents[1] / "test/graph.npz").parent.mkdir()
        link.symlink_to(path)
        about = [
            f"{name}: {count:,} configs, {sites:,} configurable nodes",
            count * sites * 72 / 1e9,
        ]
        for workers in (1, 2):
            places = f"data.root={root}", f"out={root}/out", f"cache={root}/cache{workers}"
            yield [
                *about,
                f"run workers={workers}",
                *tpurank("run", *places, f"workers={workers}", f"train.steps={steps}"),
            ]
        yield [*about, "rank", *tpurank("rank", root / "out", path, "-o", root / "ranked.csv")]
