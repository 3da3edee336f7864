"""A run's `metrics.json` and a cross-validation's `cv.json`, which begin with the same summary."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from pipeline.data.tree import GraphFile
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, RERANKER
from pipeline.ensemble.scorers import all_scorers
from pipeline.graph.metrics import BY_CHANCE, TILE_TOP, competition_score
from pipeline.models.gnn.shrinkage import STRENGTH, has_shrinkage
from pipeline.models.rules import BASELINES, UNTRAINED
from pipeline.support.progress import log, print_table
from pipeline.training.member import TrainedNetwork

METRIC = "The score is Kendall tau for layout, and 1 minus the top-5 slowdown for tile."


@dataclass(frozen=True)
class GraphMeasures:
    """How well each scorer of one trial has ranked one graph."""

    file: GraphFile
    seed: int
    configs: int
    ceiling: float | None  # the additive fit's tau
    familiarity: float | None  # of a layout graph
    scorers: Mapping[str, Mapping[str, float]]  # by scorer: score, tau and slowdown_at_K


def summarise(
    results: Sequence[Result], measures: Sequence[GraphMeasures], models: Sequence[str]
) -> dict[str, Any]:
    """Return the blend's `score` and `collections`, each scorer's, and the models' details."""
    scores = {name: _score_of(name, measures) for name in [*all_scorers(models), BY_CHANCE]}
    by_kind = defaultdict(list)
    for result in results:
        by_kind[result.trial.kind].append(result)
    details: dict[str, dict[str, Any]] = {name: {} for name in models}
    similarity = {}
    for kind, of_kind in by_kind.items():
        similarity[kind] = _average_tables(result.blend.similarity for result in of_kind)
        for name in models:
            if any(name in result.trial.models for result in of_kind):
                details[name][kind] = _describe_model(name, of_kind)
    return {
        **scores[BLEND],
        "scorers": {name: score for name, score in scores.items() if name not in BASELINES},
        "baselines": {name: scores[name] for name in BASELINES},
        "models": details,
        "similarity": similarity,
    }


def run_metrics(
    results: Sequence[Result], measures: Sequence[GraphMeasures], *, chosen_on_valid: bool
) -> dict[str, Any]:
    """Return what `metrics.json` has besides the summary and the caveats."""
    chosen = "chosen out of fold"
    if chosen_on_valid:
        chosen += ", on graphs that chose the checkpoints too"
    blends = {
        result.trial.kind: {
            "weight": _mean_weight(RERANKER, [result]),
            "weights": result.blend.blend.weights,
            "weights_if_familiar": result.blend.blend.weights_if_familiar,
            "picks_repeated": result.blend.blend.picks_repeated,
            "chosen": chosen,
            "out_of_fold": result.blend.out_of_fold,
        }
        for result in results
        if result.trial.folds
    }
    return {
        "rerankers": blends,
        "strength_on_new_nodes": _first_models_strength(results),
        "graphs": {graph.file.id: _describe_graph(graph) for graph in measures},
    }


def cv_metrics(results: Sequence[Result], measures: Sequence[GraphMeasures]) -> dict[str, Any]:
    """Return what `cv.json` has besides the summary and the caveats."""
    by_seed = defaultdict(list)
    by_graph = defaultdict(list)
    for graph in measures:
        by_seed[graph.seed].append(graph)
        by_graph[graph.file.id].append(graph)

    seeds = {
        seed: {
            "mean": _score_of(BLEND, graphs)["score"],
            "graphs": {graph.file.id: graph.scorers[BLEND]["score"] for graph in graphs},
        }
        for seed, graphs in by_seed.items()
    }
    seed_means = [seed["mean"] for seed in seeds.values()]

    blend_scores = {}
    layouts = {}
    for name, repeats in sorted(by_graph.items()):
        first = repeats[0]
        scores = {scorer: _mean_measure(repeats, scorer, "score") for scorer in first.scorers}
        blend_scores[name] = scores[BLEND]
        if first.file.kind == "layout":
            layouts[name] = scores | {"ceiling": first.ceiling, "familiarity": first.familiarity}

    kernels = [graph for graph in measures if graph.file.kind == "tile"]
    networks = [network for result in results for network in result.networks.values()]
    return {
        "score": fmean(seed_means),
        "mean": fmean(seed_means),
        "std": stdev(seed_means) if len(seed_means) > 1 else None,
        "seeds": seeds,
        "graphs": blend_scores,
        "layout": layouts,
        "tile": _tile_slowdowns(kernels, len(seeds)),
        "training_cpu_seconds": _cpu_seconds(networks),
    }


def valid_title(metrics: Mapping[str, Any]) -> str:
    """Say what a run's scores are of, with any reason to distrust them."""
    title = "Scores on the valid split"
    if metrics["simulated"]:
        title += " of SIMULATED data"
    if metrics["trained_on_valid"]:
        return f"{title}, which was trained on"
    if metrics["twins"]:
        return f"{title}, some of which the train split holds too"
    if metrics["seen_by_init"]:
        return f"{title}, some of which init had trained on"
    if metrics["chosen_on_valid"]:
        return f"{title}, on which the checkpoints were chosen"
    return title


