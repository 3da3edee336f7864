"""The default beside the untrained model: on the valid split, and on what it did not train on."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from benchmarks.harness import Bench, print_table, run_tpurank
from benchmarks.held_out import ALONE, hold_out_layout_graphs
from pipeline.support.files import read_json

_SCORERS = ("counting", "padding", "untrained", "network", "blend", "ceiling")
_CANDIDATES = {
    "their own searched candidates": "layout:xla:default:{}",
    "uniform draws with FITTED labels, beside the searched file": "layout:xla:random:{}",
    "uniform draws with FITTED labels, alone": "layout:xla:random:{}" + ALONE,
}


def main(bench: Bench) -> None:
    _measure_valid_split(bench)
    _measure_new_architectures(bench)
    _measure_new_configs(bench)
    _measure_tile(bench)


def _measure_valid_split(bench: Bench) -> None:
    runs = [_run_command(bench, "run", f"seed={seed}", "until=evaluate") for seed in range(3)]
    by_seed = [run["baselines"] | run["scorers"] for run in runs]
    rows = []
    for collection in runs[0]["collections"]:
        for scorer in ("counting", "padding", "untrained", "network", "reranker", "blend"):
            scores = [scorers[scorer]["collections"].get(collection) for scorers in by_seed]
            if None not in scores:
                rows.append([collection, scorer, fmean(scores), *scores])
    print_table("The valid split.", ["collection", "scorer", "mean", "0", "1", "2"], rows)


def _measure_new_architectures(bench: Bench) -> None:
    by_stem = {}
    for held_out in hold_out_layout_graphs(bench):
        by_stem[held_out.file.path.stem] = read_json(held_out.root / "run/metrics.json")["graphs"]
    for title, name in _CANDIDATES.items():
        graphs = {stem: _list_taus(scores[name.format(stem)]) for stem, scores in by_stem.items()}
        _print_by_graph(f"Graphs left out of training, with {title}.", graphs)


def _measure_new_configs(bench: Bench) -> None:
    graphs = _run_command(bench, "cv", "cv.protocol=seen", "cv.seeds=1", "rerank=none")["layout"]
    searched = {name: graphs[name] for name in graphs if name.startswith("layout:xla:default")}
    _print_by_graph("New configs of training graphs, by one network.", searched)


def _measure_tile(bench: Bench) -> None:
    result = _run_command(bench, "cv", "collections=[tile:xla]")
    rows = []
    for picks, measures in result["tile"].items():
        percentages = [100 * measures[key] for key in ("slowdown", "rule", "random_order")]
        rows.append([picks, *percentages, measures["kernels"]])
    header = ["", "the default", "the rule", "a random order", "kernels"]
    print_table(f"Slowdown in % on tile:xla ({result['folds']['tile']}).", header, rows)


def _run_command(bench: Bench, command: str, *overrides: str) -> Any:
    out = bench.scratch / f"accuracy-{command}"
    places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={bench.scratch}/cache"
    run_tpurank(command, *places, *bench.overrides, *overrides)
    return read_json(out / ("cv.json" if command == "cv" else "metrics.json"))


def _list_taus(graph: Mapping[str, Any]) -> dict[str, float]:
    measures = {**graph["baselines"], "network": graph["network"], "blend": graph}
    return {name: measures[name]["score"] for name in measures} | {"ceiling": graph["ceiling"]}


def _print_by_graph(title: str, graphs: Mapping[str, Mapping[str, float]]) -> None:
    rows = {name: [graph[name] for graph in graphs.values()] for name in _SCORERS}
    print_table(
        title,
        ["Kendall tau", "mean", *(name.rpartition(":")[2] for name in graphs)],
        ([name, fmean(taus), *taus] for name, taus in rows.items() if None not in taus),
    )
