"""A run's `report.html`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from pipeline.ensemble.result import Result, labelled_tables
from pipeline.ensemble.score_table import BLEND
from pipeline.graph.metrics import ranking_of
from pipeline.models.rules import UNTRAINED
from pipeline.report import plots, reproduction
from pipeline.report.diagnosis import diagnosis
from pipeline.report.metrics import cell, valid_title
from pipeline.report.page import Section, write_page
from pipeline.report.quoted import SIXTH, WINNER
from pipeline.report.sections import model_sections, scores_section
from pipeline.rerank.fitting import FittedReranker
from pipeline.support.arrays import Floats

_LISTED, _PLOTTED = 10, {"layout": 16, "tile": 8}
_PERFECT = 0.9995
_MATTERS = {"layout": 0.01, "tile": 0.002}  # a difference in score
_FEWEST_SCORES = 4  # of one network, to see a trend in


def write_run_report(
    path: Path,
    results: Sequence[Result],
    metrics: Mapping[str, Any],
    compared: Mapping[str, Any] | None,
    published_in_full: Sequence[str],
) -> None:
    sections = [
        *([reproduction.section(compared)] if compared else []),
        _scores(metrics, set(published_in_full)),
        *model_sections(metrics),
        *_weights(metrics),
        _curves(results),
        *_runtimes(results, metrics["graphs"]),
        *_worst(results, metrics["graphs"]),
        *_paper_protocol(metrics["paper_protocol"]),
        *diagnosis([shard for result in results for shard in result.shards]),
    ]
    fitted = [FittedReranker.read(r.reranker.folder) for r in results if r.reranker]
    if gains := {name: gain for each in fitted for name, gain in each.importance.items()}:
        text = "The columns that LightGBM gained the most from; rerank/features.py computes them."
        sections.append(Section("What the reranker reads", text, png=plots.importance(gains)))
    write_page(path, "tpurank run", sections, simulated=metrics["simulated"])


def _scores(metrics: Mapping[str, Any], full: set[str]) -> Section:
    ceilings = defaultdict(list)
    for graph in metrics["graphs"].values():
        if graph["ceiling"] is not None:
            ceilings[graph["collection"]].append(graph["ceiling"])
    more = {"additive fit": {name: fmean(each) for name, each in ceilings.items()}}
    note = "The additive fit is a regression on half of a layout graph's own measurements. "
    if full := full & set(metrics["collections"]):
        for name, quoted in [("1st place (quoted)", WINNER), ("6th place (quoted)", SIXTH)]:
            more[name] = {each: quoted[each].score for each in full & quoted.keys()}
    else:
        note += "This is not the full dataset, so published scores do not compare."
    columns = {name: {"score": None, "collections": each} for name, each in more.items()}
    return scores_section(valid_title(metrics), metrics, columns, note)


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
                advice.append(
                    (observed, f"The second half of training gained {gain:.3f}. {remedy}")
                )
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


def _from_the_worst(result: Result, graphs: Mapping[str, Any]) -> list[str]:
    names = [g.file.id for g in result.trial.split.targets if g.learnable and g.file.id in graphs]
    return sorted(names, key=lambda name: (graphs[name]["score"], -graphs[name]["configs"]))


def _runtimes(results: Sequence[Result], graphs: Mapping[str, Any]) -> list[Section]:
    panels = dict[str, Floats]()
    for result in results:
        names, kind = _from_the_worst(result, graphs), result.trial.kind
        most, found = _PLOTTED[kind], {}
        names = names[:most] if kind == "tile" else names[:: len(names) // most + 1]
        for plotted, table in labelled_tables(result.targets):
            if (file := plotted.file).id in names:
                title = plots.panel_title(file, graphs[file.id]["score"])
                runtime = table.runtime[ranking_of(table.by_row(BLEND), result.trial.split.seed)]
                found[file.id] = title, runtime[~np.isnan(runtime)]
        panels |= dict(map(found.__getitem__, names))
    text = (
        "These are valid graphs with their scores: layout graphs from the worst to the best, and "
        "then the worst kernels. A perfect ranking follows the grey line."
    )
    title = "Measured runtime against predicted rank"
    return [Section(title, text, png=plots.runtime_against_rank(panels))] if panels else []


def _worst(results: Sequence[Result], graphs: Mapping[str, Any]) -> list[Section]:
    rows = []
    for result in results:
        names = _from_the_worst(result, graphs)[: _LISTED // len(results)]
        for name in (name for name in names if graphs[name]["score"] < _PERFECT):
            graph = graphs[name]
            scores = [graph["score"], graph["baselines"][UNTRAINED]["score"], graph["ceiling"]]
            scores = [cell(graph["familiarity"], ".0%"), *(cell(each, ".3f") for each in scores)]
            slowdowns = [f"{graph[f'slowdown_at_{k}']:.2%}" for k in (1, 5)]
            rows.append([name, f"{graph['configs']:,}", *scores, *slowdowns])
    header = ["graph", "configs", "familiar nodes", "score", "untrained", "additive fit"]
    header += ["top 1 slower", "top 5 slower"]
    text = "These have the lowest validation scores of each kind, without the perfect ones."
    return [Section("The worst graphs", text, header, rows)] if rows else []
