"""Long candidate lists, ingest beside plain inflating, small files, and start-up times."""

import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    Bench,
    configured,
    cpu_seconds,
    example_of,
    fitted,
    label,
    table,
    tpurank,
)
from pipeline.features.example import Example
from pipeline.formats.npz import read_npz, read_runtime
from pipeline.graph.graph import Graph
from pipeline.metrics import kendall_tau, ranking_of
from pipeline.models.inference import score
from pipeline.rerank.reranker import Reranker
from pipeline.rerank.tables import candidates
from pipeline.scoring.stored import read_bundle
from pipeline.workflows.config import RunConfig


def main(bench: Bench) -> None:
    out = bench.scratch / "overheads"
    tpurank(
        "run",
        f"data.root={bench.dataset.root}",
        f"out={out}",
        f"cache={out}/cache",
        "train.steps=20",
    )
    table(
        "Scoring a long list.",
        ["file", "configs", "network ms", "reranker ms"],
        _long_list(bench, out),
    )
    table(
        "Ingest on one core.",
        ["file", "inflated MB", "inflating s", "ingest s", "ratio"],
        _ingest(bench),
    )
    table("Start-up.", ["command", "seconds"], _start_up(bench, out))


def _long_list(bench: Bench, run: Path) -> Iterator[list[object]]:
    config = configured()
    file = max(bench.layout_files("train"), key=lambda f: len(read_runtime(f.path, "layout")))
    whole = read_npz(file.path)
    example = example_of(whole, config)
    network = fitted([example], config, 100).network
    reranker = read_bundle(run).rerankers.get("layout")

    def scores(graph: Graph) -> np.ndarray:
        return score([network], [example_of(graph, config)], config.memory)[0][0]

    for graph in (whole.sampled(1000), whole):
        rerank = partial(_rerank, reranker, example_of(graph, config), scores(graph), config)
        seconds = (
            cpu_seconds(partial(scores, graph), 5),
            min(_wall_seconds(rerank) for _ in range(2)),
        )
        yield [label(file), len(graph.configs), *(1e3 * each for each in seconds)]

    rows = np.unique(
        np.random.default_rng(0).choice(
            len(example.configs), 1000, p=example.configs.counts / len(whole.configs)
        )
    )
    among_all = score([network], [example], config.memory)[0][0][rows]
    alone = score([network], [example.take(rows)], config.memory)[0][0]
    tau = kendall_tau(ranking_of(alone, 0), among_all)
    print(f"\nTau between {len(rows)} configs scored alone and among all: {tau:.3f}")


def _rerank(
    reranker: Reranker | None, example: Example, scores: np.ndarray, config: RunConfig
) -> None:
    """Both rerankers and the rules, whatever their weights."""
    if reranker:
        table = candidates(example, scores, config.featurize, reranker.shortlist, config.memory)
        reranker.scores([table], None)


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
        yield [name, min(_wall_seconds(call) for _ in range(3))]


def _wall_seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
