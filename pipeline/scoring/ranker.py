"""From featurized graphs to scores: an ensemble of networks, then perhaps a reranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.arrays import Floats
from pipeline.features.example import Example
from pipeline.models.network import Network
from pipeline.rerank.reranker import Reranker, reranked
from pipeline.scoring.networks import ensemble_scores


@dataclass(frozen=True)
class Ranker:
    networks: Sequence[Network[Any]]
    reranker: Reranker | None

    def scores(self, examples: Sequence[Example], memory: float) -> list[Floats]:
        """The final score of each example's configs, which must be distinct."""
        network = ensemble_scores(self.networks, examples, memory)
        reranker = self.reranker if self.reranker and self.reranker.weight else None
        features = self.networks[0].inputs.features
        return [each.blend for each in reranked(reranker, examples, network, features, memory)]
