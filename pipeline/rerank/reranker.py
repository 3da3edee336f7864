"""Scoring with fitted rerankers, and blending them with the networks and the rules."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats, starts
from pipeline.graph.graph import Kind
from pipeline.rerank import pairs, trees
from pipeline.rerank.blend import PARTS, Weights, in_order_of, ranks, weights_for
from pipeline.rerank.option_rows import SMALL_EFFECT
from pipeline.rerank.tables import Candidates, standardised

Scores = dict[str, Floats]  # by scorer; each is (configs,), and lower is faster


@dataclass(frozen=True)
class Reranker:
    kind: Kind
    model: str | None  # LightGBM's text format; for layout it compares pairs of configs
    weight: float  # of the rerankers in the blend; with `weights`, their mean over collections
    anchors: int
    shortlist: int
    option_model: str | None = None  # for layout: predicts each option's effect
    weights: dict[str, Weights] | None = None  # by collection; bundles of format 1 have none

    @property
    def learnt(self) -> list[str]:
        """The parts that it has trees for."""
        models = {"reranker": self.model, "options": self.option_model}
        return [part for part, model in models.items() if model]

    def parts_in_use(self, collection: str | None, trust: float) -> set[str]:
        """Those beside the networks that count for such a graph."""
        if self.weights is None:
            return {"reranker"} if self.weight else set()
        weights = weights_for(self.weights, collection, trust)
        return {part for part, weight in weights.items() if weight} - {"network"}

    def blends(
        self, graphs: Sequence[Candidates], collection: str | None, parts: Collection[str]
    ) -> list[Floats]:
        said = self.opinions(graphs, parts)
        return [self._blended(*each, collection) for each in zip(graphs, said, strict=True)]

    def scores(self, graphs: Sequence[Candidates], collection: str | None) -> list[Scores]:
        """The blend beside its learnt parts. Where there is only one, it is `reranker`."""
        return [
            {"network": graph.network, "blend": self._blended(graph, said, collection)}
            | {
                name: in_order_of(said[part], graph.rows, graph.network, graph.counts)
                for name, part in zip(("reranker", "options"), self.learnt, strict=False)
            }
            for graph, said in zip(graphs, self.opinions(graphs, PARTS), strict=True)
        ]

    def opinions(self, graphs: Sequence[Candidates], parts: Collection[str]) -> list[Scores]:
        """Each part's own score for each graph's reranked rows."""
        found = [{"network": graph.network[graph.rows], **graph.rule_scores()} for graph in graphs]
        if "reranker" in parts and self.model:
            for said, scores in zip(found, self._by_configs(self.model, graphs), strict=True):
                said["reranker"] = scores
        if "options" in parts and self.option_model:
            for said, graph in zip(found, graphs, strict=True):
                said["options"] = self._by_options(self.option_model, graph)
        return found

    def _by_configs(self, model: str, graphs: Sequence[Candidates]) -> list[Floats]:
        if self.kind == "layout":
            return [pairs.against_anchors(model, graph, self.anchors) for graph in graphs]
        gains = trees.predict(model, np.concatenate([graph.features for graph in graphs]))
        return np.split(-gains, starts(np.array([len(graph.rows) for graph in graphs]))[1:-1])

    def _by_options(self, model: str, graph: Candidates) -> Floats:
        assert graph.layouts is not None and graph.options is not None
        if not len(graph.options):
            return np.zeros(len(graph.rows))
        return graph.layouts.summed(SMALL_EFFECT * np.expm1(trees.predict(model, graph.options)))

    def _blended(self, graph: Candidates, said: Scores, collection: str | None) -> Floats:
        if self.weights is None:
            return _standard_blend(graph, said["reranker"], self.weight)
        weights = weights_for(self.weights, collection, float(graph.trust[0]))
        used = {part: weight for part, weight in weights.items() if weight and part in said}
        if set(used) <= {"network"}:
            return graph.network
        counts = graph.counts[graph.rows]
        mixed = np.sum(
            [weight * ranks(said[part], counts) for part, weight in used.items()], axis=0
        )
        return in_order_of(mixed, graph.rows, graph.network, graph.counts)


def _standard_blend(graph: Candidates, opinion: Floats, weight: float) -> Floats:
    """Format 1: a weighted mean of standard scores. Configs off the shortlist follow in order."""
    counts, network = graph.counts[graph.rows], graph.network[graph.rows]
    mixed = (1 - weight) * standardised(network, counts) + weight * standardised(opinion, counts)
    scores = mixed.max() + 1 + graph.network - network.max()
    scores[graph.rows] = mixed
    return np.asarray(scores)
