"""Stage 7: the competition's metric, of the rankings that would be submitted."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.data.eval_indices import Indices
from pipeline.data.prepared import PreparedGraph
from pipeline.engine.task import Task
from pipeline.formats.score_table import SCORERS
from pipeline.graph.metrics import (
    TILE_TOP,
    graph_score,
    kendall_tau,
    random_slowdown,
    ranking_of,
    slowdown,
)
from pipeline.models.baselines import rule_scores
from pipeline.report.evaluation import Evaluation
from pipeline.scoring.ranked import RankedTrial
from pipeline.scoring.scored import FinalScores, labelled_tables
from pipeline.support.arrays import Floats, tau_between
from pipeline.support.entry import Entry
from pipeline.support.files import read_json
from pipeline.support.progress import log

_TOPS = (1, 5, 10, 100)
_MEASURES = "measures.json"


def tasks(trials: Sequence[RankedTrial], indices: Indices | None) -> list[Task[Evaluation]]:
    """`indices` adds the paper's protocol."""
    listed = {name: rows.tobytes() for name, rows in (indices or {}).items()}
    return [
        Task(
            "evaluate",
            [[shard.key for shard in trial.shards], trial.seed, listed],
            partial(_build, trial.shards, indices, trial.seed),
            _read,
            modules=["scipy.stats"],
        )
        for trial in trials
    ]


def _build(shards: Sequence[FinalScores], indices: Indices | None, seed: int, folder: Path) -> None:
    graphs = {}
    familiarity = {name: each for shard in shards for name, each in shard.familiarity().items()}
    for graph, table in labelled_tables(shards):
        file, runtime = graph.file, table["runtime"].to_numpy()
        by_scorer = {
            name: _measure(file.kind, table[name].to_numpy(), runtime, seed)
            for name in SCORERS
            if not table[name].has_nulls()
        }
        about = {"collection": file.collection, "configs": len(table)} | _baselines(graph, seed)
        about["familiarity"] = familiarity[file.id] if file.kind == "layout" else None
        graphs[file.id] = about | by_scorer.pop("blend") | by_scorer
    paper, skipped = _paper_protocol(shards, indices, seed) if indices else ({}, [])
    (folder / _MEASURES).write_text(json.dumps([graphs, paper, skipped]))


def _baselines(graph: PreparedGraph, seed: int) -> dict[str, Any]:
    """What needs no training, and what knowing the graph's own effects would give."""
    loaded, kind = graph.load(), graph.file.kind
    additive = None if graph.uniform else graph.additive_tau
    runtime = loaded.runtime
    by_chance = {f"slowdown_at_{k}": random_slowdown(runtime, k) for k in _TOPS}
    expected = 0.0 if kind == "layout" else 1 - by_chance[f"slowdown_at_{TILE_TOP}"]
    baselines = {"random": {"score": expected, "tau": 0.0} | by_chance} | {
        name: _measure(kind, scores[loaded.number], runtime, seed)
        for name, scores in rule_scores(loaded.example).items()
    }
    if graph.half and additive is not None:  # on the very rows that the networks are scored on
        fitted = graph.effects().runtime(loaded.example.layouts)[loaded.number]
        additive = _measure(kind, fitted, runtime, seed)["score"]
    return {"ceiling": additive, "baselines": baselines}


def _read(entry: Entry) -> Evaluation:
    graphs, paper, skipped = read_json(entry / _MEASURES)
    for name in skipped:
        log.warning("%s has no eval_indices that fit it; the paper's protocol skips it", name)
    return Evaluation(graphs, paper)


def _measure(kind: str, scores: Floats, runtime: Floats, seed: int) -> dict[str, float]:
    ranking = ranking_of(scores, seed)
    return {"score": graph_score(kind, ranking, runtime), "tau": kendall_tau(ranking, runtime)} | {
        f"slowdown_at_{k}": slowdown(ranking, runtime, k) for k in _TOPS
    }


def _paper_protocol(
    shards: Sequence[FinalScores], indices: Indices, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """The measures by collection, and the graphs that were skipped.

    Layout: over the listed configs. Tile: over all, and averaged per model family. Tau is of the
    scores themselves, so equal ones stay tied.
    """
    rows, skipped = [], []
    for graph, whole in labelled_tables(shards):
        file = graph.file
        listed = indices.get(file.id, np.arange(len(whole)))
        if file.kind == "layout" and (file.id not in indices or listed.max() >= len(whole)):
            skipped.append(file.id)
            continue
        table = whole[listed]
        scores, runtime = table["blend"].to_numpy(), table["runtime"].to_numpy()
        measures = _measure(file.kind, scores, runtime, seed)
        measures["tau"] = tau_between(scores, runtime)
        if file.kind == "layout":
            measures["score"] = measures["tau"]
        rows.append({"collection": file.collection, "family": file.family} | measures)
    if not rows:
        return {}, skipped
    by_family = pl.DataFrame(rows).group_by("collection", "family", maintain_order=True).mean()
    means = by_family.drop("family").group_by("collection", maintain_order=True).mean()
    return {row.pop("collection"): row for row in means.to_dicts()}, skipped
