"""The `report.html` of a run and of a cross-validation, section by section."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from pipeline.data.prepared import read_sizes
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL
from pipeline.models.rules import UNTRAINED
from pipeline.report import plots, reproduction
from pipeline.report.convergence import find_still_improving
from pipeline.report.diagnosis import diagnose
from pipeline.report.importances import list_importances
from pipeline.report.metrics import METRIC, format_cell, score_rows, valid_title
from pipeline.report.page import Section, write_page
from pipeline.report.pictures import picture_errors
from pipeline.report.quoted import BEST, WINNER
from pipeline.support.provenance import name_code

_LISTED = 5  # graphs of each kind, and columns of each set of trees
_PERFECT = 0.9995

Metrics = Mapping[str, Any]


def write_run_report(
    path: Path,
    results: Sequence[Result],
    metrics: Metrics,
    verdict: Mapping[str, Any] | None,
    complete_collections: Sequence[str],
    job: Mapping[str, Any],
) -> None:
    """Write the page. Published scores are shown beside those of `complete_collections`."""
    sections = [reproduction.reproduction_section(verdict)] if verdict else []
    sections += [
        _valid_section(metrics, set(complete_collections)),
        *_model_sections(metrics),
        *_weight_sections(metrics),
        *_repeated_config_sections(results),
        _curve_section(results),
        *_worst_graph_sections(metrics["graphs"]),
        *picture_errors(results, metrics["graphs"]),
        *_paper_sections(metrics["paper_protocol"]),
        *diagnose(results, with_held_out=True),
        *_importance_sections(results),
        _command_section(job),
    ]
    write_page(path, "tpurank run", sections, simulated=metrics["simulated"])


def write_cv_report(
    path: Path, title: str, metrics: Metrics, results: Sequence[Result], job: Mapping[str, Any]
) -> None:
    """Write the page. `results` are the trials of one seed."""
    sections = [_score_section(title, metrics, {}), *_model_sections(metrics)]
    if metrics["layout"]:
        graphs = metrics["layout"]
        columns = list(dict.fromkeys(column for graph in graphs.values() for column in graph))
        rows = [
            [name, *(format_cell(g.get(c), ".3f") for c in columns)] for name, g in graphs.items()
        ]
        text = "The ceiling is the tau of an additive fit to half of the graph's own measurements."
        sections.append(Section("Each layout graph", text, ["graph", *columns], rows))
    if metrics["tile"]:
        rows = []
        for name, top in metrics["tile"].items():
            slowdowns = [f"{top[key]:.2%}" for key in ("slowdown", "rule", "random_order")]
            rows.append([name.replace("_", " "), str(top["kernels"]), *slowdowns])
        header = ["best of the", "kernels", "blend", "rule", "random order"]
        sections.append(Section("Slowdown over a kernel's fastest config", "", header, rows))
    sections += diagnose(results, with_held_out=False)
    sections.append(_command_section(job))
    write_page(path, "tpurank cv", sections, simulated=metrics["simulated"])


def _command_section(job: Mapping[str, Any]) -> Section:
    """`job` is what job.json holds."""
    text = f"The code is {name_code(job['code'])}. config.yaml has every setting."
    rows = [[key, value] for key, value in job["overrides"].items()]
    return Section("What made this run", text, ["override", "value"], rows)


def _valid_section(metrics: Metrics, complete_collections: set[str]) -> Section:
    ceilings = defaultdict(list)
    for graph in metrics["graphs"].values():
        if graph["ceiling"] is not None:
            ceilings[graph["collection"]].append(graph["ceiling"])
    columns = {"additive fit": {name: fmean(taus) for name, taus in ceilings.items()}}
    note = "The additive fit is a regression on half of a layout graph's own measurements. "
    comparable = complete_collections & set(metrics["collections"])
    if comparable:
        for label, quoted in [("1st place (quoted)", WINNER), ("best on valid (quoted)", BEST)]:
            columns[label] = {name: quoted.scores[name] for name in comparable & set(quoted.scores)}
    else:
        note += "This is not the full dataset, so published scores do not compare."
    points = [
        (f"{name} had no training graph.", "The other collections' networks rank its test graphs.")
        for name in metrics["submitted_without_training"]
    ]
    return replace(_score_section(valid_title(metrics), metrics, columns, note), points=points)


def _score_section(
    title: str, metrics: Metrics, more_columns: Mapping[str, Mapping[str, float]], note: str = ""
) -> Section:
    """Show every scorer by collection. `more_columns` has scores by collection, and no mean."""
    if not metrics["collections"]:
        return Section(title, "There are no labelled valid files.")
    columns = {**metrics["baselines"], **metrics["scorers"]}
    for name, scores in more_columns.items():
        columns[name] = {"score": None, "collections": scores}
    columns = {name: column for name, column in columns.items() if column["collections"]}
    text = (
        f'{METRIC} Higher is better. The column "{FIRST_MODEL}" is the first model, and '
        f'"{BLEND}" is what is submitted. These columns need no training: '
        f"{', '.join(metrics['baselines'])}. Tile has only one such rule, so its row repeats that "
        f"rule's score. {note}"
    )
    untrained = metrics["baselines"][UNTRAINED]["score"]
    lead = f"The score is {metrics['score']:.3f}. The untrained model gets {untrained:.3f}."
    rows = score_rows(list(columns.values()))
    return Section(title, text, ["collection", *columns], rows, lead=lead)


def _model_sections(metrics: Metrics) -> list[Section]:
    rows = []
    for name, by_kind in metrics["models"].items():
        scores = metrics["scorers"][name]["collections"]
        for kind, model in by_kind.items():
            of_kind = [score for collection, score in scores.items() if collection.startswith(kind)]
            row = {
                "name": name,
                "kind": kind,
                "model": model["model"],
                "score": format_cell(fmean(of_kind) if of_kind else None, ".3f"),
                "score out of fold": format_cell(model["out_of_fold"], ".3f"),
                "networks": str(model["networks"]),
                "CPU seconds of training": f"{model['training_cpu_seconds']:,.0f}",
                "mean weight": f"{model['weight']:.2f}",
                "kept": "yes" if model["kept"] else "no",
            }
            rows.append(row)
    text = (
        "A score out of fold is on training graphs, by networks that left them out. It decides the "
        "weights. A further model that the blend does not need is not kept in the bundle."
    )
    sections = [Section("The models", text, list(rows[0]), [list(row.values()) for row in rows])]

    text = (
        "Each figure is the mean Kendall tau between two scorers' rankings, out of fold. "
        "A blend gains the most from scorers that are good and yet differ."
    )
    for kind, taus in metrics["similarity"].items():
        table = [
            [one, *(format_cell(taus[one].get(other), ".2f") for other in taus)] for one in taus
        ]
        if len(table) > 1:
            sections.append(Section(f"How alike the {kind} rankings are", text, ["", *taus], table))
    return sections


def _weight_sections(metrics: Metrics) -> list[Section]:
    cases = {}
    for kind, blend in metrics["rerankers"].items():
        for collection, weights in blend["weights"].items():
            if kind == "tile":
                cases[collection, "any"] = weights
            else:
                cases[collection, "new"] = weights
                cases[collection, "familiar"] = blend["weights_if_familiar"][collection]
    if not cases:
        return []
    scorers = list(dict.fromkeys(name for weights in cases.values() for name in weights))
    rows = [
        [*case, *(format_cell(cases[case].get(s), ".2f") for s in scorers)]
        for case in sorted(cases)
    ]
    text = (
        "The blend is a weighted mean of ranks. An architecture is familiar if the training graphs "
        "include it, at any size. Where no blend was clearly better, the first model is alone."
    )
    return [Section("The blend's weights", text, ["collection", "architecture", *scorers], rows)]


def _repeated_config_sections(results: Sequence[Result]) -> list[Section]:
    sections = []
    for result in results:
        if result.trial.kind != "tile":
            continue
        labelled = read_sizes(result.trial.graphs).filter("labelled").unique(["id", "split"])
        is_normaliser = labelled["repeats_normaliser"].drop_nulls()
        if not len(is_normaliser):
            continue
        use = "is always" if result.blend.blend.picks_repeated else "need not be"
        text = (
            f"{len(is_normaliser):,} of the {len(labelled):,} labelled kernels repeat one config "
            f"more often than any other. In {is_normaliser.sum():,} of those it is the config that "
            f"the runtimes are divided by, which is the compiler's default. It {use} one of a "
            "kernel's five picks."
        )
        sections.append(Section("The repeated tile config", text))
    return sections


def _curve_section(results: Sequence[Result]) -> Section:
    panels = {}
    for result in results:
        trial = result.trial
        for name in trial.models:
            curves = {m.name: result.networks[m].read_curve() for m in trial.members_of(name)}
            panels[f"{name}, {trial.kind}"] = curves
    advice = []
    for (name, kind), gain in find_still_improving(results).items():
        finding = f'The {kind} networks of "{name}" were still improving at the end.'
        remedy = (
            f"The second half of training gained {gain:.3f}. Double that model's "
            f"`train.{kind}.epochs` and `train.{kind}.min_steps`."
        )
        advice.append((finding, remedy))
    text = "Each line is one network, scored on the fold that it left out or on the valid split."
    figure = plots.plot_learning_curves(panels)
    return Section("Validation and training curves", text, png=figure, points=advice)


def _worst_graph_sections(graphs: Mapping[str, Any]) -> list[Section]:
    rows = []
    for kind in ("layout", "tile"):
        imperfect = [n for n in graphs if n.startswith(kind) and graphs[n]["score"] < _PERFECT]
        imperfect.sort(key=lambda name: graphs[name]["score"])
        for name in imperfect[:_LISTED]:
            graph = graphs[name]
            row = {
                "graph": name,
                "configs": f"{graph['configs']:,}",
                "familiar nodes": format_cell(graph["familiarity"], ".0%"),
                "score": format_cell(graph["score"], ".3f"),
                "untrained": format_cell(graph["baselines"][UNTRAINED]["score"], ".3f"),
                "additive fit": format_cell(graph["ceiling"], ".3f"),
                "top 1 slower": format_cell(graph["slowdown_at_1"], ".2%"),
                "top 5 slower": format_cell(graph["slowdown_at_5"], ".2%"),
            }
            rows.append(row)
    if not rows:
        return []
    text = "These have the lowest validation scores of each kind, without the perfect ones."
    return [Section("The worst graphs", text, list(rows[0]), [list(row.values()) for row in rows])]


def _paper_sections(measures: Mapping[str, Mapping[str, float]] | None) -> list[Section]:
    if not measures:
        return []
    columns = [name for name in next(iter(measures.values())) if name != "score"]
    rows = [
        [name, *(format_cell(row[column]) for column in columns)] for name, row in measures.items()
    ]
    text = "These are measured as in the dataset's paper, on the configs that it lists."
    return [Section("The paper's protocol", text, ["collection", *columns], rows)]


def _importance_sections(results: Sequence[Result]) -> list[Section]:
    used = list_importances(results).filter(pl.col("gain") > 0)
    largest = used.group_by("scorer", "trees", maintain_order=True).head(_LISTED)
    rows = [[*names, f"{share:.1%}"] for *names, _, share in largest.iter_rows()]
    text = "These columns have the largest shares of the gain. importances.parquet has them all."
    header = ["scorer", "trees", "column", "gain"]
    return [Section("What LightGBM reads", text, header, rows)] if rows else []
