"""The sections that the reports of `run` and `cv` share: the scores, and the ensemble's models."""

from collections.abc import Mapping
from typing import Any

from pipeline.ensemble.score_table import BLEND, FIRST
from pipeline.models.rules import UNTRAINED
from pipeline.report.metrics import METRIC, cell, score_rows
from pipeline.report.page import Section


def scores_section(
    title: str, metrics: Mapping[str, Any], more: Mapping[str, Mapping[str, Any]], note: str = ""
) -> Section:
    """`more` has further columns, each with a `score` and `collections` as a scorer has."""
    if not metrics["collections"]:
        return Section(title, "There are no labelled valid files.")
    columns = {**metrics["baselines"], **metrics["scorers"], **more}
    columns = {name: column for name, column in columns.items() if column["collections"]}
    untrained = metrics["baselines"][UNTRAINED]["score"]
    text = (
        f'{METRIC} Higher is better. The column "{FIRST}" is the first model, and "{BLEND}" is '
        f"what is submitted. These columns need no training: {', '.join(metrics['baselines'])}. "
        f"Tile has only one such rule, so its row repeats that rule's score. {note}"
    )
    lead = f"The score is {metrics['score']:.3f}. The untrained model gets {untrained:.3f}."
    rows = score_rows(list(columns.values()))
    return Section(title, text, ["collection", *columns], rows, lead=lead)


def model_sections(metrics: Mapping[str, Any]) -> list[Section]:
    rows = [
        [
            *(name, kind, about["model"]),
            cell(_mean_of_kind(metrics["scorers"][name]["collections"], kind), ".3f"),
            cell(about["out_of_fold"], ".3f"),
            *(str(about["networks"]), f"{about['training_cpu_seconds']:,.0f}"),
            *(f"{about['weight']:.2f}", "yes" if about["kept"] else "no"),
        ]
        for name, kinds in metrics["models"].items()
        for kind, about in kinds.items()
    ]
    header = ["name", "kind", "model", "score", "score out of fold", "networks"]
    header += ["CPU seconds of training", "mean weight", "kept"]
    text = (
        "A score out of fold is on training graphs, by networks that left them out. It decides the "
        "weights. A further model that gets no weight is not kept: it scores no test graph, and "
        "the bundle does not hold it."
    )
    alike = [
        Section(
            f"How alike the {kind} rankings are",
            "Each figure is the mean Kendall tau between two scorers' rankings, out of fold. "
            "A blend gains the most from scorers that are good and yet differ.",
            ["", *table],
            [
                [name, *(cell(row.get(other), ".2f") for other in table)]
                for name, row in table.items()
            ],
        )
        for kind, table in metrics["similarity"].items()
        if len(table) > 1
    ]
    return [Section("The models", text, header, rows), *alike]


def _mean_of_kind(collections: Mapping[str, float], kind: str) -> float | None:
    scores = [score for name, score in collections.items() if name.startswith(kind)]
    return sum(scores) / len(scores) if scores else None
