"""The layout rerankers and the blend of older bundles, where they differ from today's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.ensemble.blend import Blend, Weights, comparable, shortlisted
from pipeline.ensemble.score_table import BLEND, FIRST, RERANKERS, ScoreTable
from pipeline.features.example import Example
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.effects import as_runtimes, fit_effects
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import COPY_COLUMNS, Candidates, fitted_rows, over_the_best
from pipeline.rerank.lightgbm_process import predict_trees
from pipeline.rerank.reranker import Reranker
from pipeline.support.arrays import Floats

_OPTION_COLUMNS = 16


@dataclass(frozen=True)
class EarlyReranker:
    reranker: Reranker
    robust_fit: bool  # the networks' option effects were fitted by least absolute error
    is_additive: bool  # before format 3 the trees read no copies, and predicted whole effects

    @property
    def nbytes(self) -> int:
        return self.reranker.nbytes

    def candidates(
        self, example: Example, network: NetworkScores, prior: Prior, memory: float
    ) -> Candidates:
        found = self.reranker.candidates(example, network, prior, memory)
        assert found.options is not None
        if self.robust_fit and self.reranker.option_trees:
            rows = fitted_rows(example.layouts, self.reranker)
            fit = fit_effects(example.take(rows).layouts, as_runtimes(network.scores)[rows])
            effects = over_the_best(example, fit) / self.reranker.small_effect
            found.options[:, 0] = np.log1p(effects).round(3)
        if self.is_additive:
            return replace(found, features=found.features[:, : -len(COPY_COLUMNS)])
        return found

    def scores(self, graphs: Sequence[Candidates]) -> list[list[Floats]]:
        if not self.is_additive:
            return self.reranker.scores(graphs)
        by_pairs = replace(self.reranker, option_trees=None).scores(graphs)
        return [[*s[:-1], *self._by_options(g)] for g, s in zip(graphs, by_pairs, strict=True)]

    def _by_options(self, graph: Candidates) -> list[Floats]:
        assert graph.layouts is not None and graph.options is not None
        if not (trees := self.reranker.option_trees):
            return [] if self.reranker.config_trees else [graph.network]
        if not len(graph.options):
            return [np.zeros(len(graph.rows))]
        effects = np.expm1(predict_trees(trees, graph.options[:, :_OPTION_COLUMNS]))
        return [graph.layouts.summed(self.reranker.small_effect * effects)]


@dataclass(frozen=True)
class StandardScoreBlend:
    """Format 1 blends the standardised scores of the networks and one reranker."""

    weight: float  # of the reranker
    shortlist: int | None

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights:
        return {RERANKERS[0]: self.weight} if self.weight else {}

    def completed(self, table: ScoreTable, collection: str | None) -> ScoreTable:
        alone = {name: {FIRST: 1.0} for name in COLLECTIONS}
        completed = Blend(alone, alone, [FIRST], self.shortlist).completed(table, collection)
        if not self.weight:
            return completed
        network, configs = table.scores[FIRST], shortlisted(table, [FIRST], self.shortlist)
        parts = comparable(table, [FIRST, RERANKERS[0]], configs, "score")
        mixed = (1 - self.weight) * parts[FIRST] + self.weight * parts[RERANKERS[0]]
        final = mixed.max() + 1 + network - network[configs].max()  # these follow the shortlist
        final[configs] = mixed
        return completed.with_scores({BLEND: final})
