"""The outcome of one trial, and the table of its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.formats.score_table import write_scores
from pipeline.rerank.fitting import FittedReranker
from pipeline.scoring.scored import FinalScores


@dataclass(frozen=True)
class RankedTrial:
    seed: int
    strength: float | None  # of the networks' corrections on new nodes, if they have shrinkage
    shards: Sequence[FinalScores]
    fitted: FittedReranker | None
    out_of_fold: Sequence[FinalScores]  # the training graphs', if they were asked for


def write_trials(path: Path, trials: Sequence[RankedTrial]) -> None:
    parts = (
        shard.rows().with_columns(seed=trial.seed)
        for trial in trials
        for shard in [*trial.out_of_fold, *trial.shards]
    )
    write_scores(path, parts)
