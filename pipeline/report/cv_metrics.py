"""A cross-validation's `cv.json`, its tables on the terminal, and its report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.metrics import TILE_TOP
from pipeline.report.evaluation import (
    SCORE_HEADER,
    layout_scores,
    layout_table,
    measures_of,
    overall,
    score_rows,
    show_layout_graphs,
    show_scores,
)
from pipeline.report.page import Section, write_page
from pipeline.scoring.scored import FinalScores
from pipeline.support.progress import log

_TITLES = {
    "unseen": "Cross-validation: new architectures, with their own candidates",
    "sizes": "Cross-validation: new sizes of known architectures",
    "uniform": "Cross-validation: new architectures, with uniform draws and FITTED labels",
    "seen": "Unseen configs of the graphs that were trained on",
}

Graphs = Mapping[str, Mapping[str, Any]]


def cv_summary(by_seed: Mapping[int, Graphs]) -> dict[str, Any]:
    runs = list(by_seed.values())
    scores = [overall(graphs)["score"] for graphs in runs]
    pooled = {f"{seed} {name}": g for seed, graphs in by_seed.items() for name, g in graphs.items()}
    means = overall(pooled)
    return {
        "score": means["score"],
        "mean": means["score"],
        "std": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        "collections": means["collections"],
        "scorers": means["scorers"],
        "baselines": means["baselines"],
        "layout": layout_scores(runs),
        "graphs": {
            name: float(np.mean([run[name]["score"] for run in runs])) for name in sorted(runs[0])
        },
        "seeds": {
            seed: {"mean": score, "graphs": {name: g["score"] for name, g in graphs.items()}}
            for (seed, graphs), score in zip(by_seed.items(), scores, strict=True)
        },
    }


def tile_slowdowns(runs: Sequence[Graphs]) -> dict[str, Any]:
    """Any order of a kernel with five configs has a perfect top 5, so those are left out of it."""
    found = {}
    for k in (1, TILE_TOP):
        kernels = [
            graph
            for run in runs
            for graph in run.values()
            if COLLECTIONS[graph["collection"]].kind == "tile" and graph["configs"] > k
        ]
        if kernels:
            found[f"top_{k}"] = {
                name: fmean((measures_of(g, scorer) or {})[f"slowdown_at_{k}"] for g in kernels)
                for name, scorer in [
                    ("slowdown", "blend"),
                    ("random_order", "random"),
                    ("rule", "padding"),
                ]
            } | {"kernels": len(kernels) // len(runs)}
    return found


def write_cv_report(path: Path, result: Mapping[str, Any], shards: Sequence[FinalScores]) -> None:
    """`shards` are the held-out graphs of one seed."""
    from pipeline.report.diagnosis import diagnosis  # matplotlib is slow to import

    text = "Layout: Kendall tau. Tile: 1 - top-5 slowdown. The first four columns need no training."
    sections = [Section(_title(result), text, SCORE_HEADER, score_rows(result))]
    if result["layout"]:
        sections.append(Section("Each layout graph", "", *layout_table(result["layout"])))
    write_page(path, "tpurank cv", [*sections, *diagnosis(shards)], simulated=result["simulated"])


def _title(result: Mapping[str, Any]) -> str:
    title = _TITLES[result["protocol"]] + ", on SIMULATED data" * result["simulated"]
    title += "; init had trained on some" * bool(result["seen_by_init"])
    return str(title + "; these chose the checkpoints" * result["chosen_on_held_out"])


def show_cv(result: Mapping[str, Any]) -> None:
    show_layout_graphs(result["layout"])
    show_scores(_title(result), result)
    for name, top in result["tile"].items():
        log.info(
            "tile %s slowdown: %.2f %% (the rule: %.2f %%; at random: %.2f %%), over %d kernels",
            name.replace("_", "-"),
            *(100 * top[key] for key in ("slowdown", "rule", "random_order")),
            top["kernels"],
        )
    if result["std"] is not None:
        log.info(
            "mean %.4f, standard deviation over %d seeds %.4f",
            result["mean"],
            len(result["seeds"]),
            result["std"],
        )
