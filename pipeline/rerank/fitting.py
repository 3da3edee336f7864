"""Training the rerankers of one kind, and choosing the blend's weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.effects import Effects
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP
from pipeline.rerank import pairs
from pipeline.rerank.blend import (
    PARTS,
    BlendFitter,
    Ranked,
    Weights,
    collection_by_candidates,
    ranks,
)
from pipeline.rerank.features import OPTION_COLUMNS, Candidates, layout_names, tile_names
from pipeline.rerank.lightgbm_process import Trained, train_trees
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import Floats, fixed_sample

_GRADES = 20  # a tile config loses one for every 2 % that it is slower than the shortlist's best
_GRAPHS_PER_CALL = {"layout": 1, "tile": 256}
_MOST_TO_WEIGH = {"layout": 400, "tile": 1500}  # graphs; more would change the weights little
_OPTION_LEAVES = 6


@dataclass(frozen=True)
class HeldOut:
    """A training graph, scored by networks that did not train on it."""

    collection: str
    fold: int
    load: Callable[[], Candidates]
    weight: float = 1
    effects: Callable[[], Effects] | None = None
    effects_weight: float = 0
    may_choose: bool = True  # the blend's weights


@dataclass(frozen=True)
class FittedReranker:
    reranker: Reranker
    importance: dict[str, dict[str, float]]  # by model and column
    out_of_fold: dict[str, dict[str, float]]  # by collection: each part alone, and the blend
    by_fold: list[Reranker]  # each trained without that fold, and with the same weights


@dataclass(frozen=True)
class Fitter:
    kind: Kind
    config_columns: list[str]
    features: FeatureSettings
    options: RerankSettings
    ensemble: int  # the number of networks that score a new graph
    seed: int

    def fit(self, graphs: Sequence[HeldOut]) -> FittedReranker:
        reranker, importance = self._train(graphs)
        by_fold = [
            self._train([graph for graph in graphs if graph.fold != fold])[0]
            for fold in range(max(graph.fold for graph in graphs) + 1)
        ]
        held = self._out_of_fold([g for g in graphs if g.may_choose] or graphs, by_fold)
        weights, scores = {}, {}
        for name in (name for name, each in COLLECTIONS.items() if each.kind == self.kind):
            weights[name] = default = self._default_weights(name, reranker)
            if name in held:
                fitter = BlendFitter(self.kind, held[name], self.ensemble, self.seed)
                weights[name] = fitter.choose(default)
                alone = {part: fitter.score({"network": 0, part: 1}) for part in default}
                scores[name] = alone | {"blend": fitter.score(weights[name])}
        # A source without graphs of its own then gets the weights that were chosen for the other.
        sources = {COLLECTIONS[name].source for name in held}
        weights = {
            name: each for name, each in weights.items() if COLLECTIONS[name].source in sources
        }
        share = np.mean([sum(each[part] for part in reranker.learnt) for each in weights.values()])
        final, *by_fold = (
            replace(each, weight=float(share), weights=weights) for each in [reranker, *by_fold]
        )
        return FittedReranker(final, importance, scores, by_fold)

    def _default_weights(self, collection: str, reranker: Reranker) -> Weights:
        """Each rule counts on its own ground only, and only if its features are switched on."""
        search, weight = COLLECTIONS[collection].search, self.options.weight
        rule, group = {
            "default": ("counting", "frequency"),
            "random": ("padding", "physical"),
            None: ("padding", "tiling"),
        }[search]
        weights = {part: weight / len(reranker.learnt) for part in reranker.learnt}
        if self.features.uses(group):
            weights[rule] = min(self.options.rule_weight, 1 - weight)
        return {"network": max(1 - sum(weights.values()), 0)} | weights

    def _out_of_fold(
        self, graphs: Sequence[HeldOut], by_fold: Sequence[Reranker]
    ) -> dict[str, list[Ranked]]:
        found: dict[str, list[Ranked]] = {}
        step = _GRAPHS_PER_CALL[self.kind]
        weighed = [graphs[i] for i in sorted(fixed_sample(len(graphs), _MOST_TO_WEIGH[self.kind]))]
        for fold, reranker in enumerate(by_fold):
            held = [graph for graph in weighed if graph.fold == fold]
            for some in (held[i : i + step] for i in range(0, len(held), step)):
                tables = [graph.load() for graph in some]
                for graph, table, parts in zip(
                    some, tables, reranker.part_scores(tables, PARTS), strict=True
                ):
                    name = collection_by_candidates(graph.collection, float(table.evidence[0]))
                    found.setdefault(name, []).append(_ranked(table, parts))
        return found

    def _train(self, graphs: Sequence[HeldOut]) -> tuple[Reranker, dict[str, dict[str, float]]]:
        options = self.options
        params: dict[str, Any] = {
            "num_iterations": options.trees,
            "num_leaves": options.leaves,
            "learning_rate": options.learning_rate,
            "lambda_l2": 10,
            "max_bin": 63,
            "seed": self.seed % 2**31,
        }
        model, importance = None, {}
        if options.compares_configs(self.kind):
            on_configs = self._on_pairs if self.kind == "layout" else self._on_shortlists
            model, importance[str(self.kind)] = on_configs(
                graphs, params | {"feature_fraction": 0.3}
            )
        reranker = Reranker(self.kind, model, options.weight, options.anchors, **options.for_tables)
        if additive := [graph for graph in graphs if graph.effects_weight]:
            option_model, importance["layout options"] = _on_options(
                additive, params, options.small_effect
            )
            reranker = replace(reranker, option_model=option_model)
        return reranker, importance

    def _on_pairs(self, graphs: Sequence[HeldOut], params: dict[str, Any]) -> Trained:
        count, rng = min(self.options.pairs, self.options.max_rows // len(graphs) + 1), self._rng()
        parts = [pairs.sampled(g.load(), int(np.ceil(count * g.weight)), rng) for g in graphs]
        rows, labels = map(np.concatenate, zip(*parts, strict=True))
        names = ["network", *layout_names(self.config_columns)]
        names += [f"{name}.difference" for name in names]
        params |= {"objective": "binary", "boost_from_average": False}
        return train_trees(rows, labels, names, params)

    def _on_shortlists(self, graphs: Sequence[HeldOut], params: dict[str, Any]) -> Trained:
        most = self.options.max_rows // self.options.shortlist + 1
        parts = [_graded(graphs[i].load()) for i in self._rng().permutation(len(graphs))[:most]]
        rows, labels = map(np.concatenate, zip(*parts, strict=True))
        params |= {
            "objective": "lambdarank",
            "lambdarank_truncation_level": TILE_TOP,
            "label_gain": [1.2**grade - 1 for grade in range(_GRADES + 1)],
        }
        queries = np.array([len(grades) for _, grades in parts])
        return train_trees(rows, labels, tile_names(self.config_columns), params, queries=queries)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def _on_options(graphs: Sequence[HeldOut], params: dict[str, Any], small: float) -> Trained:
    """An option counts for less if its effect is unsure, or its graph's runtime is not additive."""
    parts = []
    for graph in graphs:
        table = graph.load()
        assert graph.effects and table.layouts is not None and table.options is not None
        configs, effects = table.layouts, graph.effects()
        varies = configs.option_counts[configs.option_group] > 1
        kept = varies & (configs.option_totals(configs.counts) > 0) & ~np.isnan(effects.effect)
        sure = 1 / (1 + (effects.error / (effects.effect + small)) ** 2)
        weight = graph.weight * graph.effects_weight * sure[kept]
        parts.append((table.options[kept], np.log1p(effects.effect[kept] / small), weight))
    rows, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    params = params | {
        "objective": "regression",
        "num_leaves": min(params["num_leaves"], _OPTION_LEAVES + len(rows) // 2000),
        "min_data_in_leaf": 5,
        "feature_fraction": 0.7,
        "monotone_constraints": list(OPTION_COLUMNS.values()),
    }
    return train_trees(rows, labels, list(OPTION_COLUMNS), params, weights=weights)


def _ranked(graph: Candidates, parts: Scores) -> Ranked:
    counts = graph.counts[graph.rows]
    first_row = np.cumsum(graph.counts) - graph.counts
    # A fold whose other graphs have no effects has no option model, and so no scores.
    parts = {"options": np.zeros(len(counts))} | parts
    single = [] if graph.single is None else list(graph.single[:, graph.rows])
    return Ranked(
        parts={part: ranks(scores, counts).repeat(counts) for part, scores in parts.items()},
        single=[ranks(scores, counts).repeat(counts) for scores in single],
        runtime=graph.runtime.repeat(graph.counts),
        reranked=first_row[graph.rows].repeat(counts),
    )


def _graded(graph: Candidates) -> tuple[Floats, Floats]:
    runtime = np.nan_to_num(graph.runtime[graph.rows], nan=1e30)
    return graph.features, (_GRADES - 50 * (runtime / runtime.min() - 1)).clip(min=0).round()
