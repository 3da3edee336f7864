"""A run's `report.html`."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.plan import planners
from pipeline.graph.budget import Budget
from pipeline.models.resources import Resources
from pipeline.report import plots
from pipeline.report.evaluation import SCORE_HEADER, cell, layout_scores, score_rows
from pipeline.report.explanation import explain
from pipeline.report.page import Section, write_page
from pipeline.report.run import FinishedRun
from pipeline.report.run_metrics import blend_weights
from pipeline.scoring.scored import labelled_tables
from pipeline.training.trial import Trial

# Validation tau as reported by their authors: TGraph (1st place), and the 6th place.
_QUOTED = {
    "layout:xla:default": ("0.479", "0.455"),
    "layout:xla:random": ("0.684", "0.671"),
    "layout:nlp:default": ("0.563", "0.539"),
    "layout:nlp:random": ("0.971", "0.927"),
    "tile:xla": ("-", "0.975"),
}
_LISTED, _PLOTTED = 10, {"layout": 56, "tile": 8}
_SAMPLE = 1000


def write_report(path: Path, run: FinishedRun, resources: Resources) -> None:
    curves = {t.kind: {m.name: run.networks[m].curve() for m in t.members} for t in run.trials}
    text = "One line per ensemble member, scored on its held-out fold or else on the valid split."
    sections = [
        _scores(run),
        *_beside_the_ceiling(run),
        Section("Learning curves", text, png=plots.learning_curves(curves)),
        *(_by_graph(run) if run.metrics["graphs"] else []),
    ]
    if gains := {k: v for fitted in run.rerankers.values() for k, v in fitted.importance.items()}:
        text = f"The weights in the blend are, for {'; for '.join(blend_weights(run.metrics))}."
        sections.append(Section("What the rerankers read", text, png=plots.importance(gains)))
    for trial in run.trials:
        if trial.kind == "layout":
            sections += _inside_layout(run, trial, resources)
    write_page(path, "tpurank run", sections, simulated=run.simulated)


def _scores(run: FinishedRun) -> Section:
    metrics = run.metrics
    if not metrics["graphs"]:
        return Section("Validation scores", "There are no labelled valid files.")
    header, rows = list(SCORE_HEADER), score_rows(metrics)
    text = "Layout: Kendall tau. Tile: 1 - top-5 slowdown. The blend is what is submitted."
    text += " The first three columns need no training; for tile, both rules are its one rule."
    text += " Checkpoints were chosen on these graphs." * metrics["chosen_on_valid"]
    text += (
        " These graphs were trained on, so the scores are inflated." * metrics["trained_on_valid"]
    )
    if full := set(metrics["collections"]) & set(run.published_in_full):
        header += ["1st place (quoted)", "6th place (quoted)"]
        rows = [[*row, *(_QUOTED[row[0]] if row[0] in full else ("-", "-"))] for row in rows]
    else:
        text += " This is not the full dataset, so published scores do not compare."
    return Section("Validation scores", text, header, rows)


def _beside_the_ceiling(run: FinishedRun) -> list[Section]:
    if not (graphs := layout_scores([run.metrics["graphs"]])):
        return []
    text = (
        "The ceiling is the tau of an additive fit to half of the graph's own configs, on the "
        "other half. A low one means noisy measurements, or costs that depend on pairs of choices."
    )
    rows = [[name, *(cell(value, ".3f") for value in row.values())] for name, row in graphs.items()]
    return [Section("Layout graphs", text, ["graph", *next(iter(graphs.values()))], rows)]


def _by_graph(run: FinishedRun) -> list[Section]:
    graphs = run.metrics["graphs"]
    worst_first = sorted(graphs, key=lambda name: graphs[name]["score"])
    panels, rows = {}, []
    for trial, ranked in zip(run.trials, run.ranked, strict=True):
        kind, own = trial.kind, {graph.file.id for graph in trial.targets}
        names = [name for name in worst_first if name in own]
        for plotted, table in labelled_tables(ranked.shards):
            if (file := plotted.file).id in names[: _PLOTTED[kind]]:
                shown = table.filter(pl.col("runtime").is_not_nan()).gather_every(
                    len(table) // _SAMPLE + 1
                )
                stem = file.path.stem if len(file.path.stem) < 30 else f"...{file.path.stem[-26:]}"
                title = f"{file.collection}, tau {graphs[file.id]['tau']:.2f}\n{stem}"
                panels[title] = shown["runtime"].to_numpy(), shown["blend"].to_numpy()
        for name in names[: _LISTED // len(run.trials)]:
            graph = graphs[name]
            slowdowns = [f"{graph[f'slowdown_at_{k}']:.2%}" for k in (1, 5)]
            rows.append([name, f"{graph['configs']:,}", f"{graph['score']:.3f}", *slowdowns])
    text = "Validation graphs; for tile, the worst. A perfect ranking is the diagonal."
    header = ["graph", "configs", "score", "slowdown at 1", "slowdown at 5"]
    return [
        Section("Predicted against true rank", text, png=plots.rank_against_rank(panels)),
        Section("The worst graphs", "The lowest validation scores of each kind.", header, rows),
    ]


def _inside_layout(run: FinishedRun, trial: Trial, resources: Resources) -> list[Section]:
    """Explains the validation graph that is ranked best, as its prices are the most credible."""
    measures = run.metrics["graphs"]
    scored = [graph for graph in trial.targets if graph.learnable and graph.file.id in measures]
    best = max(
        scored, key=lambda graph: measures[graph.file.id]["score"], default=trial.training[0]
    )
    listed = list(
        dict.fromkeys([best, *(g for g in trial.training if not g.uniform), *trial.targets])
    )[:_LISTED]
    savings = Section(
        "What pruning and sharing saved",
        f"For up to {_SAMPLE:,} configs of each graph. Rows are configs x kept nodes. "
        "States are the distinct vectors among them after two rounds of messages: "
        "model=shared computes only those.",
        ["graph", "nodes", "kept", "rows", "states", "rows per state"],
        [_saved(graph, run.features, resources.memory) for graph in listed],
    )
    networks = [
        run.networks[m].load(resources.claim()) for m in trial.serving(best.file.collection)
    ]
    return [savings, explain(best.file.id, best.load().example, networks, resources.memory)]


def _saved(graph: PreparedGraph, features: FeatureSettings, memory: float) -> list[str]:
    example = replace(graph, sample=_SAMPLE).load().example
    planner, _ = planners(example, features, 2, operand_messages=False)
    states = sum(len(plan.layers[-1].family) for plan in planner.blocks(Budget(memory, 2048)))
    rows = len(example.opcode) * int(example.configs.counts.sum())
    nodes = sizes_of([graph])["nodes"][graph.index]
    sizes = [nodes, len(example.opcode), rows, states, round(rows / max(states, 1))]
    return [graph.file.id, *(f"{size:,}" for size in sizes)]
