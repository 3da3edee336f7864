"""What a bundle costs: bytes, parameters, and the time and memory to score one graph."""

import os
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import accumulate, product
from timeit import timeit

import torch
from torch.profiler import ProfilerActivity, profile

from pipeline.bundle.contents import StoredBundle
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.graph import Graph
from pipeline.tools.loaded_bundle import Bundle

_REPEATS, _ENOUGH_SECONDS = 5, 2


def costs(stored: StoredBundle, graph: Graph, memory_mb: int, *, alone: bool) -> dict[str, float]:
    """On the CPU. `network` is the forward passes alone; `whole` is all of `Bundle.score`,
    or with `alone`, preparing the cost model.
    """
    kind, cpu = graph.kind, torch.device("cpu")
    names = [kind, *(name for name, each in COLLECTIONS.items() if each.kind == kind)]
    size = parameters = 0
    passes = []  # per model: its networks, and the pieces that they score
    for model in (stored.models[name] for name in stored.settings(kind)):
        files = {content for name in names for content in model.networks.get(name, ())}
        loaded = {content: model.load(content, cpu) for content in files}
        size += sum(map(len, files))
        parameters += sum(network.size for network in loaded.values())
        networks = [loaded[content] for content in model.networks[kind]]
        pieces = networks[0].collator().pieces(model.example(graph)[0], memory_mb * 2**20)
        passes.append((networks, [piece for _, piece in pieces]))
    reranker, bundle = stored.rerankers.get(kind), Bundle(stored, "cpu", memory_mb)

    @torch.inference_mode()
    def forward() -> None:
        for networks, pieces in passes:
            for piece, network in product(pieces, networks):
                network.contribution(piece)

    found: dict[str, float] = {"bytes": size + (reranker.nbytes if reranker else 0)}
    found["parameters"] = parameters
    parts: dict[str, Callable[[], object]] = {
        "network": forward,
        "whole": partial(bundle.cost_model if alone else bundle.score, graph),
    }
    for name, work in parts.items():
        found[f"{name}_ms"] = 1000 * _least_seconds(work)
        found[f"{name}_mb"] = _peak_bytes(work) / 1e6
    return found


def _least_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _REPEATS and sum(times) < _ENOUGH_SECONDS:
        times.append(timeit(work, number=1))
    return min(times)


def _peak_bytes(work: Callable[[], object]) -> int:
    """numpy's peak plus torch's. The resident size would show little but the imports."""
    tracemalloc.start()
    work()
    _, arrays = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    with profile(
        activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True
    ) as profiler:
        work()
    events = sorted(profiler.events() or [], key=lambda event: event.time_range.start)
    return int(arrays + max(accumulate(event.self_cpu_memory_usage for event in events), default=0))
