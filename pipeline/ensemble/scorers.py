"""The score tables of a model and of the rules. A run and a loaded bundle both score this way."""

from collections.abc import Sequence
from typing import Any

from pipeline.data.prepared import MergedGraph
from pipeline.ensemble.score_table import BLEND, RERANKERS, ScoreTable
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import mean_scores
from pipeline.models.network import Network
from pipeline.models.rules import RULES, rule_scores


def all_scorers(models: Sequence[str]) -> list[str]:
    """The scorers' columns in `scores.parquet`, for an ensemble of these models."""
    return [*models, *RERANKERS, *RULES, BLEND]


def scored_by_model(
    name: str, networks: Sequence[Network[Any]], graphs: Sequence[MergedGraph], memory: float
) -> list[ScoreTable]:
    found, tables = mean_scores(networks, [graph.example for graph in graphs], memory), []
    for graph, (scores, familiarity) in zip(graphs, found, strict=True):
        evidence = graph.example.search_evidence if graph.example.reads_frequencies else None
        rows = graph.number, graph.runtime, graph.rows
        tables.append(ScoreTable({name: scores}, *rows, familiarity, evidence))
    return tables


def scored_by_rules(graph: MergedGraph, prior: Prior, rules: Sequence[str] = RULES) -> ScoreTable:
    scores = rule_scores(graph.example, prior, rules)
    return ScoreTable(scores, graph.number, graph.runtime, graph.rows)
