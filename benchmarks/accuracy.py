"""The default beside the untrained model: on the valid split, and on what it did not train on."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from benchmarks.harness import Bench, table, tpurank
from benchmarks.held_out import ALONE, layout_graphs
from pipeline.support.files import read_json

_SCORERS = ("counting", "padding", "untrained", "network", "blend", "ceiling")
_CANDIDATES = {
    "their own searched candidates": "layout:xla:default:{}",
    "uniform draws with FITTED labels, beside the searched file": "layout:xla:random:{}",
    "uniform draws with FITTED labels, alone": "layout:xla:random:{}" + ALONE,
}


def main(bench: Bench) -> None:
    runs = [_command(bench, "run", f"seed={seed}", "until=evaluate") for seed in range(3)]
    table("The valid split.", ["collection", "scorer", "mean", "0", "1", "2"], _valid(runs))
    held = {
        each.file.path.stem: read_json(each.root / "run/metrics.json")["graphs"]
        for each in layout_graphs(bench)
    }
    for title, name in _CANDIDATES.items():
        graphs = {stem: _by_scorer(scores[name.format(stem)]) for stem, scores in held.items()}
        _by_graph(f"Graphs left out of training, with {title}.", graphs)
    seen = _command(bench, "cv", "cv.protocol=seen", "cv.seeds=1", "rerank=none")["layout"]
    searched = {name: each for name, each in seen.items() if name.startswith("layout:xla:default")}
    _by_graph("New configs of training graphs, by one network.", searched)
    tile = _command(bench, "cv", "collections=[tile:xla]")
    table(
        f"Slowdown in % on tile:xla ({tile['folds']['tile']}).",
        ["", "the default", "the rule", "a random order", "kernels"],
        (
            [k, *(100 * top[key] for key in ("slowdown", "rule", "random_order")), top["kernels"]]
            for k, top in tile["tile"].items()
        ),
    )


def _command(bench: Bench, command: str, *overrides: str) -> Any:
    out, cache = bench.scratch / f"accuracy-{command}", bench.scratch / "cache"
    places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={cache}"
    tpurank(command, *places, *bench.overrides, *overrides)
    return read_json(out / ("cv.json" if command == "cv" else "metrics.json"))


def _by_scorer(graph: Mapping[str, Any]) -> dict[str, float]:
    measures = {**graph["baselines"], "network": graph["network"], "blend": graph}
    return {name: each["score"] for name, each in measures.items()} | {"ceiling": graph["ceiling"]}


def _by_graph(title: str, graphs: Mapping[str, Mapping[str, float]]) -> None:
    rows = {name: [graph[name] for graph in graphs.values()] for name in _SCORERS}
    table(
        title,
        ["Kendall tau", "mean", *(name.rpartition(":")[2] for name in graphs)],
        ([name, fmean(taus), *taus] for name, taus in rows.items() if None not in taus),
    )


def _valid(runs: Sequence[Any]) -> Iterator[list[object]]:
    """A column per seed."""
    columns = [run["baselines"] | run["scorers"] for run in runs]
    for name in runs[0]["collections"]:
        for scorer in ("counting", "padding", "untrained", "network", "reranker", "blend"):
            scores = [each[scorer]["collections"].get(name) for each in columns]
            if None not in scores:
                yield [name, scorer, fmean(scores), *scores]
