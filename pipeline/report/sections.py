"""The `report.html` of a run and of a cross-validation, section by section."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from pipeline.ensemble.result import Result, ScoredShard
from pipeline.ensemble.score_table import BLEND, FIRST
from pipeline.models.rules import UNTRAINED
from pipeline.report import plots, reproduction
from pipeline.report.diagnosis import diagnosis
from pipeline.report.importances import importances
from pipeline.report.metrics import METRIC, cell, score_rows, valid_title
from pipeline.report.page import Section, write_page
from pipeline.report.quoted import SIXTH, WINNER

_LISTED = 10
_PERFECT = 0.9995
_MATTERS = {"layout": 0.01, "tile": 0.002}  # a difference in score
_FEWEST_SCORES = 4  # of one network, to see a trend in


def write_run_report(
    results: Sequence[Result],
    metrics: Mapping[str, Any],
    compared: Mapping[str, Any] | None,
    published_in_full: Sequence[str],
    folder: Path,
) -> None:
    sections = [
        *([reproduction.section(compared)] if compared else []),
        _scores(metrics, set(published_in_full)),
        *_models(metrics),
        *_weights(metrics),
        _curves(results),
        *_worst(metrics["graphs"]),
        *_paper_protocol(metrics["paper_protocol"]),
        *diagnosis([shard for result in results for shard in result.shards]),
        *_importances(results),
    ]
    write_page(folder / "report.html", "tpurank run", sections, simulated=metrics["simulated"])


def write_cv_report(
    path: Path, title: str, metrics: Mapping[str, Any], shards: Sequence[ScoredShard]
) -> None:
    """`shards` are the held-out graphs of one seed."""
    sections = [_scores_by_collection(title, metrics, {}), *_models(metrics)]
    if graphs := metrics["layout"]:
        names = list(dict.fromkeys(name for graph in graphs.values() for name in graph))
        rows = [[name, *(cell(g.get(each), ".3f") for each in names)] for name, g in graphs.items()]
        text = "The ceiling is the tau of an additive fit to half of the graph's own measurements."
        sections.append(Section("Each layout graph", text, ["graph", *names], rows))
    if tops := metrics["tile"]:
        rows = [
            [name.replace("_", " "), str(top["kernels"])]
            + [f"{top[key]:.2%}" for key in ("slowdown", "rule", "random_order")]
            for name, top in tops.items()
        ]
        header = ["best of the", "kernels", "blend", "rule", "random order"]
        sections.append(Section("Slowdown over a kernel's fastest config", "", header, rows))
    write_page(path, "tpurank cv", [*sections, *diagnosis(shards)], simulated=metrics["simulated"])


def _scores(metrics: Mapping[str, Any], full: set[str]) -> Section:
    ceilings = defaultdict(list)
    for graph in metrics["graphs"].values():
        if graph["ceiling"] is not None:
            ceilings[graph["collection"]].append(graph["ceiling"])
    more = {"additive fit": {name: fmean(each) for name, each in ceilings.items()}}
    note = "The additive fit is a regression on half of a layout graph's own measurements. "
    if full := full & set(metrics["collections"]):
        for name, quoted in [("1st place (quoted)", WINNER), ("6th place (quoted)", SIXTH)]:
            more[name] = {each: quoted.scores[each] for each in full & quoted.scores.keys()}
    else:
        note += "This is not the full dataset, so published scores do not compare."
    columns = {name: {"score": None, "collections": each} for name, each in more.items()}
    untaught = [
        (f"{name} had no training graph.", "The other collections' networks rank its test graphs.")
        for name in metrics["submitted_without_training"]
    ]
    section = _scores_by_collection(valid_title(metrics), metrics, columns, note)
    return replace(section, points=untaught)


def _paper_protocol(measures: Mapping[str, Mapping[str, float]] | None) -> list[Section]:
    if not measures:
        return []
    names = [name for name in next(iter(measures.values())) if name != "score"]
    rows = [[name, *(cell(row[each]) for each in names)] for name, row in measures.items()]
    text = "These are measured as in the dataset's paper, on the configs that it lists."
    return [Section("The paper's protocol", text, ["collection", *names], rows)]


def _weights(metrics: Mapping[str, Any]) -> list[Section]:
    cases = {
        (name, architecture if kind == "layout" else "any"): weights
        for kind, about in metrics["rerankers"].items()
        for key, architecture in [("weights", "new"), ("weights_if_familiar", "familiar")]
        for name, weights in about[key].items()
    }
    names = list(dict.fromkeys(name for weights in cases.values() for name in weights))
    rows = [[*case, *(cell(cases[case].get(n), ".2f") for n in names)] for case in sorted(cases)]
    text = (
        "The blend is a weighted mean of ranks. An architecture is familiar if the training graphs "
        "include it, at any size. A row with no graphs to fit on follows the nearest that has some."
    )
    header = ["collection", "architecture", *names]
    return [Section("The blend's weights", text, header, rows)] if rows else []


def _curves(results: Sequence[Result]) -> Section:
    panels, advice = {}, []
    for result in results:
        kind = result.trial.kind
        for name, model in result.trial.models.items():
            curves = {member.name: result.networks[member].curve() for member in model.members}
            panels[f"{name}, {kind}"] = curves
            gain = late_gain([curves[member.name] for member in model.joint])
            if gain > _MATTERS[kind]:
                observed = f'The {kind} networks of "{name}" were still improving at the end.'
                remedy = f"Double that model's `train.{kind}.epochs` and `train.{kind}.min_steps`."
                remedy = f"The second half of training gained {gain:.3f}. {remedy}"
                advice.append((observed, remedy))
    text = "Each line is one network, scored on the fold that it left out or on the valid split."
    figure = plots.learning_curves(panels)
    return Section("Validation and training curves", text, png=figure, points=advice)


def late_gain(curves: Sequence[pl.DataFrame]) -> float:
    """What the second half of training gained in the networks' mean validation score.

    It is 0 if the score peaked earlier, or if the gain is within twice its standard error.
    """
    scored = [curve["valid_score"].drop_nulls().to_numpy() for curve in curves]
    if (count := max(map(len, scored))) < _FEWEST_SCORES:
        return 0
    scores = np.array([each for each in scored if len(each) == count])  # (networks, times)
    gains = scores[:, -1] - scores[:, count // 2 - 1]
    error = gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else 0
    is_rising = scores.mean(axis=0).argmax() >= count - 2 and gains.mean() > 2 * error
    return float(gains.mean()) if is_rising else 0


def _worst(graphs: Mapping[str, Any]) -> list[Section]:
    rows = []
    for kind in ("layout", "tile"):
        names = [name for name in graphs if name.startswith(kind)]
        names = [name for name in names if graphs[name]["score"] < _PERFECT]
        for name in sorted(names, key=lambda name: graphs[name]["score"])[: _LISTED // 2]:
            graph = graphs[name]
            scores = [graph["score"], graph["baselines"][UNTRAINED]["score"], graph["ceiling"]]
            scores = [cell(graph["familiarity"], ".0%"), *(cell(each, ".3f") for each in scores)]
            slowdowns = [f"{graph[f'slowdown_at_{k}']:.2%}" for k in (1, 5)]
            rows.append([name, f"{graph['configs']:,}", *scores, *slowdowns])
    header = ["graph", "configs", "familiar nodes", "score", "untrained", "additive fit"]
    header += ["top 1 slower", "top 5 slower"]
    text = "These have the lowest validation scores of each kind, without the perfect ones."
    return [Section("The worst graphs", text, header, rows)] if rows else []


def _importances(results: Sequence[Result]) -> list[Section]:
    used = importances(results).filter(pl.col("gain") > 0)
    largest = used.group_by("scorer", "trees", maintain_order=True).head(_LISTED // 2)
    rows = [[*names, f"{share:.1%}"] for *names, _, share in largest.iter_rows()]
    text = "These columns have the largest shares of the gain. importances.parquet has them all."
    header = ["scorer", "trees", "column", "gain"]
    return [Section("What LightGBM reads", text, header, rows)] if rows else []


def _scores_by_collection(
    title: str, metrics: Mapping[str, Any], more: Mapping[str, Mapping[str, Any]], note: str = ""
) -> Section:
    """`more` has further columns, each with a `score` and `collections` as a scorer has."""
    if not metrics["collections"]:
        return Section(title, "There are no labelled valid files.")
    columns = {**metrics["baselines"], **metrics["scorers"], **more}
    columns = {name: column for name, column in columns.items() if column["collections"]}
    untrained = metrics["baselines"][UNTRAINED]["score"]
    text = (
        f'{METRIC} Higher is better. The column "{FIRST}" is the first model, and "{BLEND}" is '
        f"what is submitted. These columns need no training: {', '.join(metrics['baselines'])}. "
        f"Tile has only one such rule, so its row repeats that rule's score. {note}"
    )
    lead = f"The score is {metrics['score']:.3f}. The untrained model gets {untrained:.3f}."
    rows = score_rows(list(columns.values()))
    return Section(title, text, ["collection", *columns], rows, lead=lead)


def _models(metrics: Mapping[str, Any]) -> list[Section]:
    rows = [
        [
            *(name, kind, about["model"]),
            cell(_mean_of_kind(metrics["scorers"][name]["collections"], kind), ".3f"),
            cell(about["out_of_fold"], ".3f"),
            *(str(about["networks"]), f"{about['training_cpu_seconds']:,.0f}"),
            *(f"{about['weight']:.2f}", "yes" if about["kept"] else "no"),
        ]
        for name, kinds in metrics["models"].items()
        for kind, about in kinds.items()
    ]
    header = ["name", "kind", "model", "score", "score out of fold", "networks"]
    header += ["CPU seconds of training", "mean weight", "kept"]
    text = (
        "A score out of fold is on training graphs, by networks that left them out. It decides the "
        "weights. A further model that gets no weight is not kept: it scores no test graph, and "
        "the bundle does not hold it."
    )
    sections = [Section("The models", text, header, rows)]
    text = (
        "Each figure is the mean Kendall tau between two scorers' rankings, out of fold. "
        "A blend gains the most from scorers that are good and yet differ."
    )
    for kind, table in metrics["similarity"].items():
        rows = [[one, *(cell(table[one].get(other), ".2f") for other in table)] for one in table]
        if len(rows) > 1:
            sections.append(Section(f"How alike the {kind} rankings are", text, ["", *table], rows))
    return sections


def _mean_of_kind(collections: Mapping[str, float], kind: str) -> float | None:
    scores = [score for name, score in collections.items() if name.startswith(kind)]
    return sum(scores) / len(scores) if scores else None
