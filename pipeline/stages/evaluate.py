"""Every scorer gets the competition's metric, for the ranking that it would submit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import ScoreTable
from pipeline.graph.effects import fitted_runtime
from pipeline.graph.metrics import BY_CHANCE, TILE_TOP, choose_one_copy, random_slowdown
from pipeline.report.metrics import GraphMeasures
from pipeline.report.protocols import TOPS, measure_ranking
from pipeline.support.arrays import Floats


def measure_graphs(results: Sequence[Result]) -> list[GraphMeasures]:
    """Measure the rankings of every labelled target of every trial."""
    measures = []
    for result in results:
        for graph, table in result.read_labelled_tables(result.target_shards):
            measures.append(_measure_graph(graph, table, result.trial.seed))
    return measures


def _measure_graph(graph: PreparedGraph, table: ScoreTable, seed: int) -> GraphMeasures:
    kind = graph.file.kind
    scorers = {BY_CHANCE: _expected_by_chance(kind, table)}
    for name in table.scores:
        scorers[name] = measure_ranking(kind, table.by_row(name), table.number, table.runtime, seed)
    return GraphMeasures(
        file=graph.file,
        seed=seed,
        configs=len(table.runtime),
        ceiling=_additive_tau(graph, table.runtime, seed),
        familiarity=table.familiarity if kind == "layout" else None,
        scorers=scorers,
    )


def _expected_by_chance(kind: str, table: ScoreTable) -> dict[str, Any]:
    rows = choose_one_copy(table.number) if kind == "tile" else np.arange(len(table.number))
    slowdowns = {f"slowdown_at_{k}": random_slowdown(table.runtime, rows, k) for k in TOPS}
    score = 0.0 if kind == "layout" else 1 - slowdowns[f"slowdown_at_{TILE_TOP}"]
    return {"score": score, "tau": 0.0} | slowdowns


def _additive_tau(graph: PreparedGraph, runtime: Floats, seed: int) -> float | None:
    """Return the additive fit's tau. Uniform draws have none, since that fit made their labels."""
    if graph.uniform or graph.additive_tau is None:
        return None
    if not graph.half:
        return graph.additive_tau
    rows = graph.load_unmasked()  # the very rows that the networks are scored on
    fitted = fitted_runtime(graph.read_effects(), rows.example.layouts)[rows.number]
    return measure_ranking("layout", fitted, rows.number, runtime, seed)["score"]
