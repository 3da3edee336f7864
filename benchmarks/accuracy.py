"""Each cross-validation protocol beside the untrained rules, and model=tgraph in as much time."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from pipeline.support.files import read_json

_CPU = "training_cpu_seconds"
_LAYOUT = "collections=[layout:xla:default]"
_PEER = ("model=tgraph", "model.width=64", "model.shuffles=1", "train.seeds=1")
_PROBE_STEPS = (3, 12)  # their difference leaves out the start-up
_GENEROSITY = 1.15  # so that an error in that estimate does not short-change the peer
_SCORERS = ("counting", "padding", "network", "blend", "ceiling")


def main(bench: Bench) -> None:
    ours = _command(bench, "cv", _LAYOUT)
    _by_graph("Unseen graphs, their own candidates.", ours)
    uniform = _command(bench, "cv", _LAYOUT, "cv.protocol=uniform")
    _by_graph("Unseen graphs, uniform draws with FITTED labels.", uniform)
    seen = _command(bench, "cv", _LAYOUT, "cv.protocol=seen", "rerank=none")
    _by_graph("Unseen configs of seen graphs, one network.", seen)
    runs = [_command(bench, "run", f"seed={seed}", "until=evaluate") for seed in range(3)]
    table("The valid split, over three seeds.", ["collection", *_SCORERS[:-1]], _valid(runs))
    tile = _command(bench, "cv", "collections=[tile:xla]")
    table(
        f"Slowdown in % on tile:xla ({tile['folds']['tile']}).",
        ["", "the default", "the rule", "a random order", "kernels"],
        (
            [k, *(100 * top[key] for key in ("slowdown", "rule", "random_order")), top["kernels"]]
            for k, top in tile["tile"].items()
        ),
    )
    steps = _steps_in(bench, ours[_CPU] / len(ours["seeds"]))
    theirs = _command(bench, "cv", _LAYOUT, *_PEER, f"train.steps={steps}")
    _by_graph(f"model=tgraph at a quarter of its width, for {steps} steps.", theirs)


def _command(bench: Bench, command: str, *overrides: str) -> Any:
    out, cache = bench.scratch / f"accuracy-{command}", bench.scratch / "accuracy-cache"
    tpurank(command, f"data.root={bench.dataset.root}", f"out={out}", f"cache={cache}", *overrides)
    return read_json(out / ("cv.json" if command == "cv" else "metrics.json"))


def _by_graph(title: str, result: Any) -> None:
    graphs = result["layout"]
    rows = {name: [graph[name] for graph in graphs.values()] for name in _SCORERS}
    table(
        f"{title} Sd over seeds: {result['std']:.3f}; training took {result[_CPU]:.0f} CPU s.",
        ["Kendall tau", "mean", *(name.rpartition(":")[2] for name in graphs)],
        ([name, fmean(taus), *taus] for name, taus in rows.items() if None not in taus),
    )


def _valid(runs: Sequence[Any]) -> Iterator[list[object]]:
    columns = [run["baselines"] | run["scorers"] for run in runs]
    for name in runs[0]["collections"]:
        yield [
            name,
            *(fmean(c[each]["collections"][name] for c in columns) for each in _SCORERS[:-1]),
        ]


def _steps_in(bench: Bench, seconds: float) -> int:
    """What the peer can afford in one seed's cross-validation."""
    short, long = (
        _command(bench, "cv", _LAYOUT, *_PEER, f"train.steps={n}", "cv.seeds=1", "cv.configs=2")[
            _CPU
        ]
        for n in _PROBE_STEPS
    )
    return math.ceil(_GENEROSITY * seconds * (_PROBE_STEPS[1] - _PROBE_STEPS[0]) / (long - short))
