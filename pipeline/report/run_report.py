"""A run's `report.html`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.graph.metrics import ranking_of
from pipeline.graph.states import Budget
from pipeline.models.device import Resources
from pipeline.models.gnn.dedup import indexers
from pipeline.report import plots, reproduction
from pipeline.report.diagnosis import diagnosis
from pipeline.report.evaluation import SCORE_HEADER, cell, score_rows
from pipeline.report.explanation import explain
from pipeline.report.findings import additive_fits, findings
from pipeline.report.page import Section, write_page
from pipeline.report.quoted import SIXTH, WINNER, Quoted
from pipeline.report.run import FinishedRun
from pipeline.report.run_metrics import blend_weights, caveat
from pipeline.scoring.scored import labelled_tables
from pipeline.support.arrays import Floats
from pipeline.training.member import Trial

_LISTED, _PLOTTED = 10, {"layout": 16, "tile": 8}
_SAMPLE = 1000
_WORTH_EXPLAINING = 1.1  # a spread
_PERFECT = 0.9995


def write_report(path: Path, run: FinishedRun, resources: Resources) -> None:
    curves = {t.kind: {m.name: run.networks[m].curve() for m in t.members} for t in run.trials}
    text = "One line per ensemble member, scored on its held-out fold or else on the valid split."
    sizes = sizes_of([graph for trial in run.trials for graph in (*trial.training, *trial.targets)])
    of_joint = {t.kind: [curves[t.kind][member.name] for member in t.joint] for t in run.trials}
    sections = [
        *([reproduction.section(run.reproduction)] if run.reproduction else []),
        _scores(run),
        Section("What to do next", "", points=findings(run.metrics, of_joint, sizes)),
        Section("Validation and training curves", text, png=plots.learning_curves(curves)),
        *(_runtimes(run) if run.metrics["graphs"] else []),
        *_worst(run),
        *diagnosis([*run.shards, *run.out_of_fold]),
    ]
    if gains := {k: v for fitted in run.rerankers.values() for k, v in fitted.importance.items()}:
        text = f"The weights in the blend are, for {'; for '.join(blend_weights(run.metrics))}."
        sections.append(Section("What the rerankers read", text, png=plots.importance(gains)))
    for trial in run.trials:
        if trial.kind == "layout":
            sections += _inside_layout(run, trial, dict(sizes["id", "spread"].rows()), resources)
    write_page(path, "tpurank run", sections, simulated=run.simulated)


def _scores(run: FinishedRun) -> Section:
    metrics = run.metrics
    if not metrics["graphs"]:
        return Section("Validation scores", "There are no labelled valid files.")
    limits = additive_fits(metrics)
    limits["mean"] = fmean(limits.values())
    headline = (
        f"The score on the valid split{caveat(metrics)}{',' * bool(caveat(metrics))} is "
        f"{metrics['score']:.3f}.",
        f"The untrained model gets {metrics['baselines']['untrained']['score']:.3f}, and the "
        f"additive fit {limits['mean']:.3f}.",
    )
    text = (
        "Layout: Kendall tau. Tile: 1 - top-5 slowdown. The blend is what is submitted. The first "
        "four columns need no training; for tile, the last three are its one rule. A layout "
        "graph's additive fit is to half of its own measurements: noise lowers it, "
        "and a model that knows pairs of choices can pass it."
    )
    header = [*SCORE_HEADER, "additive fit"]
    rows = [[*row, cell(limits[row[0]])] for row in score_rows(metrics)]
    if full := set(metrics["collections"]) & set(run.published_in_full):
        header += ["1st place (quoted)", "6th place (quoted)"]
        rows = [[*row, *(_quoted(q, row[0], full) for q in (WINNER, SIXTH))] for row in rows]
    else:
        text += " This is not the full dataset, so published scores do not compare."
    used = [i for i in range(len(header)) if any(row[i] != "-" for row in rows)]
    header, *rows = ([row[i] for i in used] for row in [header, *rows])
    return Section("Validation scores", text, header, rows, lead=" ".join(headline))


def _quoted(figures: Mapping[str, Quoted], name: str, full: set[str]) -> str:
    return cell(figures[name].score if name in full & figures.keys() else None, ".3f")


def _runtimes(run: FinishedRun) -> list[Section]:
    graphs, panels = run.metrics["graphs"], dict[str, Floats]()
    for trial, ranked in zip(run.trials, run.ranked, strict=True):
        names = [g.file.id for g in trial.targets if g.learnable and g.file.id in graphs]
        names.sort(key=lambda name: (graphs[name]["score"], -graphs[name]["configs"]))
        most = _PLOTTED[trial.kind]
        names = names[:most] if trial.kind == "tile" else names[:: len(names) // most + 1]
        found = {}
        for plotted, table in labelled_tables(ranked.shards):
            if (file := plotted.file).id in names:
                title = plots.panel_title(file, graphs[file.id]["score"])
                order = ranking_of(table["blend"].to_numpy(), run.seed)
                runtime = table["runtime"].to_numpy()[order]
                found[file.id] = title, runtime[~np.isnan(runtime)]
        panels |= dict(map(found.__getitem__, names))
    text = (
        "Valid graphs, with their scores: layout graphs from the worst to the best, and the worst "
        "kernels. A perfect ranking follows the grey line."
    )
    title = "Measured runtime against predicted rank"
    return [Section(title, text, png=plots.runtime_against_rank(panels))] if panels else []


def _worst(run: FinishedRun) -> list[Section]:
    graphs, rows = run.metrics["graphs"], []
    for trial in run.trials:
        names = [g.file.id for g in trial.targets if g.learnable and g.file.id in graphs]
        names = sorted(names, key=lambda name: graphs[name]["score"])[: _LISTED // len(run.trials)]
        for name in (name for name in names if graphs[name]["score"] < _PERFECT):
            graph = graphs[name]
            scores = [graph["score"], graph["baselines"]["untrained"]["score"], graph["ceiling"]]
            scores = [cell(graph["familiarity"], ".0%"), *(cell(each, ".3f") for each in scores)]
            slowdowns = [f"{graph[f'slowdown_at_{k}']:.2%}" for k in (1, 5)]
            rows.append([name, f"{graph['configs']:,}", *scores, *slowdowns])
    header = [
        "graph",
        "configs",
        "familiar nodes",
        "score",
        "untrained",
        "additive fit",
        "top 1 slower",
        "top 5 slower",
    ]
    text = "The lowest validation scores of each kind, without the perfect ones."
    return [Section("The worst graphs", text, header, rows)] if rows else []


def _inside_layout(
    run: FinishedRun, trial: Trial, spread: Mapping[str, float], resources: Resources
) -> list[Section]:
    """Explains the valid graph whose runtimes differ most, or a training graph if none's do."""
    labelled = [g for g in (*trial.targets, *trial.training) if g.learnable and not g.uniform]
    best = max(
        labelled,
        key=lambda g: (
            g.file.split == "valid" and spread[g.file.id] >= _WORTH_EXPLAINING,
            spread[g.file.id],
        ),
    )
    listed = list(
        dict.fromkeys([best, *(g for g in trial.training if not g.uniform), *trial.targets])
    )[:_LISTED]
    savings = Section(
        "What pruning and deduplication saved",
        f"For up to {_SAMPLE:,} configs of each graph. Rows are configs x kept nodes. "
        "States are the distinct vectors among them after two rounds of messages: "
        "model=shared computes only those.",
        ["graph", "nodes", "kept", "rows", "states", "rows per state"],
        [_saved(graph, resources.memory) for graph in listed],
    )
    device, strength = resources.claim(), run.strengths[run.trials.index(trial)]
    networks = [run.networks[m].load(device, strength) for m in trial.serving(best.file.collection)]
    return [explain(best, networks, resources.memory), savings]


def _saved(graph: PreparedGraph, memory: float) -> list[str]:
    example = replace(graph, sample=_SAMPLE).load().example
    indexer, _ = indexers(example, 2, operand_messages=False)
    states = sum(index.last.size for index in indexer.blocks(Budget(memory, 2048)))
    rows = len(example.opcode) * int(example.configs.counts.sum())
    nodes = sizes_of([graph])["nodes"][graph.index]
    sizes = [nodes, len(example.opcode), rows, states, round(rows / max(states, 1))]
    return [graph.file.id, *(f"{size:,}" for size in sizes)]
