"""Stage 8: the competition's metric for every scorer, of the ranking that it would submit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.data.prepared import PreparedGraph
from pipeline.engine.task import Task
from pipeline.ensemble.result import Result, ScoredShard, labelled_tables
from pipeline.ensemble.score_table import BLEND, ScoreTable
from pipeline.graph import metrics
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.effects import fitted_runtime
from pipeline.graph.metrics import BY_CHANCE, TILE_TOP
from pipeline.support.arrays import Floats, Ints, tau_between
from pipeline.support.entry import Entry
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.progress import log

_TOPS = (1, 5, 10, 100)
_MEASURES = "measures.json"
Indices = Mapping[str, Ints]  # by graph ID


def task(result: Result, indices: Indices | None) -> Task[Result]:
    """`indices` adds the paper's protocol."""
    shards, seed = result.targets, result.trial.split.seed
    listed = {name: rows.tobytes() for name, rows in (indices or {}).items()}
    inputs, build = [[s.key for s in shards], seed, listed], partial(_build, shards, indices, seed)
    return Task("evaluate", inputs, build, partial(_read, result), modules=["scipy.stats"])


def _build(shards: Sequence[ScoredShard], indices: Indices | None, seed: int, folder: Path) -> None:
    graphs = {g.file.id: _of_graph(g, table, seed) for g, table in labelled_tables(shards)}
    paper, skipped = _paper_protocol(shards, indices, seed) if indices else ({}, [])
    write_json(folder / _MEASURES, [graphs, paper, skipped])


def _of_graph(graph: PreparedGraph, table: ScoreTable, seed: int) -> dict[str, Any]:
    kind, runtime = graph.file.kind, table.runtime
    by_chance = {f"slowdown_at_{k}": metrics.random_slowdown(runtime, k) for k in _TOPS}
    expected = 0.0 if kind == "layout" else 1 - by_chance[f"slowdown_at_{TILE_TOP}"]
    additive = None if graph.uniform else graph.additive_tau
    if graph.half and additive is not None:  # on the very rows that the networks are scored on
        rows = graph.measured()
        fitted = fitted_runtime(graph.effects(), rows.example.layouts)[rows.number]
        additive = _measure(kind, fitted, runtime, seed)["score"]
    return {
        "collection": graph.file.collection,
        "configs": len(runtime),
        "ceiling": additive,
        "familiarity": table.familiarity if kind == "layout" else None,
        "scorers": {BY_CHANCE: {"score": expected, "tau": 0.0} | by_chance}
        | {name: _measure(kind, table.by_row(name), runtime, seed) for name in table.scores},
    }


def _read(result: Result, entry: Entry) -> Result:
    graphs, paper, skipped = read_json(entry / _MEASURES)
    for name in skipped:
        log.warning("%s has no eval_indices that fit it; the paper's protocol skips it", name)
    return replace(result, measures=graphs, paper_protocol=paper)


def _measure(kind: str, scores: Floats, runtime: Floats, seed: int) -> dict[str, float]:
    ranking = metrics.ranking_of(scores, seed)
    score, tau = metrics.graph_score(kind, ranking, runtime), metrics.kendall_tau(ranking, runtime)
    slowdowns = {f"slowdown_at_{k}": metrics.slowdown(ranking, runtime, k) for k in _TOPS}
    return {"score": score, "tau": tau} | slowdowns


def _paper_protocol(
    shards: Sequence[ScoredShard], indices: Indices, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """The measures by collection, and the graphs that were skipped.

    Layout: over the listed configs. Tile: over all, and averaged per model family. Tau is of the
    scores themselves, so equal ones stay tied.
    """
    rows, skipped = [], []
    for graph, table in labelled_tables(shards):
        file, configs = graph.file, len(table.runtime)
        listed = indices.get(file.id, np.arange(configs))
        if file.kind == "layout" and (file.id not in indices or listed.max() >= configs):
            skipped.append(file.id)
            continue
        scores, runtime = table.by_row(BLEND)[listed], table.runtime[listed]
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


def read_eval_indices(folder: Path | None) -> Indices | None:
    """The configs that the dataset's paper is evaluated on, from `xla_default.json` and its kin."""
    if folder is None:
        return None
    indices = {}
    for collection in COLLECTIONS.values():
        path = folder / f"{collection.source}_{collection.search}.json"
        if collection.kind == "tile" or not path.is_file():
            continue
        try:
            for stem, listed in read_json(path).items():
                rows = indices[f"{collection.name}:{stem}"] = np.array(listed)
                if rows.dtype.kind != "i" or rows.ndim != 1 or rows.min() < 0:
                    raise ValueError(f"{stem} is not a list of config indices")
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path} should map graph names to config indices: {error}") from None
    if not indices:
        raise InputError(
            f"evaluate.eval_indices={folder}: no file such as xla_default.json is there"
        )
    return indices
