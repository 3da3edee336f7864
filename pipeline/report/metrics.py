"""A run's `metrics.json` and a cross-validation's `cv.json`, which begin with the same summary."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from pipeline.ensemble.blend import FittedBlend
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, RERANKERS
from pipeline.ensemble.scorers import all_scorers
from pipeline.graph.metrics import BY_CHANCE, TILE_TOP, competition_score
from pipeline.models.registry import calibration_of
from pipeline.models.rules import BASELINES, UNTRAINED
from pipeline.support.progress import log, print_table
from pipeline.training.member import TrainedNetwork

METRIC = "The score is Kendall tau for layout, and 1 minus the top-5 slowdown for tile."

Measures = Mapping[str, Any]  # of one graph; see stages/evaluate.py


def summary(results: Sequence[Result], models: Sequence[str]) -> dict[str, Any]:
    """The blend's `score` and `collections`, the same for every scorer, and the models' details."""
    graphs = [graph for result in results for graph in result.measures.values()]
    means = {name: _means(graphs, name) for name in [*all_scorers(models), BY_CHANCE]}
    by_kind = defaultdict(list)
    for result in results:
        by_kind[result.trial.kind].append(result)
    blends = {kind: [FittedBlend.read(r.blend) for r in alike] for kind, alike in by_kind.items()}
    return means[BLEND] | {
        "scorers": {name: each for name, each in means.items() if name not in BASELINES},
        "baselines": {name: means[name] for name in BASELINES},
        "models": {
            name: {
                kind: about
                for kind, alike in by_kind.items()
                if (about := _about_model(name, alike, blends[kind]))
            }
            for name in models
        },
        "similarity": {kind: _mean_table(b.similarity for b in blends[kind]) for kind in blends},
    }


def run_metrics(results: Sequence[Result], *, chosen_on_valid: bool) -> dict[str, Any]:
    """What `metrics.json` has besides the summary and the caveats."""
    graphs = {name: _flat(graph) for r in results for name, graph in r.measures.items()}
    blends = {r.trial.kind: FittedBlend.read(r.blend) for r in results if r.trial.held_out}
    chosen = "chosen out of fold" + ", on graphs that chose the checkpoints too" * chosen_on_valid
    return {
        "rerankers": {
            kind: {
                "weight": sum(_mean_weight([fitted], name) for name in RERANKERS),
                "weights": fitted.blend.weights,
                "weights_if_familiar": fitted.blend.weights_if_familiar,
                "chosen": chosen,
                "out_of_fold": fitted.out_of_fold,
            }
            for kind, fitted in blends.items()
        },
        "strength_on_new_nodes": next((v for r in results for v in _calibrated(r)), None),
        "graphs": graphs,
    }


def cv_metrics(results: Sequence[Result]) -> dict[str, Any]:
    """What `cv.json` has besides the summary and the caveats."""
    by_seed, by_graph = defaultdict[int, dict[str, Measures]](dict), defaultdict(list)
    for result in results:
        by_seed[result.trial.split.seed] |= result.measures
        for name, graph in result.measures.items():
            by_graph[name].append(graph)
    means = {
        seed: _means(list(graphs.values()), BLEND)["score"] for seed, graphs in by_seed.items()
    }
    scores = {
        name: {scorer: fmean(_scores(seeds, scorer)) for scorer in seeds[0]["scorers"]}
        for name, seeds in sorted(by_graph.items())
    }
    is_layout = {name: seeds[0]["familiarity"] is not None for name, seeds in by_graph.items()}
    kernels = [graph for name, seeds in by_graph.items() if not is_layout[name] for graph in seeds]
    return {
        **dict.fromkeys(["score", "mean"], fmean(means.values())),
        "std": stdev(means.values()) if len(means) > 1 else None,
        "seeds": {
            seed: {
                "mean": means[seed],
                "graphs": {name: g["scorers"][BLEND]["score"] for name, g in graphs.items()},
            }
            for seed, graphs in by_seed.items()
        },
        "graphs": {name: each[BLEND] for name, each in scores.items()},
        "layout": {
            name: each | {key: by_graph[name][0][key] for key in ("ceiling", "familiarity")}
            for name, each in scores.items()
            if is_layout[name]
        },
        "tile": _tile_slowdowns(kernels, len(by_seed)),
        "training_cpu_seconds": _cpu_seconds(n for r in results for n in r.networks.values()),
    }


def valid_title(metrics: Mapping[str, Any]) -> str:
    """What a run's scores are of, with any reason to distrust them."""
    title = "Scores on the valid split" + " of SIMULATED data" * metrics["simulated"]
    if metrics["trained_on_valid"]:
        return f"{title}, which was trained on"
    if metrics["seen_by_init"]:
        return f"{title}, some of which init had trained on"
    return str(title + ", on which the checkpoints were chosen" * metrics["chosen_on_valid"])


