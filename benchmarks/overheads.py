"""Long candidate lists, ingest beside plain inflating, small files, and start-up times."""

import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, configured, cpu_seconds, label, table, tpurank, wall_seconds
from pipeline.formats.npz import read_npz, read_runtime
from pipeline.graph.metrics import kendall_tau, ranking_of
from pipeline.scoring.bundle import Bundle
from pipeline.scoring.stored import read_bundle
from pipeline.support.arrays import fixed_sample


def main(bench: Bench) -> None:
    out = bench.scratch / "overheads"
    tpurank(
        "run",
        f"data.root={bench.dataset.root}",
        f"out={out}",
        f"cache={out}/cache",
        "train.steps=20",
        "submit.report=false",
    )
    table(
        "Scoring a long list.",
        [
            "file",
            "configs",
            "one network: ms",
            "all networks",
            "the whole bundle",
            "x all networks",
        ],
        _long_list(bench, out),
    )
    table(
        "Ingest on one core.",
        ["file", "inflated MB", "inflating s", "ingest s", "ratio"],
        _ingest(bench),
    )
    table("Start-up.", ["command", "seconds"], _start_up(bench, out))


def _long_list(bench: Bench, run: Path) -> Iterator[list[object]]:
    """The option reranker and both rules are made to count, whatever weights the run gave them."""
    config, stored = configured(), read_bundle(run)
    file = max(bench.layout_files("train"), key=lambda f: len(read_runtime(f.path, "layout")))
    whole, reranker = read_npz(file.path), stored.rerankers["layout"]
    used = dict.fromkeys(["network", "counting", "padding", *reranker.learnt], 0.25)
    reranker = replace(reranker, weights=dict.fromkeys(reranker.weights or (), used))
    networks = replace(stored, rerankers={})
    one = replace(networks, networks={"layout": stored.networks["layout"][:1]})
    bundles = [
        Bundle(each, "cpu", config.memory_mb)
        for each in (one, networks, replace(stored, rerankers={"layout": reranker}))
    ]
    for graph in (whole.sampled(1000), whole):
        # In turns, so that a drift in the machine's speed meets all three.
        times = [[wall_seconds(partial(b.score, graph)) for b in bundles] for _ in range(20)]
        least = 1e3 * np.min(times, axis=0)
        yield [label(file), len(graph.configs), *least.tolist(), float(least[2] / least[1])]

    rows = fixed_sample(len(whole.configs), 1000)
    alone, among_all = bundles[1].score(whole.sampled(1000)), bundles[1].score(whole)[rows]
    tau = kendall_tau(ranking_of(alone, 0), among_all)
    print(f"\nTau between {len(rows)} configs scored alone and among all: {tau:.3f}")


def _ingest(bench: Bench) -> Iterator[list[object]]:
    groups = {label(file): [file.path] for file in bench.layout_files("train", "valid", "test")}
    groups["all of these"] = [path for (path,) in groups.values()]
    tile = [file.path for file in bench.dataset.files if file.kind == "tile"][:1000]
    for name, paths in (groups | {f"{len(tile)} tile files": tile} if tile else groups).items():
        inflating = sum(cpu_seconds(partial(_inflate, path), 3) for path in paths)
        ingest = sum(cpu_seconds(partial(read_npz, path), 3) for path in paths)
        yield [name, sum(map(_inflate, paths)) / 1e6, inflating, ingest, ingest / inflating]


def _inflate(path: Path) -> int:
    size = 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                while chunk := member.read(2**20):
                    size += len(chunk)
    return size


def _start_up(bench: Bench, run: Path) -> Iterator[list[object]]:
    data: list[str | Path] = ["--data", bench.dataset.root]
    commands: list[list[str | Path]] = [
        ["--help"],
        ["run", "--help"],
        ["check", run / "submission.csv", *data],
        ["score", run / "valid.csv", *data],
        ["blend", run / "submission.csv", "-o", run / "blend.csv"],
        ["cache", run / "cache"],
    ]
    for command in commands:
        call = partial(
            subprocess.run,
            [sys.executable, "-m", "pipeline", *command],
            capture_output=True,
            check=True,
        )
        name = " ".join(
            word
            for word in command
            if word == "--help" or word is command[0]
            if isinstance(word, str)
        )
        yield [name, wall_seconds(call, 3)]
