"""Scoring with the fitted LightGBM models.

- Layout, by options: a config's score is its rank by the networks, plus a correction for each of
  its options. Ranks are what tau counts, and trees that find nothing leave the networks' order.
  Networks err in other ways on architectures that they know, so those have trees of their own.
- Layout, by pairs (pairs.py): this compares whole configs. It is off unless `rerank.pairs` is set,
  as it costs many times what the networks do.
- Tile: LambdaRank on the networks' best `shortlist` configs. The rest follow in their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.rerank import pairs
from pipeline.rerank.features import Candidates, candidates
from pipeline.rerank.lightgbm_process import predict_trees
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, score_ranks, starts

TREES = ("config_trees", "option_trees", "familiar_trees")


@dataclass(frozen=True, kw_only=True)
class Reranker(TableSettings):
    """Its trees are in LightGBM's text format."""

    anchors: int
    config_trees: str | None = None  # they read whole configs: tile sizes, or pairs of layouts
    option_trees: str | None = None  # they correct each layout option, on new architectures
    familiar_trees: str | None = None  # the same on familiar architectures

    @property
    def nbytes(self) -> int:
        return sum(len(getattr(self, name) or "") for name in TREES)

    def candidates(
        self, example: Example, network: NetworkScores, prior: Prior, memory: float
    ) -> Candidates:
        return candidates(example, network, prior, self, memory, with_pairs=bool(self.config_trees))

    def scores(self, graphs: Sequence[Candidates]) -> list[list[Floats]]:
        """Per graph, (configs,) by each of its rerankers: that of configs, then that of options."""
        if graphs[0].layouts is None:
            return [[scores] for scores in self._of_kernels(graphs)]
        if not self.config_trees:
            return [[self._by_options(graph)] for graph in graphs]
        return [
            [pairs.against_anchors(self.config_trees, graph, self.anchors), self._by_options(graph)]
            for graph in graphs
        ]

    def _of_kernels(self, graphs: Sequence[Candidates]) -> list[Floats]:
        assert self.config_trees
        gains = predict_trees(self.config_trees, np.concatenate([g.features for g in graphs]))
        ends, found = starts(np.array([len(graph.rows) for graph in graphs]))[1:-1], []
        for graph, shortlisted in zip(graphs, np.split(-gains, ends), strict=True):
            found.append(graph.network - graph.network.min() + shortlisted.max() + 1)
            found[-1][graph.rows] = shortlisted
        return found

    def _by_options(self, graph: Candidates) -> Floats:
        assert graph.layouts is not None and graph.options is not None
        rank = score_ranks(graph.network, graph.counts)
        trees = self.familiar_trees if graph.is_familiar else self.option_trees
        if not trees or not len(graph.options):
            return rank
        return rank + graph.layouts.summed(predict_trees(trees, graph.options))
