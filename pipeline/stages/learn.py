"""Stages 4 to 6 in a row. A run is one trial per kind; cross-validation, one per fold and seed."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.progress import log
from pipeline.stages.cache import Task
from pipeline.stages.config import RunConfig
from pipeline.stages.ensemble import Ensemble, plan_ensemble
from pipeline.stages.featurize import Item
from pipeline.stages.predict import Predicted, plan_out_of_fold, plan_predictions
from pipeline.stages.rerank import Scored, plan_fit, plan_scores, plan_tables
from pipeline.stages.runner import Runner


@dataclass(frozen=True)
class Trial:
    """Training on some graphs of one kind, and scoring others."""

    ensemble: Ensemble
    held_out: Sequence[Predicted]
    predicted: Sequence[Predicted]
    reranker: Task | None
    scored: Sequence[Scored]


def plan_trial(
    config: RunConfig, train: Sequence[Item], targets: Sequence[Item], seed: int
) -> Trial:
    ensemble = plan_ensemble(config, train, seed)
    held_out = plan_out_of_fold(config, ensemble)
    predicted = plan_predictions(config, ensemble, targets)
    reranker = plan_fit(config, held_out, seed) if held_out else None
    scored = [plan_scores(config, each, reranker) for each in predicted]
    return Trial(ensemble, held_out, predicted, reranker, scored)


def learn(runner: Runner, config: RunConfig, trials: Sequence[Trial]) -> bool:
    """Run all trials' tasks together, so that no core idles. Returns whether to go on."""
    members = list({m.task.key: m for trial in trials for m in trial.ensemble.members}.values())
    log.info("train: %d members (member=0 to %d)", len(members), len(members) - 1)
    if config.member is not None:
        if config.member >= len(members):
            log.info("train: there is no member %d, so there is nothing to do", config.member)
        runner.run("train", (member.task for member in members[config.member :][:1]))
        return False
    runner.run("train", (member.task for member in members if not member.base))
    runner.run("train", (member.task for member in members if member.base))
    if config.reaches("predict"):
        runner.run("predict", (p.task for t in trials for p in [*t.held_out, *t.predicted]))
    if config.reaches("rerank"):
        for kind in sorted({t.ensemble.kind for t in trials if not t.reranker}):
            if config.rerank.enabled:
                log.warning(
                    "rerank: fewer than three %s training graphs, so the network is used alone",
                    kind,
                )
        runner.run(
            "rerank (tables)", (table for t in trials for table in plan_tables(config, t.held_out))
        )
        runner.run("rerank (fit)", (trial.reranker for trial in trials if trial.reranker))
        runner.run("rerank", (each.task for trial in trials for each in trial.scored))
    return config.reaches("evaluate")
