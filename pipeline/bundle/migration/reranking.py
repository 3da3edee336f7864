"""The layout rerankers and the blend of older bundles, where they differ from today's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.bundle.migration.pairs import PairReranker
from pipeline.ensemble.blend import Blend, Weights, comparable, shortlisted
from pipeline.ensemble.score_table import BLEND, FIRST, RERANKER, ScoreTable
from pipeline.features.example import Example
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.effects import as_runtimes, fit_effects, over_the_best
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import predict_trees
from pipeline.rerank.features import Candidates, candidates
from pipeline.rerank.reranker import Reranker
from pipeline.support.arrays import Floats

_OPTION_COLUMNS = 16


@dataclass(frozen=True)
class EarlyReranker:
    by_options: Reranker
    by_pairs: PairReranker | None
    robust_fit: bool  # the networks' option effects were fitted by least absolute error
    is_additive: bool  # before format 3 the trees predicted whole effects
    models = ()
    scorers = (RERANKER, "options")

    @property
    def nbytes(self) -> int:
        return self.by_options.nbytes + (len(self.by_pairs.trees) if self.by_pairs else 0)

    def rerank(
        self,
        example: Example,
        network: NetworkScores,
        further: Sequence[Floats],
        prior: Prior,
        memory: float,
    ) -> list[Floats]:
        found = [self.by_pairs.scores(example, network.scores, memory)] if self.by_pairs else []
        how = self.by_options
        if self.is_additive and not how.option_trees:
            return {RERANKER: (found or [network.scores])[0]}
        graph = self.candidates(example, network, prior)
        return dict(
            zip(
                self.scorers,
                [*found, self._summed(graph) if self.is_additive else how.scores([graph])[0]],
            )
        )

    def candidates(self, example: Example, network: NetworkScores, prior: Prior) -> Candidates:
        how = self.by_options
        graph = candidates(example, network, prior, how, ())
        if self.robust_fit and how.option_trees:
            runtimes = as_runtimes(network.scores)[graph.rows]
            fit = fit_effects(example.take(graph.rows).layouts, runtimes)
            effects = over_the_best(example.frequencies.configs, fit) / how.small_effect
            graph.columns[:, 0] = np.log1p(effects).round(3)
        return graph

    def _summed(self, graph: Candidates) -> Floats:
        trees = self.by_options.option_trees
        assert graph.layouts is not None and trees
        if not len(graph.columns):
            return np.zeros(len(graph.counts))
        effects = np.expm1(predict_trees(trees, graph.columns[:, :_OPTION_COLUMNS]))
        return graph.layouts.summed(self.by_options.small_effect * effects)


@dataclass(frozen=True)
class StandardScoreBlend:
    """Format 1 blends the standardised scores of the networks and one reranker."""

    weight: float  # of the reranker
    shortlist: int | None

    def weights_of(self, table: ScoreTable, collection: str | None) -> Weights:
        return {RERANKER: self.weight} if self.weight else {}

    def apply(self, table: ScoreTable, collection: str | None) -> ScoreTable:
        alone = {name: {FIRST: 1.0} for name in COLLECTIONS}
        completed = Blend(alone, alone, [FIRST], self.shortlist).apply(table, collection)
        if not self.weight:
            return completed
        network, configs = table.scores[FIRST], shortlisted(table, [FIRST], self.shortlist)
        parts = comparable(table, [FIRST, RERANKER], configs, "score")
        mixed = (1 - self.weight) * parts[FIRST] + self.weight * parts[RERANKER]
        final = mixed.max() + 1 + network - network[configs].max()  # these follow the shortlist
        final[configs] = mixed
        return completed.with_scores({BLEND: final})
