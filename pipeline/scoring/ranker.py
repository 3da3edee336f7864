"""From featurized graphs to scores: an ensemble of networks, then perhaps a reranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.arrays import Floats
from pipeline.features.example import Example
from pipeline.models.network import Network
from pipeline.rerank.reranker import Reranker
from pipeline.rerank.tables import candidates
from pipeline.scoring.networks import member_scores


@dataclass(frozen=True)
class Ranker:
    networks: Sequence[Network[Any]]
    reranker: Reranker | None

    def scores(
        self, examples: Sequence[Example], collection: str | None, memory: float
    ) -> list[Floats]:
        """The final score of each example's configs, which must be distinct."""
        network = [each.mean(axis=0) for each in member_scores(self.networks, examples, memory)]
        if not self.reranker or not (parts := self.reranker.parts_in_use()):
            return network
        features, shortlist = self.networks[0].inputs.features, self.reranker.shortlist
        tables = [
            candidates(example, scores, features, shortlist, memory, parts)
            for example, scores in zip(examples, network, strict=True)
        ]
        return [each["blend"] for each in self.reranker.scores(tables, collection, parts)]
