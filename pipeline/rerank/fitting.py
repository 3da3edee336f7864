"""Training a reranker, and choosing its weight in the blend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.arrays import Floats
from pipeline.graph.graph import Kind
from pipeline.metrics import TILE_TOP, competition_score, graph_score, ranking_of
from pipeline.rerank import trees
from pipeline.rerank.options import MIN_GRAPHS_TO_CHOOSE_WEIGHT, RerankSettings
from pipeline.rerank.reranker import Reranker, blended, pair_rows, with_network
from pipeline.rerank.tables import Candidates, layout_names, tile_names

_WEIGHTS = (0, 0.1, 0.2, 0.35, 0.5, 0.75, 1)
_GRADES = 20  # a tile config loses one for every 2 % that it is slower than the shortlist's best
_GRAPHS_PER_CALL = {"layout": 1, "tile": 256}


@dataclass(frozen=True)
class HeldOut:
    """A training graph, scored by networks that did not train on it."""

    collection: str
    fold: int
    load: Callable[[], Candidates]


@dataclass(frozen=True)
class FittedReranker:
    reranker: Reranker
    importance: dict[str, float]
    out_of_fold: dict[str, float]  # the metric by blend weight, where the weight was chosen


@dataclass(frozen=True)
class Fitter:
    kind: Kind
    config_columns: list[str]
    options: RerankSettings
    seed: int

    def fit(self, graphs: Sequence[HeldOut]) -> FittedReranker:
        reranker, importance = self._train(graphs)
        if len(graphs) < MIN_GRAPHS_TO_CHOOSE_WEIGHT:
            return FittedReranker(reranker, importance, {})
        by_weight = self._out_of_fold(graphs)
        best = max(_WEIGHTS, key=by_weight.__getitem__)  # the lowest weight, if several are equal
        listed = {str(weight): score for weight, score in by_weight.items()}
        return FittedReranker(replace(reranker, weight=best), importance, listed)

    def _out_of_fold(self, graphs: Sequence[HeldOut]) -> dict[float, float]:
        results: dict[float, list[tuple[str, float]]] = {weight: [] for weight in _WEIGHTS}
        step = _GRAPHS_PER_CALL[self.kind]
        for fold in sorted({graph.fold for graph in graphs}):
            reranker, _ = self._train([graph for graph in graphs if graph.fold != fold])
            held = [graph for graph in graphs if graph.fold == fold]
            for some in (held[i : i + step] for i in range(0, len(held), step)):
                loaded = [graph.load() for graph in some]
                for graph, table, opinion in zip(
                    some, loaded, reranker.opinions(loaded), strict=True
                ):
                    for weight, scores in results.items():
                        ranking = ranking_of(
                            blended(table, opinion, weight).repeat(table.counts), self.seed
                        )
                        runtime = table.runtime.repeat(table.counts)
                        scores.append((graph.collection, graph_score(self.kind, ranking, runtime)))
        return {weight: competition_score(scores)[0] for weight, scores in results.items()}

    def _train(self, graphs: Sequence[HeldOut]) -> tuple[Reranker, dict[str, float]]:
        options, rng = self.options, np.random.default_rng(self.seed)
        params: dict[str, Any] = {
            "num_iterations": options.trees,
            "num_leaves": options.leaves,
            "learning_rate": options.learning_rate,
            "feature_fraction": 0.3,
            "lambda_l2": 10,
            "max_bin": 63,
            "seed": self.seed % 2**31,
        }
        if self.kind == "layout":
            pairs = min(options.pairs, options.max_rows // len(graphs) + 1)
            parts = [_pairs(graph.load(), pairs, rng) for graph in graphs]
            names = ["network", *layout_names(self.config_columns)]
            names += [f"{name}.difference" for name in names]
            params |= {"objective": "binary", "boost_from_average": False}
            queries = None
        else:
            chosen = rng.permutation(len(graphs))[: options.max_rows // options.shortlist + 1]
            parts = [_graded(graphs[i].load()) for i in chosen]
            names = tile_names(self.config_columns)
            params |= {
                "objective": "lambdarank",
                "lambdarank_truncation_level": TILE_TOP,
                "label_gain": [1.2**grade - 1 for grade in range(_GRADES + 1)],
            }
            queries = np.array([len(labels) for _, labels in parts])
        rows, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        model, gains = trees.train(rows, labels, queries, names, params)
        reranker = Reranker(self.kind, model, options.weight, options.anchors, options.shortlist)
        return reranker, dict(zip(names, gains, strict=True))


def _pairs(graph: Candidates, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Pairs drawn as tau counts them, and whether the first is slower. A tie is a coin toss."""
    mass = graph.counts * ~np.isnan(graph.runtime) + 1e-12
    first, second = rng.choice(len(mass), (2, count), p=mass / mass.sum())
    gap = graph.runtime[first] - graph.runtime[second]
    table = with_network(graph)
    return pair_rows(table[first], table[second]), np.where(
        gap == 0, rng.random(count) < 0.5, gap > 0
    )


def _graded(graph: Candidates) -> tuple[Floats, Floats]:
    runtime = np.nan_to_num(graph.runtime[graph.rows], nan=1e30)
    return graph.features, (_GRADES - 50 * (runtime / runtime.min() - 1)).clip(min=0).round()
