"""A run's `report.html`, and the tables beside it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.features.plan import planners
from pipeline.files import read_json
from pipeline.formats.dataset import Dataset
from pipeline.formats.parquet import write_table
from pipeline.report import plots
from pipeline.report.explanation import explain
from pipeline.report.page import Section, write_page
from pipeline.stages import evaluate
from pipeline.stages.cache import Task, entry
from pipeline.stages.config import RunConfig
from pipeline.stages.featurize import Item, table_of
from pipeline.stages.ingest import TABLE
from pipeline.stages.learn import Trial
from pipeline.stages.rerank import read_fitted
from pipeline.stages.runner import Runner
from pipeline.stages.train import load_networks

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


def write_tables(out: Path, items: Sequence[Item], trials: Sequence[Trial]) -> None:
    curves = pl.concat(
        pl.read_parquet(member.task.folder / TABLE).select(
            pl.lit(member.name).alias("member"), "step", "loss"
        )
        for trial in trials
        for member in trial.ensemble.members
    )
    for name, table in [("graphs", table_of(items)), ("curves", curves)]:
        write_table(out / f"{name}.parquet", table)


def write_report(
    runner: Runner,
    config: RunConfig,
    dataset: Dataset,
    trials: Sequence[Trial],
    metrics: Mapping[str, Any],
) -> None:
    curves = {
        trial.ensemble.kind: {
            member.name: pl.read_parquet(member.task.folder / TABLE)["loss"].to_numpy()
            for member in trial.ensemble.members
        }
        for trial in trials
    }
    sections = [
        _scores(dataset, metrics),
        Section(
            "Learning curves", "One line per ensemble member.", png=plots.learning_curves(curves)
        ),
        *(_by_graph(trials, metrics["graphs"]) if metrics["graphs"] else []),
    ]
    if gains := {
        t.ensemble.kind: read_fitted(t.reranker.folder).importance for t in trials if t.reranker
    }:
        weights = [
            f"{kind} {r['weight']:g} ({r['chosen']})" for kind, r in metrics["rerankers"].items()
        ]
        text = f"Its weight in the blend: {'; '.join(weights)}."
        sections.append(Section("What the reranker reads", text, png=plots.importance(gains)))
    for trial in trials:
        if trial.ensemble.kind == "layout":
            sections += _inside_layout(runner, config, trial, metrics["graphs"])
    write_page(config.out / "report.html", "tpurank run", sections, simulated=dataset.simulated)


def _scores(dataset: Dataset, metrics: Mapping[str, Any]) -> Section:
    if not metrics["graphs"]:
        return Section("Validation scores", "There are no labelled valid files.")
    header, rows = ["collection", *evaluate.SCORERS], evaluate.score_rows(metrics["scorers"])
    text = "Layout: Kendall tau. Tile: 1 - top-5 slowdown. The blend is what is submitted."
    text += (
        " These graphs were trained on, so the scores are inflated." * metrics["trained_on_valid"]
    )
    if full := {name for name in metrics["collections"] if dataset.is_published_in_full(name)}:
        header += ["1st place (quoted)", "6th place (quoted)"]
        rows = [[*row, *(_QUOTED[row[0]] if row[0] in full else ("-", "-"))] for row in rows]
    else:
        text += " This is not the full dataset, so published scores do not compare."
    return Section("Validation scores", text, header, rows)


def _by_graph(trials: Sequence[Trial], graphs: Mapping[str, Mapping[str, Any]]) -> list[Section]:
    worst_first = sorted(graphs, key=lambda name: graphs[name]["score"])
    panels, rows = {}, []
    for trial in trials:
        kind = trial.ensemble.kind
        names = [name for name in worst_first if name.startswith(kind)]
        for file, table in evaluate.labelled_tables(trial.scored):
            if file.id in names[: _PLOTTED[kind]]:
                shown = table.filter(pl.col("runtime").is_not_nan()).gather_every(
                    len(table) // _SAMPLE + 1
                )
                stem = file.path.stem if len(file.path.stem) < 30 else f"...{file.path.stem[-26:]}"
                title = f"{file.collection}, tau {graphs[file.id]['tau']:.2f}\n{stem}"
                panels[title] = shown["runtime"].to_numpy(), shown["blend"].to_numpy()
        for name in names[: _LISTED // len(trials)]:
            graph = graphs[name]
            slowdowns = [f"{graph[f'slowdown_at_{k}']:.2%}" for k in (1, 5)]
            rows.append([name, f"{graph['configs']:,}", f"{graph['score']:.3f}", *slowdowns])
    text = "Validation graphs; for tile, the worst. A perfect ranking is the diagonal."
    header = ["graph", "configs", "score", "slowdown at 1", "slowdown at 5"]
    return [
        Section("Predicted against true rank", text, png=plots.rank_against_rank(panels)),
        Section("The worst graphs", "The lowest validation scores of each kind.", header, rows),
    ]


def _inside_layout(
    runner: Runner, config: RunConfig, trial: Trial, graphs: Mapping[str, Mapping[str, Any]]
) -> list[Section]:
    """Explains the validation graph that is ranked best, as its prices are the most credible."""
    targets = [item for shard in trial.scored for item in shard.items]
    scored = [item for item in targets if item.learnable and item.file.id in graphs]
    best = max(
        scored, key=lambda item: graphs[item.file.id]["score"], default=trial.ensemble.items[0]
    )
    listed = [replace(item, sample=_SAMPLE) for item in [best, *trial.ensemble.items, *targets]]
    items = list({item.key: item for item in listed}.values())[:_LISTED]
    networks = [member.task.folder for member in trial.ensemble.serving(best.file.collection)]
    folder = entry(config.cache, "report", [item.key for item in items], [n.name for n in networks])
    runner.run("report", [Task(folder, partial(_build, config, items, networks))])
    savings, explanation = (Section(**fields) for fields in read_json(folder / "sections.json"))
    return [savings, replace(explanation, png=(folder / "graph.png").read_bytes())]


def _build(
    config: RunConfig, items: Sequence[Item], networks: Sequence[Path], folder: Path
) -> None:
    nodes = dict(table_of(items).select("id", "nodes").iter_rows())
    savings = Section(
        "What pruning and sharing saved",
        f"For up to {_SAMPLE:,} configs of each graph. Rows are configs x kept nodes. "
        "States are the distinct vectors among them after two rounds of messages: "
        "model=shared computes only those.",
        ["graph", "nodes", "kept", "rows", "states", "rows per state"],
        [_saved(config, item, nodes[item.file.id]) for item in items],
    )
    example = replace(items[0], sample=None).load().example
    explanation = explain(items[0].file.id, example, load_networks(config, networks), config.memory)
    (folder / "graph.png").write_bytes(explanation.png or b"")
    sections = [asdict(savings), asdict(replace(explanation, png=None))]
    (folder / "sections.json").write_text(json.dumps(sections))


def _saved(config: RunConfig, item: Item, nodes: int) -> list[str]:
    example = item.load().example
    planner, _ = planners(example, config.featurize, 2, operand_messages=False)
    states = sum(len(plan.layers[-1].family) for plan in planner.blocks(config.memory, 2048))
    rows = len(example.opcode) * int(example.configs.counts.sum())
    sizes = [nodes, len(example.opcode), rows, states, round(rows / max(states, 1))]
    return [item.file.id, *(f"{size:,}" for size in sizes)]