def show_scores(title: str, metrics: Mapping[str, Any]) -> None:
    """On the terminal: only the blend beside the untrained model. The report has the rest."""
    if not metrics["collections"]:
        log.warning("there are no labelled valid files, so there is no score")
        return
    print(f"{title}. {METRIC}")
    columns = [metrics, metrics["baselines"][UNTRAINED]]
    print_table(["collection", "score", "untrained model"], score_rows(columns))


def score_rows(columns: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """A row per collection and one for the mean, from scorers' `score` and `collections`."""
    names = sorted({name for column in columns for name in column["collections"]})
    rows = [[name, *(cell(c["collections"].get(name)) for c in columns)] for name in names]
    return [*rows, ["mean", *(cell(column["score"]) for column in columns)]]


def cell(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def _scores(graphs: Sequence[Measures], scorer: str, measure: str = "score") -> list[float]:
    return [graph["scorers"][scorer][measure] for graph in graphs]


def _means(graphs: Sequence[Measures], scorer: str) -> dict[str, Any]:
    """A mean over only some of the graphs would not compare with the others, so there is none."""
    lacking = {graph["collection"] for graph in graphs if scorer not in graph["scorers"]}
    whole = [graph for graph in graphs if graph["collection"] not in lacking]
    scores = list(zip((g["collection"] for g in whole), _scores(whole, scorer), strict=True))
    score, collections = competition_score(scores) if scores else (None, {})
    return {"score": None if lacking else score, "collections": collections}


def _flat(graph: Measures) -> dict[str, Any]:
    """The blend's measures come first, and the other scorers' under their names."""
    about = dict(graph)
    scorers = dict(about.pop("scorers"))
    baselines = {name: scorers.pop(name) for name in BASELINES}
    return about | scorers.pop(BLEND) | scorers | {"baselines": baselines}


def _about_model(
    name: str, results: Sequence[Result], blends: Sequence[FittedBlend]
) -> dict[str, Any] | None:
    """Over trials of one kind. None if none of them could use the model."""
    if not (having := [result for result in results if name in result.trial.models]):
        return None
    networks = [r.networks[member] for r in having for member in r.trial.models[name].members]
    held_out = _mean_table(fitted.out_of_fold for fitted in blends).values()
    scores = [each[name] for each in held_out if name in each]
    return {
        "model": having[0].trial.models[name].config.model["name"],
        "networks": len(networks),
        "training_cpu_seconds": _cpu_seconds(networks),
        "out_of_fold": fmean(scores) if scores else None,
        "weight": _mean_weight(blends, name),
        "kept": any(name in fitted.blend.kept_models for fitted in blends),
    }


def _calibrated(result: Result) -> list[float]:
    """The value of the setting that the first model calibrates, whether chosen or given."""
    member = result.trial.members[0]
    settings = member.model | dict(result.networks[member].calibrated)
    calibration = calibration_of(result.trial.kind, member.model)
    return [settings[calibration.setting]] if calibration else []


def _cpu_seconds(networks: Iterable[TrainedNetwork]) -> float:
    distinct = {network.entry: network for network in networks}
    return sum(network.curve()["cpu_seconds"][0] for network in distinct.values())


def _mean_weight(blends: Sequence[FittedBlend], scorer: str) -> float:
    cases = [each for b in blends for each in (b.blend.weights, b.blend.weights_if_familiar)]
    return fmean(weights.get(scorer, 0) for case in cases for weights in case.values())


def _mean_table(
    tables: Iterable[Mapping[str, Mapping[str, float]]],
) -> dict[str, dict[str, float]]:
    cells = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
    for row, values in (item for table in tables for item in table.items()):
        for column, value in values.items():
            cells[row][column].append(value)
    return {row: {k: fmean(each) for k, each in values.items()} for row, values in cells.items()}


def _tile_slowdowns(kernels: Sequence[Measures], seeds: int) -> dict[str, Any]:
    """Any order of a kernel with five configs has a perfect top 5, so those are left out of it."""
    found, scorers = {}, {"slowdown": BLEND, "random_order": BY_CHANCE, "rule": UNTRAINED}
    for k in (1, TILE_TOP):
        if longer := [kernel for kernel in kernels if kernel["configs"] > k]:
            means = {n: fmean(_scores(longer, s, f"slowdown_at_{k}")) for n, s in scorers.items()}
            found[f"top_{k}"] = means | {"kernels": len(longer) // seeds}
    return found
