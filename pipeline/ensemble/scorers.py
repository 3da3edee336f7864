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
    found = mean_scores(networks, [graph.example for graph in graphs], memory)
    return [
        ScoreTable(
            {name: scores},
            graph.number,
            graph.runtime,
            graph.rows,
            familiarity,
            graph.example.search_evidence if graph.example.reads_frequencies else None,
        )
        for graph, (scores, familiarity) in zip(graphs, found, strict=True)
    ]


def scored_by_rules(graph: MergedGraph, prior: Prior, rules: Sequence[str] = RULES) -> ScoreTable:
    scores = rule_scores(graph.example, prior, rules)
    return ScoreTable(scores, graph.number, graph.runtime, graph.rows)
