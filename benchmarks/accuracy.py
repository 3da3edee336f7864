"""The default beside the untrained model: on the valid split, and on what it did not train on."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.harness import Bench, label, print_table, run_tpurank
from benchmarks.held_out import ALONE, hold_out_layout_graphs
from benchmarks.search_verdicts import measure_agreement
from pipeline import load, read_graph
from pipeline.support.files import read_json

_SCORERS = ("counting", "padding", "untrained", "network", "blend", "ceiling")
_SEEDS = range(3)
_CANDIDATES = {
    "their own searched candidates": "layout:xla:default:{}",
    "uniform draws with FITTED labels, beside the searched file": "layout:xla:random:{}",
    "uniform draws with FITTED labels, alone": "layout:xla:random:{}" + ALONE,
}


def main(bench: Bench) -> None:
    _measure_valid_split(bench)
    _measure_against_the_search(bench)
    _measure_new_architectures(bench)
    _measure_new_configs(bench)
    _measure_tile(bench)


def _measure_valid_split(bench: Bench) -> None:
    runs = [_run_command(bench, "run", seed) for seed in _SEEDS]
    by_seed = [run["baselines"] | run["scorers"] for run in runs]
    rows = []
    for collection in runs[0]["collections"]:
        for scorer in ("counting", "padding", "untrained", "network", "reranker", "blend"):
            scores = [scorers[scorer]["collections"].get(collection) for scorers in by_seed]
            if None not in scores:
                rows.append([collection, scorer, fmean(scores), *scores])
    print_table("The valid split.", ["collection", "scorer", "mean", "0", "1", "2"], rows)


def _measure_against_the_search(bench: Bench) -> None:
    """This uses the bundles of the runs on the valid split."""
    bundles = [load("prior"), *(load(_folder_of(bench, "run", seed)) for seed in _SEEDS)]
    rows = []
    for file in bench.dataset.select(["layout:nlp:default"], ["test"]):
        graph = read_graph(file.path)
        shares = [measure_agreement(bundle, graph, "layout:nlp:random") for bundle in bundles]
        rows.append([label(file), *shares])
    title = "The share of the options that the TPU's search rejected, which are predicted slower."
    print_table(title, ["graph", "untrained", *(f"seed {seed}" for seed in _SEEDS)], rows)


def _measure_new_architectures(bench: Bench) -> None:
    by_stem = {}
    for held_out in hold_out_layout_graphs(bench):
        by_stem[held_out.file.path.stem] = read_json(held_out.root / "run/metrics.json")["graphs"]
    for title, name in _CANDIDATES.items():
        graphs = {stem: _list_taus(scores[name.format(stem)]) for stem, scores in by_stem.items()}
        _print_by_graph(f"Graphs left out of training, with {title}.", graphs)


def _measure_new_configs(bench: Bench) -> None:
    overrides = "cv.protocol=seen", f"cv.seeds={len(_SEEDS)}", "rerank=none"
    graphs = _run_command(bench, "cv", 0, *overrides)["layout"]
    searched = {name: graphs[name] for name in graphs if name.startswith("layout:xla:default")}
    _print_by_graph("New configs of training graphs, by one network.", searched)


def _measure_tile(bench: Bench) -> None:
    result = _run_command(bench, "cv", 0, "collections=[tile:xla]", "cv.folds=5")
    rows = []
    for picks, measures in result["tile"].items():
        percentages = [100 * measures[key] for key in ("slowdown", "rule", "random_order")]
        rows.append([picks, *percentages, measures["kernels"]])
    header = ["", "the default", "the rule", "a random order", "kernels"]
    print_table(f"Slowdown in % on tile:xla ({result['folds']['tile']}).", header, rows)


def _run_command(bench: Bench, command: str, seed: int, *overrides: str) -> Any:
    out = _folder_of(bench, command, seed)
    places = f"data.root={bench.dataset.root}", f"out={out}", f"cache={bench.scratch}/cache"
    run_tpurank(command, *places, f"seed={seed}", *bench.overrides, *overrides)
    return read_json(out / ("cv.json" if command == "cv" else "metrics.json"))


def _folder_of(bench: Bench, command: str, seed: int) -> Path:
    return bench.scratch / f"accuracy-{command}-{seed}"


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
