"""Scoring with the fitted LightGBM models, and blending them with the networks and the rules.

- Layout, by options: a config's score is its rank by the networks, plus a correction for each of
  its options. Ranks are what tau counts, and trees that find nothing leave the networks' order.
  Networks err in other ways on architectures that they know, so those have trees of their own.
- Layout, by pairs (pairs.py): off unless `rerank.pairs` is set, as it costs many times what the
  networks do. Results then call it `reranker`, and the one by options `options`.
- Tile: LambdaRank on the networks' best `shortlist` configs. The rest follow in their order.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.graph.graph import Kind
from pipeline.rerank import pairs
from pipeline.rerank.blend import PARTS, Weights, in_order_of, ranks, weights_for
from pipeline.rerank.features import Candidates
from pipeline.rerank.lightgbm_process import predict_trees
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, starts

Scores = dict[str, Floats]  # by scorer; each is (configs,), and lower is faster


@dataclass(frozen=True)
class Reranker(TableSettings):
    kind: Kind
    model: str | None  # LightGBM's text format; for layout it compares pairs of configs
    weight: float  # of the rerankers in the blend; with `weights`, their mean over collections
    anchors: int
    option_model: str | None = None  # for layout: predicts each option's correction
    weights: dict[str, Weights] = field(default_factory=dict)  # by collection, on new architectures
    weights_if_familiar: dict[str, Weights] = field(default_factory=dict)
    familiar_model: str | None = None  # in place of `option_model`, on a familiar architecture

    @property
    def learnt(self) -> list[str]:
        """The parts that it has trees for."""
        models = {"reranker": self.model, "options": self.option_model}
        return [part for part, model in models.items() if model]

    def weights_of(self, collection: str | None, evidence: float, familiarity: float) -> Weights:
        """Of the parts that count for such a graph."""
        new, familiar = (
            weights_for(each or self.weights, collection, evidence)
            for each in (self.weights, self.weights_if_familiar)
        )
        mixed = {part: new[part] + familiarity * (familiar[part] - new[part]) for part in PARTS}
        return {part: weight for part, weight in mixed.items() if weight}

    def blends(
        self, graphs: Sequence[Candidates], collection: str | None, parts: Collection[str]
    ) -> list[Floats]:
        scores = self.part_scores(graphs, parts)
        return [self.blended(*each, collection) for each in zip(graphs, scores, strict=True)]

    def scores(self, graphs: Sequence[Candidates], collection: str | None) -> list[Scores]:
        """The blend beside its learnt parts. Where there is only one, it is `reranker`."""
        return [
            {"network": graph.network, "blend": self.blended(graph, scores, collection)}
            | {
                name: in_order_of(scores[part], graph.rows, graph.network, graph.counts)
                for name, part in zip(("reranker", "options"), self.learnt, strict=False)
            }
            for graph, scores in zip(graphs, self.part_scores(graphs, PARTS), strict=True)
        ]

    def part_scores(self, graphs: Sequence[Candidates], parts: Collection[str]) -> list[Scores]:
        """Each part's own score for each graph's reranked rows."""
        found = [{"network": graph.network[graph.rows], **graph.rule_scores()} for graph in graphs]
        if "reranker" in parts and self.model:
            for scores, own in zip(found, self._by_configs(self.model, graphs), strict=True):
                scores["reranker"] = own
        if "options" in parts and self.option_model:
            for scores, graph in zip(found, graphs, strict=True):
                scores["options"] = self._by_options(self.option_model, graph)
        return found

    def _by_configs(self, model: str, graphs: Sequence[Candidates]) -> list[Floats]:
        if self.kind == "layout":
            return [pairs.against_anchors(model, graph, self.anchors) for graph in graphs]
        gains = predict_trees(model, np.concatenate([graph.features for graph in graphs]))
        return np.split(-gains, starts(np.array([len(graph.rows) for graph in graphs]))[1:-1])

    def _by_options(self, model: str, graph: Candidates) -> Floats:
        assert graph.layouts is not None and graph.options is not None
        rank = ranks(graph.network, graph.counts)
        trees = self.familiar_model if graph.is_familiar else model
        if not trees or not len(graph.options):
            return rank
        return rank + graph.layouts.summed(predict_trees(trees, graph.options))

    def blended(self, graph: Candidates, scores: Scores, collection: str | None) -> Floats:
        weights = self.weights_of(collection, graph.evidence.item(), graph.familiarity.item())
        used = {part: weight for part, weight in weights.items() if part in scores}
        if set(used) <= {"network"}:
            return graph.network
        counts = graph.counts[graph.rows]
        mixed = np.sum(
            [weight * ranks(scores[part], counts) for part, weight in used.items()], axis=0
        )
        return in_order_of(mixed, graph.rows, graph.network, graph.counts)
