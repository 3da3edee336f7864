"""Scoring with the fitted reranker. It stacks: its columns include every useful model's ranks.

- Layout: a config's score is its rank by the first model, plus a correction for each of its
  options. Ranks are what tau counts, and trees that find nothing leave that model's order. Models
  err in other ways on architectures that they know, so those have trees of their own.
- Tile: LambdaRank on the first model's best `shortlist` configs. The rest follow in its order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.features.example import Example
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import predict_trees
from pipeline.rerank.features import Candidates, candidates
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, score_ranks, starts

TREES = ("config_trees", "option_trees", "familiar_trees")


@dataclass(frozen=True, kw_only=True)
class Reranker(TableSettings):
    """Its trees are in LightGBM's text format."""

    models: Sequence[str] = field(default_factory=list)  # the further models whose scores it reads
    plugin_columns: Sequence[str] = field(default_factory=list)  # that it reads of a layout graph
    config_trees: str | None = None  # they read a kernel's configs
    option_trees: str | None = None  # they correct each layout option, on new architectures
    familiar_trees: str | None = None  # the same on familiar architectures

    scorers = ("reranker",)

    @property
    def nbytes(self) -> int:
        return sum(len(getattr(self, name) or "") for name in TREES)

    def rerank(
        self,
        example: Example,
        network: NetworkScores,
        further: Sequence[Floats],
        prior: Prior,
        memory: float,
    ) -> dict[str, Floats]:
        found = candidates(example, network, prior, self, self.plugin_columns)
        return {"reranker": self.scores([found.stacked(further)])[0]}

    def scores(self, graphs: Sequence[Candidates]) -> list[Floats]:
        """Per graph, (configs,)."""
        if graphs[0].layouts is None:
            return self._of_kernels(graphs)
        return [self._by_options(graph) for graph in graphs]

    def _of_kernels(self, graphs: Sequence[Candidates]) -> list[Floats]:
        assert self.config_trees
        gains = predict_trees(self.config_trees, np.concatenate([g.columns for g in graphs]))
        ends, found = starts(np.array([len(graph.rows) for graph in graphs]))[1:-1], []
        for graph, shortlisted in zip(graphs, np.split(-gains, ends), strict=True):
            found.append(graph.network - graph.network.min() + shortlisted.max() + 1)
            found[-1][graph.rows] = shortlisted
        return found

    def _by_options(self, graph: Candidates) -> Floats:
        assert graph.layouts is not None
        rank = score_ranks(graph.network, graph.counts)
        trees = self.familiar_trees if graph.is_familiar else self.option_trees
        if not trees or not len(graph.columns):
            return rank
        return rank + graph.layouts.summed(predict_trees(trees, graph.columns))
