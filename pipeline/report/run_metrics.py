"""A run's `metrics.json`, and its table on the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.progress import log
from pipeline.report.evaluation import Evaluation, overall, show_scores
from pipeline.rerank.fitting import FittedReranker
from pipeline.rerank.options import MIN_GRAPHS_TO_CHOOSE_WEIGHT
from pipeline.scoring.ranked import RankedTrial


def run_metrics(
    evaluations: Sequence[Evaluation],
    ranked: Sequence[RankedTrial],
    *,
    simulated: bool,
    trained_on_valid: bool,
    paper_protocol: bool,
) -> dict[str, Any]:
    graphs = {name: graph for each in evaluations for name, graph in each.graphs.items()}
    paper = {name: row for each in evaluations for name, row in each.paper_protocol.items()}
    return overall(graphs) | {
        "simulated": simulated,
        "trained_on_valid": trained_on_valid,
        "rerankers": {t.fitted.reranker.kind: _about(t.fitted) for t in ranked if t.fitted},
        "paper_protocol": paper if paper_protocol else None,
        "graphs": graphs,
    }


def _about(fitted: FittedReranker) -> dict[str, Any]:
    how = f"fixed, below {MIN_GRAPHS_TO_CHOOSE_WEIGHT} training graphs"
    return {
        "weight": fitted.reranker.weight,
        "chosen": "chosen out of fold" if fitted.out_of_fold else how,
        "out_of_fold": fitted.out_of_fold,
    }


def show_metrics(metrics: Mapping[str, Any]) -> None:
    for kind, about in metrics["rerankers"].items():
        log.info("rerank: the %s blend weight is %g (%s)", kind, about["weight"], about["chosen"])
    if not metrics["graphs"]:
        log.warning("evaluate: there are no labelled valid files, so there is no score")
        return
    title = "Validation score" + " on SIMULATED data" * metrics["simulated"]
    show_scores(title + ", which was trained on" * metrics["trained_on_valid"], metrics["scorers"])
    for name, measures in (metrics["paper_protocol"] or {}).items():
        listed = ", ".join(
            f"{key} {value:.4f}" for key, value in measures.items() if key != "score"
        )
        log.info("the paper's protocol, %s: %s", name, listed)
