"""The score tables of a model and of the rules. A run and a loaded bundle both score this way."""

from collections.abc import Sequence
from typing import Any

from pipeline.data.prepared import MergedGraph
from pipeline.ensemble.score_table import BLEND, RERANKER, ScoreTable
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import mean_scores
from pipeline.models.network import Network
from pipeline.models.rules import RULES, rule_scores


def all_scorers(models: Sequence[str]) -> list[str]:
    """Return the scorers' columns in `scores.parquet`, for an ensemble of these models."""
    return [*models, RERANKER, *RULES, BLEND]


def score_with_model(
    name: str, networks: Sequence[Network[Any]], graphs: Sequence[MergedGraph], memory: float
) -> list[ScoreTable]:
    predictions = mean_scores(networks, [graph.example for graph in graphs], memory)
    tables = []
    for graph, prediction in zip(graphs, predictions, strict=True):
        example = graph.example
        table = ScoreTable(
            scores={name: prediction.scores},
            number=graph.number,
            runtime=graph.runtime,
            config=graph.rows,
            familiarity=prediction.familiarity,
            search_evidence=example.search_evidence if example.reads_frequencies else None,
        )
        tables.append(table)
    return tables


def score_with_rules(graph: MergedGraph, prior: Prior, rules: Sequence[str] = RULES) -> ScoreTable:
    scores = rule_scores(graph.example, prior, rules)
    return ScoreTable(scores, graph.number, graph.runtime, graph.rows)
