"""The CPU time that each model needs to reach the same tau on the graph it trains on."""

import time
from collections.abc import Iterator

from benchmarks.harness import (
    LIKE_TGRAPH,
    Bench,
    configured,
    example_of,
    fitted,
    label,
    table,
)
from pipeline.formats.npz import read_npz
from pipeline.graph.graph import Graph
from pipeline.metrics import kendall_tau, ranking_of
from pipeline.models.inference import score
from pipeline.workflows.config import RunConfig

_TAU = 0.5
_GIVE_UP_SECONDS = 40


def main(bench: Bench) -> None:
    header = ["file", "shared: seconds", "steps", "tau", "tgraph: seconds", "steps", "tau"]
    table(f"Time to a training tau of {_TAU}, on 1,000 configs of one graph.", header, _rows(bench))


def _rows(bench: Bench) -> Iterator[list[object]]:
    models = configured(LIKE_TGRAPH), configured("model=tgraph", "model.shuffles=1")
    for file in bench.layout_files("train", most=5):
        graph = read_npz(file.path).sampled(1000)
        if len(example_of(graph, models[0]).configs) > 1:
            yield [label(file), *(cell for config in models for cell in _reach(graph, config))]


def _reach(graph: Graph, config: RunConfig) -> list[object]:
    """Whole schedules of doubling length; the time is that of the first that gets there."""
    example, steps = example_of(graph, config), 2
    judged = example_of(graph.sampled(256), config)
    fitted([judged.take(judged.runtime.argsort()[:2])], config, 1)
    while True:
        began = time.process_time()
        network = fitted([example], config, steps).network
        seconds = time.process_time() - began
        scores = score([network], [judged], config.memory)[0][0]
        tau = kendall_tau(ranking_of(scores, 0), judged.runtime)
        if tau >= _TAU or seconds > _GIVE_UP_SECONDS / 2:
            return [seconds if tau >= _TAU else f"not in {seconds:.0f}", steps, tau]
        steps *= 2
