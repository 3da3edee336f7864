"""Measures of graphs, and their means by collection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.metrics import competition_score
from pipeline.progress import print_table

SCORERS = ("network", "reranker", "blend")


@dataclass(frozen=True)
class Evaluation:
    """Of one trial."""

    # By ID: the blend's measures, and under `network` and `reranker` those of each alone.
    graphs: dict[str, dict[str, Any]]
    paper_protocol: dict[str, dict[str, float]]  # by collection


def overall(graphs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The blend's `score` and `collections`, and under `scorers` the same for all three."""
    scorers = {}
    for name in SCORERS:
        scores = [
            (graph["collection"], (graph if name == "blend" else graph[name])["score"])
            for graph in graphs.values()
            if name == "blend" or name in graph
        ]
        score, collections = competition_score(scores) if scores else (None, {})
        scorers[name] = {
            "score": score if len(scores) == len(graphs) else None,
            "collections": collections,
        }
    return scorers["blend"] | {"scorers": scorers}


def score_rows(scorers: Mapping[str, Any]) -> list[list[str]]:
    def row(name: str, values: Sequence[float | None]) -> list[str]:
        return [name, *("-" if value is None else f"{value:.4f}" for value in values)]

    return [
        *(
            row(name, [scorers[scorer]["collections"].get(name) for scorer in SCORERS])
            for name in scorers["blend"]["collections"]
        ),
        row("mean", [scorers[scorer]["score"] for scorer in SCORERS]),
    ]


def show_scores(title: str, scorers: Mapping[str, Any]) -> None:
    print(f"{title}. Layout: Kendall tau. Tile: 1 - top-5 slowdown.")
    print_table(["collection", *SCORERS], score_rows(scorers))
