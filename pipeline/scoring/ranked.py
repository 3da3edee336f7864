"""The outcome of one trial."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.rerank.fitting import FittedReranker
from pipeline.scoring.scored import FinalScores


@dataclass(frozen=True)
class RankedTrial:
    seed: int
    shards: Sequence[FinalScores]
    fitted: FittedReranker | None
