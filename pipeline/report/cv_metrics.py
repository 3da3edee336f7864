"""A cross-validation's `cv.json`, and its tables on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.graph.collections import collection_in
from pipeline.metrics import TILE_TOP, random_slowdown
from pipeline.progress import log, print_table
from pipeline.report.evaluation import overall, show_scores
from pipeline.scoring.scored import FinalScores, labelled_tables

Graphs = Mapping[str, Mapping[str, Any]]


def cv_summary(by_seed: Mapping[int, Graphs]) -> dict[str, Any]:
    runs = list(by_seed.values())
    scores = [overall(graphs)["score"] for graphs in runs]
    pooled = {f"{seed} {name}": g for seed, graphs in by_seed.items() for name, g in graphs.items()}
    means = overall(pooled)
    return {
        "mean": means["score"],
        "std": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        "collections": means["collections"],
        "scorers": means["scorers"],
        "graphs": {
            name: float(np.mean([run[name]["score"] for run in runs])) for name in sorted(runs[0])
        },
        "seeds": {
            seed: {"mean": score, "graphs": {name: g["score"] for name, g in graphs.items()}}
            for (seed, graphs), score in zip(by_seed.items(), scores, strict=True)
        },
    }


def tile_slowdowns(shards: Sequence[FinalScores], runs: Sequence[Graphs]) -> dict[str, Any]:
    """Any order of a kernel with five configs has a perfect top 5, so those are left out of it."""
    found: dict[int, list[tuple[float, float]]] = {1: [], TILE_TOP: []}
    for file, table in labelled_tables(shards):
        for k, pairs in found.items():
            if file.kind == "tile" and len(table) > k:
                ours = np.mean([run[file.id][f"slowdown_at_{k}"] for run in runs])
                pairs.append((float(ours), random_slowdown(table["runtime"].to_numpy(), k)))
    return {
        f"top_{k}": dict(
            zip(("slowdown", "random_order"), np.mean(pairs, axis=0).tolist(), strict=True)
        )
        | {"kernels": len(pairs)}
        for k, pairs in found.items()
        if pairs
    }


def show_cv(result: Mapping[str, Any]) -> None:
    rows = [
        [name, f"{tau:.4f}"]
        for name, tau in result["graphs"].items()
        if collection_in(name) != "tile:xla"
    ]
    if rows:
        print_table(["held-out graph", "tau"], rows)
    show_scores("Cross-validation" + " on SIMULATED data" * result["simulated"], result["scorers"])
    for name, top in result["tile"].items():
        log.info(
            "tile %s slowdown: %.2f %% (a random order: %.2f %%), over %d kernels",
            *(
                name.replace("_", "-"),
                100 * top["slowdown"],
                100 * top["random_order"],
                top["kernels"],
            ),
        )
    if result["std"] is not None:
        log.info(
            "mean %.4f, standard deviation over %d seeds %.4f",
            result["mean"],
            len(result["seeds"]),
            result["std"],
        )
