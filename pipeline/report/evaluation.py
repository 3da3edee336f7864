"""Measures of graphs, and their means by collection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pipeline.formats.score_table import SCORERS
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.metrics import competition_score
from pipeline.models.baselines import RULES
from pipeline.support.progress import print_table

BASELINES = ("random", *RULES)
SCORE_HEADER = ("collection", *BASELINES, *SCORERS)


@dataclass(frozen=True)
class Evaluation:
    """Of one trial."""

    # By ID: the blend's measures, the other scorers' under their names, `baselines` and `ceiling`.
    graphs: dict[str, dict[str, Any]]
    paper_protocol: dict[str, dict[str, float]]  # by collection


def overall(graphs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The blend's `score` and `collections`; the same under `scorers` and `baselines`, by name."""

    def means(name: str) -> dict[str, Any]:
        found = [(g["collection"], measures_of(g, name)) for g in graphs.values()]
        scores = [(collection, measures["score"]) for collection, measures in found if measures]
        score, collections = competition_score(scores) if scores else (None, {})
        return {"score": score if len(scores) == len(graphs) else None, "collections": collections}

    scorers = {name: means(name) for name in SCORERS}
    return scorers["blend"] | {"scorers": scorers, "baselines": {n: means(n) for n in BASELINES}}


def measures_of(graph: Mapping[str, Any], name: str) -> Mapping[str, Any] | None:
    """A scorer's or a baseline's."""
    return graph if name == "blend" else graph["baselines"].get(name) or graph.get(name)


def cell(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def score_rows(result: Mapping[str, Any]) -> list[list[str]]:
    columns = [*result["baselines"].values(), *result["scorers"].values()]
    return [
        *(
            [name, *(cell(c["collections"].get(name)) for c in columns)]
            for name in result["collections"]
        ),
        ["mean", *(cell(column["score"]) for column in columns)],
    ]


def show_scores(title: str, result: Mapping[str, Any]) -> None:
    print(f"{title}. Layout: Kendall tau. Tile: 1 - top-5 slowdown.")
    print("The first four columns need no training; for tile, the last three are its one rule.")
    print_table(SCORE_HEADER, score_rows(result))


def layout_table(graphs: Mapping[str, Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, from `layout_scores`."""
    names = ["familiarity", *RULES, "network", "blend", "ceiling"]
    rows = [[graph, *(cell(values[name]) for name in names)] for graph, values in graphs.items()]
    return ["layout graph", *names[:-1], "additive fit"], rows


def show_layout_graphs(graphs: Mapping[str, Mapping[str, Any]]) -> None:
    if graphs:
        print_table(*layout_table(graphs))


def layout_scores(runs: Sequence[Mapping[str, Mapping[str, Any]]]) -> dict[str, dict[str, Any]]:
    """By layout graph: the means over runs of each scorer; its additive fit and familiarity."""
    return {
        graph: {
            name: fmean((measures_of(run[graph], name) or {})["score"] for run in runs)
            for name in (*RULES, "network", "blend")
        }
        | {name: about[name] for name in ("ceiling", "familiarity")}
        for graph, about in sorted(runs[0].items())
        if COLLECTIONS[about["collection"]].kind == "layout"
    }
