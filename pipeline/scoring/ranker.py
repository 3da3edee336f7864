"""From featurized graphs to scores: an ensemble of networks, then perhaps a reranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.arrays import Floats
from pipeline.features.example import Example
from pipeline.features.rules import RULES
from pipeline.models.network import Network
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.rerank.tables import candidates, trust_in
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
        features, reranker = self.networks[0].inputs.features, self.reranker
        if not reranker:
            return network
        trusts = {trust_in(example, features) for example in examples}
        parts = {part for trust in trusts for part in reranker.parts_in_use(collection, trust)}
        if not parts:
            return network
        tables = [
            candidates(example, scores, features, reranker.shortlist, memory, parts)
            for example, scores in zip(examples, network, strict=True)
        ]
        return reranker.blends(tables, collection, parts)

    def by_scorer(self, example: Example, collection: str | None, memory: float) -> Scores:
        """The final score beside its parts', also those that have no weight in it."""
        network = member_scores(self.networks, [example], memory)[0].mean(axis=0)
        if not (reranker := self.reranker):
            return {"network": network, "blend": network}
        features, parts = self.networks[0].inputs.features, [*RULES, *reranker.learnt]
        table = candidates(example, network, features, reranker.shortlist, memory, parts)
        return reranker.scores([table], collection)[0]
