"""All that a run has made, once it is evaluated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from pipeline.features.settings import FeatureSettings
from pipeline.graph.graph import Kind
from pipeline.graph.prune import PruneSettings
from pipeline.rerank.fitting import FittedReranker
from pipeline.scoring.ranked import RankedTrial
from pipeline.scoring.scored import FinalScores
from pipeline.scoring.stored import StoredBundle
from pipeline.support.plugins import allowed
from pipeline.training.member import Member, TrainedNetwork, Trial


@dataclass(frozen=True)
class FinishedRun:
    prune: PruneSettings
    features: FeatureSettings
    seed: int
    simulated: bool
    sample_ids: Sequence[str]  # of the data's sample_submission.csv
    published_in_full: Sequence[str]  # the collections of which the data has every file
    trials: Sequence[Trial]  # one per kind
    networks: Mapping[Member, TrainedNetwork]
    ranked: Sequence[RankedTrial]  # per trial
    metrics: Mapping[str, Any]
    reproduction: Mapping[str, Any] | None
    init: StoredBundle | None  # that its networks started from

    @property
    def shards(self) -> list[FinalScores]:
        return [shard for trial in self.ranked for shard in trial.shards]

    @property
    def out_of_fold(self) -> list[FinalScores]:
        return [shard for trial in self.ranked for shard in trial.out_of_fold]

    @property
    def strengths(self) -> list[float | None]:
        return [trial.strength for trial in self.ranked]

    @property
    def rerankers(self) -> dict[Kind, FittedReranker]:
        pairs = zip(self.trials, self.ranked, strict=True)
        return {trial.kind: ranked.fitted for trial, ranked in pairs if ranked.fitted}

    @cached_property
    def key(self) -> object:
        return [
            [self.prune, self.features, self.simulated],
            self.init and [self.init.simulated, sorted(self.init.trained_on or ["unknown"])],
            [plugin.digest for plugin in allowed().values()],
            [(member.name, member.model, network) for member, network in self.networks.items()],
            [self.strengths, self.rerankers, [shard.key for shard in self.shards]],
        ]

    def curves(self) -> pl.DataFrame:
        return pl.concat(
            network.curve().select(
                pl.lit(member.name).alias("member"), "step", "loss", "valid_score"
            )
            for member, network in self.networks.items()
        )
