"""Configs per second of model=shared, beside the plain computation and beside model=tgraph."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import (
    LIKE_TGRAPH,
    UNBOUNDED,
    Bench,
    configured,
    cpu_seconds,
    example_of,
    fitted,
    label,
    table,
)
from benchmarks.plain import plain_scores
from pipeline.features.example import Example
from pipeline.formats.npz import read_npz
from pipeline.graph.graph import Graph
from pipeline.models.gnn.network import LayoutGnn
from pipeline.models.inference import score
from pipeline.workflows.config import RunConfig

_PEER_BATCH = 64


def main(bench: Bench) -> None:
    table(
        "Speed on one thread, at a like parameter count. Training counts distinct configs.",
        [
            "file",
            "configs/s",
            "x plain",
            "tgraph configs/s",
            "x tgraph",
            "scoring ms",
            "tgraph ms",
            "x tgraph",
        ],
        _rows(bench),
    )


def _rows(bench: Bench) -> Iterator[list[object]]:
    ours = configured(LIKE_TGRAPH)
    peer = configured(
        "model=tgraph", "model.shuffles=1", f"model.score_batch={_PEER_BATCH}", UNBOUNDED
    )
    ratios: list[list[float]] = []
    for file in bench.layout_files("train", "valid", "test"):
        graph = read_npz(file.path)
        if not graph.labelled:  # the labels do not change the work
            graph = replace(graph, runtime=np.random.default_rng(0).random(len(graph.runtime)) + 1)
        example = example_of(graph, ours)
        if len(example.configs) < 2:
            continue
        if not ratios:  # pay for lazy imports before any clock starts
            fitted([example], ours, 1)
        trained, plain = _trained_per_second(example, ours), _plain_per_second(example, ours)
        peer_trained = _peer_trained_per_second(example_of(graph, peer), peer)
        scored = graph.sampled(1000)
        seconds, peer_seconds = _scoring_seconds(scored, ours), _peer_scoring_seconds(scored, peer)
        ratios.append([trained / plain, trained / peer_trained, peer_seconds / seconds])
        over_plain, over_peer, scoring = ratios[-1]
        yield [
            label(file),
            trained,
            over_plain,
            peer_trained,
            over_peer,
            1e3 * seconds,
            1e3 * peer_seconds,
            scoring,
        ]
    over_plain, over_peer, scoring = map(geometric_mean, zip(*ratios, strict=True))
    yield ["geometric mean", "", over_plain, "", over_peer, "", "", scoring]


def _trained_per_second(example: Example, config: RunConfig) -> float:
    """Two batches of four sets of configs, each planned once and reused as in any training."""
    start, steps = fitted([example], config, 0), 2 * config.train.layout.reuse
    seen: list[int] = []
    examples = [example] * 2 * config.train.layout.graphs
    start.network.register_forward_hook(lambda _module, _batch, scores: seen.append(len(scores)))
    seconds = cpu_seconds(lambda: fitted(examples, config, steps, start))
    return sum(seen) / seconds


def _peer_trained_per_second(example: Example, config: RunConfig) -> float:
    start = fitted([example], config, 0)
    steps = max(1, 1500 // len(example.opcode))
    seconds = cpu_seconds(lambda: fitted([example], config, steps, start))
    return steps * min(_PEER_BATCH, len(example.configs)) / seconds


def _plain_per_second(example: Example, config: RunConfig) -> float:
    """Forward and backward, on as many configs as tgraph takes: 1,000 would not fit in memory."""
    network = fitted([example], config, 0).network
    assert isinstance(network, LayoutGnn)
    batch = example.take(np.arange(min(_PEER_BATCH, len(example.configs))))
    return len(batch.configs) / cpu_seconds(lambda: plain_scores(network, batch).sum().backward())


def _scoring_seconds(graph: Graph, config: RunConfig) -> float:
    """From the loaded graph, with nothing remembered from an earlier call."""
    network = fitted([example_of(graph, config)], config, 0).network

    def work() -> None:
        score([network], [example_of(graph, config)], config.memory)

    return cpu_seconds(work, repeats=5)


def _peer_scoring_seconds(graph: Graph, config: RunConfig) -> float:
    """One batch, scaled up to all distinct configs. One shuffle, where the winner took ten."""
    example = example_of(graph, config)
    batch = example.take(np.arange(min(_PEER_BATCH, len(example.configs))))
    network = fitted([example], config, 0).network
    seconds = cpu_seconds(lambda: score([network], [batch], config.memory), repeats=2)
    return seconds * len(example.configs) / len(batch.configs)
