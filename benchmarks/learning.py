"""The CPU time that model=shared needs to reach the tau that model=tgraph reaches in 30 s."""

import time
from collections.abc import Iterator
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
    halves,
    label,
    table,
    tau_of,
)
from pipeline.formats.npz import read_npz
from pipeline.graph.graph import Graph
from pipeline.workflows.config import RunConfig

_PEER_SECONDS = 30
_TRAINED_ON, _JUDGED_ON = 1000, 128
# No rules to start from and no option frequency, which tgraph does not have either.
_LIKE_FOR_LIKE = (LIKE_TGRAPH, "model.readout=total", "featurize.groups.frequency=false")


def main(bench: Bench) -> None:
    header = ["file", "tgraph: s", "steps", "tau", "shared: s", "steps", "tau", "x less time"]
    table(
        f"One network on {_TRAINED_ON:,} configs of one graph, judged on {_JUDGED_ON} others.",
        [*header, "the default, untrained: tau"],
        _rows(bench),
    )


def _rows(bench: Bench) -> Iterator[list[object]]:
    peer = configured("model=tgraph", "model.shuffles=1", UNBOUNDED)
    ours = configured(*_LIKE_FOR_LIKE)
    ratios = []
    for file in bench.layout_files("train", most=5):
        graph = read_npz(file.path).sampled(_TRAINED_ON + _JUDGED_ON)
        if len(example_of(graph, ours).configs) <= _JUDGED_ON:
            continue
        _, _, untrained = _trained(graph, configured(), 0)  # this also pays for the late imports
        theirs = _trained(graph, peer, max(round(_PEER_SECONDS / _step_seconds(graph, peer)), 1))
        found = _trained(graph, ours, 1)
        while found[2] < theirs[2] and found[0] < _PEER_SECONDS:
            found = _trained(graph, ours, 2 * found[1])  # whole schedules of doubling length
        ratios.append(theirs[0] / found[0] if found[2] >= theirs[2] else np.nan)
        yield [label(file), *theirs, *found, ratios[-1], untrained]
    yield ["geometric mean", *[""] * 6, geometric_mean(ratios), ""]


def _step_seconds(graph: Graph, config: RunConfig) -> float:
    example = example_of(graph, config)
    start = fitted([example], config, 0)
    return cpu_seconds(lambda: fitted([example], config, 1, start))


def _trained(graph: Graph, config: RunConfig, steps: int) -> tuple[float, int, float]:
    """The seconds from the loaded graph to the trained network, the steps, and its tau."""
    judged, training = halves(graph, _JUDGED_ON)
    began = time.process_time()
    network = fitted([example_of(training, config)], config, steps)
    return time.process_time() - began, steps, tau_of(network, judged, config)