def show_scores(title: str, metrics: Mapping[str, Any]) -> None:
    """Print the blend's scores beside the untrained model's. The report has the other scorers."""
    if not metrics["collections"]:
        log.warning("there are no labelled valid files, so there is no score")
        return
    print(f"{title}. {METRIC}")
    columns = [metrics, metrics["baselines"][UNTRAINED]]
    print_table(["collection", "score", "untrained model"], score_rows(columns))


def score_rows(columns: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Return a row per collection and one for the mean, from scorers' `score` and `collections`."""
    names = sorted({name for column in columns for name in column["collections"]})
    rows = [[name, *(format_cell(c["collections"].get(name)) for c in columns)] for name in names]
    return [*rows, ["mean", *(format_cell(column["score"]) for column in columns)]]


def format_cell(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def _score_of(scorer: str, graphs: Sequence[GraphMeasures]) -> dict[str, Any]:
    """A mean over only some of the graphs would not compare with the others, so there is none."""
    incomplete = {graph.file.collection for graph in graphs if scorer not in graph.scorers}
    scores = [
        (graph.file.collection, graph.scorers[scorer]["score"])
        for graph in graphs
        if graph.file.collection not in incomplete
    ]
    if not scores:
        return {"score": None, "collections": {}}
    score, collections = competition_score(scores)
    return {"score": None if incomplete else score, "collections": collections}


def _mean_measure(graphs: Sequence[GraphMeasures], scorer: str, measure: str) -> float:
    return fmean(graph.scorers[scorer][measure] for graph in graphs)


def _describe_graph(graph: GraphMeasures) -> dict[str, Any]:
    """The blend's measures stand at the top, and the other scorers' under their names."""
    others = {n: m for n, m in graph.scorers.items() if n != BLEND and n not in BASELINES}
    return {
        "collection": graph.file.collection,
        "configs": graph.configs,
        "ceiling": graph.ceiling,
        "familiarity": graph.familiarity,
        **graph.scorers[BLEND],
        **others,
        "baselines": {name: graph.scorers[name] for name in BASELINES},
    }


def _describe_model(name: str, results: Sequence[Result]) -> dict[str, Any]:
    """Sum up one model over trials of one kind, of which at least one has trained it."""
    config = next(r.trial.models[name] for r in results if name in r.trial.models)
    networks = [r.networks[member] for r in results for member in r.trial.members_of(name)]
    by_collection = _average_tables(result.blend.out_of_fold for result in results)
    out_of_fold = [scores[name] for scores in by_collection.values() if name in scores]
    return {
        "model": config.model["name"],
        "networks": len(networks),
        "training_cpu_seconds": _cpu_seconds(networks),
        "out_of_fold": fmean(out_of_fold) if out_of_fold else None,
        "weight": _mean_weight(name, results),
        "kept": any(name in result.kept_models for result in results),
    }


def _first_models_strength(results: Sequence[Result]) -> float | None:
    """Return its strength on new nodes, whether that was fitted or given."""
    for result in results:
        member = result.trial.members[0]
        if has_shrinkage(member.kind, member.model):
            return result.networks[member].calibrated.get(STRENGTH, member.model[STRENGTH])
    return None


def _cpu_seconds(networks: Iterable[TrainedNetwork]) -> float:
    distinct = {network.entry: network for network in networks}
    return sum(network.cpu_seconds for network in distinct.values())


def _mean_weight(scorer: str, results: Sequence[Result]) -> float:
    """Average the scorer's weight over the cases. A kernel is never familiar, so it has one."""
    cases: list[Mapping[str, float]] = []
    for result in results:
        blend = result.blend.blend
        cases += blend.all_weights if result.trial.kind == "layout" else blend.weights.values()
    return fmean(weights.get(scorer, 0) for weights in cases)


def _average_tables(
    tables: Iterable[Mapping[str, Mapping[str, float]]],
) -> dict[str, dict[str, float]]:
    """Average each cell over the tables that have it."""
    cells = defaultdict[tuple[str, str], list[float]](list)
    for table in tables:
        for row, values in table.items():
            for column, value in values.items():
                cells[row, column].append(value)
    means: dict[str, dict[str, float]] = {}
    for (row, column), cell_values in cells.items():
        means.setdefault(row, {})[column] = fmean(cell_values)
    return means


def _tile_slowdowns(kernels: Sequence[GraphMeasures], seeds: int) -> dict[str, Any]:
    """Any order of a kernel with k configs has a perfect top k, so such kernels are left out."""
    slowdowns = {}
    for k in (1, TILE_TOP):
        longer = [kernel for kernel in kernels if kernel.configs > k]
        if longer:
            slowdowns[f"top_{k}"] = {
                "slowdown": _mean_measure(longer, BLEND, f"slowdown_at_{k}"),
                "random_order": _mean_measure(longer, BY_CHANCE, f"slowdown_at_{k}"),
                "rule": _mean_measure(longer, UNTRAINED, f"slowdown_at_{k}"),
                "kernels": len(longer) // seeds,
            }
    return slowdowns
