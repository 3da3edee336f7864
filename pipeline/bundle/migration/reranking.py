"""The layout reranker of formats 1 to 4, where it differs from today's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.ensemble.score_table import RERANKER
from pipeline.features.example import Example
from pipeline.graph.effects import as_runtimes, fit_effects, subtract_best_option
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import predict_trees
from pipeline.rerank.features import RerankTable, build_rerank_table
from pipeline.rerank.reranker import Reranker
from pipeline.support.arrays import Floats

RERANKERS = (RERANKER, "options")  # before format 4, a bundle could have two; see pairs.py
_ADDITIVE_COLUMNS = 16


@dataclass(frozen=True)
class OptionReranker:
    """It has one set of trees for new architectures, and one for familiar ones."""

    if_new: Reranker
    if_familiar: Reranker
    robust_fit: bool = False  # the networks' option effects were fitted by least absolute error
    is_additive: bool = False  # before format 3, the one set of trees predicted whole effects

    @property
    def nbytes(self) -> int:
        return self.if_new.nbytes + self.if_familiar.nbytes

    @property
    def models(self) -> Sequence[str]:
        return self.if_new.models

    def rerank(
        self,
        example: Example,
        network: NetworkScores,
        further: Sequence[Floats],
        prior: Prior,
        memory: float,
    ) -> Floats:
        if self.is_additive and not self.if_new.trees:
            return network.scores
        candidates = self.describe(example, network, prior).with_further_models(further)
        if self.is_additive:
            return self._sum_effects(candidates)
        reranker = self.if_familiar if network.familiarity > 0.5 else self.if_new
        return reranker.score([candidates])[0]

    def describe(self, example: Example, network: NetworkScores, prior: Prior) -> RerankTable:
        settings = self.if_new
        graph = build_rerank_table(example, network, prior, settings, settings.plugin_columns)
        if self.robust_fit and settings.trees:
            runtimes = as_runtimes(network.scores)[graph.rows]
            fit = fit_effects(example.take(graph.rows).layouts, runtimes)
            effects = subtract_best_option(example.frequencies.configs, fit) / settings.small_effect
            graph.columns[:, 0] = np.log1p(effects).round(3)
        return graph

    def _sum_effects(self, graph: RerankTable) -> Floats:
        trees = self.if_new.trees
        assert graph.layouts is not None and trees
        if not len(graph.columns):
            return np.zeros(len(graph.counts))
        effects = np.expm1(predict_trees(trees, graph.columns[:, :_ADDITIVE_COLUMNS]))
        return graph.layouts.sum_by_config(self.if_new.small_effect * effects)
