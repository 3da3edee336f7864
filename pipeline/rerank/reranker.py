"""Scoring with the fitted reranker. It stacks: its columns include every model's ranks.

- Layout: a config's score is its rank by the first model, plus a correction for each of its
  options. Ranks are what tau counts, and trees that find nothing leave that model's order.
- Tile: LambdaRank reorders the first model's best `shortlist` configs. The rest follow them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import predict_trees
from pipeline.rerank.features import RerankTable, build_rerank_table
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, score_ranks, starts


@dataclass(frozen=True, kw_only=True)
class Reranker(TableSettings):
    trees: str | None  # in LightGBM's text format; None if there was nothing to learn from
    models: Sequence[str]  # the further models whose scores it reads
    plugin_columns: Sequence[str]  # that it reads of a layout graph

    @property
    def nbytes(self) -> int:
        return len(self.trees or "")

    def rerank(
        self,
        example: Example,
        network: NetworkScores,
        further: Sequence[Floats],
        prior: Prior,
        memory: float,
    ) -> Floats:
        """Return one graph's (configs,) scores, from the first model's and the further models'."""
        candidates = build_rerank_table(example, network, prior, self, self.plugin_columns)
        return self.score([candidates.with_further_models(further)])[0]

    def score(self, graphs: Sequence[RerankTable]) -> list[Floats]:
        """Return (configs,) scores for each of these graphs, which are of one kind."""
        if graphs[0].layouts is None:
            return self._score_kernels(graphs)
        return [self._score_layouts(graph) for graph in graphs]

    def _score_layouts(self, graph: RerankTable) -> Floats:
        assert graph.layouts is not None
        rank = score_ranks(graph.network, graph.counts)
        if not self.trees or not len(graph.columns):
            return rank
        corrections = predict_trees(self.trees, graph.columns)  # (options,)
        return rank + graph.layouts.sum_by_config(corrections)

    def _score_kernels(self, kernels: Sequence[RerankTable]) -> list[Floats]:
        if not self.trees:
            return [kernel.network for kernel in kernels]
        # One call serves all kernels, since each call is a trip to LightGBM's process.
        relevance = predict_trees(self.trees, np.concatenate([k.columns for k in kernels]))
        bounds = starts(np.array([len(kernel.rows) for kernel in kernels]))
        all_scores = []
        for kernel, shortlist in zip(kernels, np.split(-relevance, bounds[1:-1]), strict=True):
            scores = kernel.network - kernel.network.min() + shortlist.max() + 1
            scores[kernel.rows] = shortlist
            all_scores.append(scores)
        return all_scores
