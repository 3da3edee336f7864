"""A run's `metrics.json`, and its table on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.graph.collections import COLLECTIONS
from pipeline.report.evaluation import (
    Evaluation,
    layout_scores,
    overall,
    show_layout_graphs,
    show_scores,
)
from pipeline.rerank.fitting import FittedReranker
from pipeline.scoring.ranked import RankedTrial
from pipeline.support.progress import log


def run_metrics(
    evaluations: Sequence[Evaluation],
    ranked: Sequence[RankedTrial],
    *,
    simulated: bool,
    trained_on_valid: bool,
    chosen_on_valid: bool,
    paper_protocol: bool,
) -> dict[str, Any]:
    graphs = {name: graph for each in evaluations for name, graph in each.graphs.items()}
    paper = {name: row for each in evaluations for name, row in each.paper_protocol.items()}
    return overall(graphs) | {
        "simulated": simulated,
        "trained_on_valid": trained_on_valid,
        "chosen_on_valid": chosen_on_valid,
        "rerankers": {
            t.fitted.reranker.kind: _about(t.fitted, biased=chosen_on_valid)
            for t in ranked
            if t.fitted
        },
        "strength_on_new_nodes": next((t.strength for t in ranked if t.strength is not None), None),
        "paper_protocol": paper if paper_protocol else None,
        "graphs": graphs,
    }


def _about(fitted: FittedReranker, *, biased: bool) -> dict[str, Any]:
    return {
        "weight": fitted.reranker.weight,
        "weights": fitted.reranker.weights,
        "weights_if_familiar": fitted.reranker.weights_if_familiar,
        "chosen": "chosen out of fold" + ", on graphs that chose the checkpoints too" * biased,
        "out_of_fold": fitted.out_of_fold,
    }


def blend_weights(metrics: Mapping[str, Any]) -> list[str]:
    """One line per case that the blend tells apart. A graph's source is none."""
    cases = {}
    for about in metrics["rerankers"].values():
        for key, architectures in [("weights", "new"), ("weights_if_familiar", "familiar")]:
            for name, weights in about[key].items():
                search = COLLECTIONS[name].search
                case = f"{search} files of {architectures} architectures" if search else name
                cases[case] = ", ".join(f"{part} {w:.2f}" for part, w in weights.items() if w)
    return [f"{case}: {weights}" for case, weights in cases.items()]


def caveat(metrics: Mapping[str, Any]) -> str:
    if metrics["trained_on_valid"]:
        return ", which was trained on"
    if metrics["seen_by_init"]:
        return ", some of which init had trained on"
    return ", on which the checkpoints were chosen" * metrics["chosen_on_valid"]


def show_metrics(metrics: Mapping[str, Any]) -> None:
    if (strength := metrics["strength_on_new_nodes"]) is not None:
        log.info("predict: on unfamiliar nodes, the networks' corrections count %.2f", strength)
    for line in blend_weights(metrics):
        log.info("rerank: the blend for %s", line)
    if not metrics["graphs"]:
        log.warning("evaluate: there are no labelled valid files, so there is no score")
        return
    title = "Validation score" + " on SIMULATED data" * metrics["simulated"]
    show_layout_graphs(layout_scores([metrics["graphs"]]))
    show_scores(title + caveat(metrics), metrics)
    for name, measures in (metrics["paper_protocol"] or {}).items():
        listed = ", ".join(
            f"{key} {value:.4f}" for key, value in measures.items() if key != "score"
        )
        log.info("the paper's protocol, %s: %s", name, listed)
