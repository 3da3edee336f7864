"""Training the rerankers of one kind, and choosing the blend's weights."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from pipeline.features.settings import FeatureSettings
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.effects import mean_effects
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP
from pipeline.rerank import pairs
from pipeline.rerank.blend import (
    PARTS,
    BlendFitter,
    Ranked,
    Weights,
    ranks,
)
from pipeline.rerank.features import OPTION_COLUMNS, Candidates, layout_names, tile_names
from pipeline.rerank.lightgbm_process import Trained, train_trees
from pipeline.rerank.reranker import Reranker, Scores
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import Floats, fixed_sample, weighted_rank

_GRADES = 20  # a tile config loses one for every 2 % that it is slower than the shortlist's best
_GRAPHS_PER_CALL = {"layout": 1, "tile": 256}
_MOST_TO_WEIGH = {"layout": 400, "tile": 1500}  # graphs; more would change the weights little
_OPTIONS_PER_GROUP = 5  # about; so that rows weigh about 1

Case = tuple[str | None, bool]  # the search that the candidates look like; and if it is familiar


@dataclass(frozen=True)
class HeldOut:
    """A training graph, scored by networks that did not train on it."""

    collection: str
    architecture: str
    fold: int
    load: Callable[[], Candidates]
    weight: float = 1
    may_choose: bool = True  # the blend's weights


@dataclass(frozen=True)
class _OptionRows:
    """Of one `HeldOut`. A label is how far the networks misplace the configs with that option."""

    fold: int
    architecture: str
    is_familiar: bool
    columns: Floats
    labels: Floats
    weights: Floats


@dataclass(frozen=True)
class _Scored:
    """A `HeldOut`, with each part's ranks."""

    collection: str
    architecture: str
    case: Case
    ranked: Ranked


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
    seed: int

    def fit(self, graphs: Sequence[HeldOut]) -> FittedReranker:
        options = [_option_rows(graph) for graph in graphs if self.kind == "layout"]
        reranker, importance = self._train(graphs, options, None)
        by_fold = [
            self._train(graphs, options, fold)[0]
            for fold in range(max(graph.fold for graph in graphs) + 1)
        ]
        held = self._out_of_fold([g for g in graphs if g.may_choose] or graphs, by_fold)
        searches = {name: c.search for name, c in COLLECTIONS.items() if c.kind == self.kind}
        by_case: dict[Case, Weights] = {
            case: self._weights(case, reranker, [each for each in held if each.case == case])
            for case in product(set(searches.values()), [False, True])
        }
        new, familiar = (
            {name: by_case[search, known] for name, search in searches.items()}
            for known in (False, self.kind == "layout")
        )
        share = np.mean([sum(each[part] for part in reranker.learnt) for each in new.values()])
        final, *by_fold = (
            replace(each, weight=float(share), weights=new, weights_if_familiar=familiar)
            for each in [reranker, *by_fold]
        )
        return FittedReranker(final, importance, self._scores(held, by_case), by_fold)

    def _weights(self, case: Case, reranker: Reranker, held: Sequence[_Scored]) -> Weights:
        """The n sizes of a new architecture count as one graph."""
        default, sizes = (
            self._default_weights(case, reranker),
            Counter(g.architecture for g in held),
        )
        graphs = [each.ranked for each in held]
        if self.kind == "layout" and not case[1]:
            graphs = [replace(each.ranked, weight=1 / sizes[each.architecture]) for each in held]
        return BlendFitter(self.kind, graphs, self.seed).choose(default) if held else default

    def _default_weights(self, case: Case, reranker: Reranker) -> Weights:
        """A rule counts on its own ground, if its features are on and the architecture is new."""
        (search, familiar), weight = case, self.options.weight
        rules, group = {
            "default": (["counting", "untrained"], "frequency"),
            "random": (["padding", "untrained"], "physical"),
            None: (["padding"], "tiling"),
        }[search]
        weights = {part: weight / len(reranker.learnt) for part in reranker.learnt}
        if self.features.uses(group):
            share = 0 if familiar else min(self.options.rule_weight, 1 - weight)
            weights |= dict.fromkeys(rules, share / len(rules))
        return {"network": max(1 - sum(weights.values()), 0)} | weights

    def _scores(
        self, held: Sequence[_Scored], weights: Mapping[Case, Weights]
    ) -> dict[str, dict[str, float]]:
        found: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for graph in held:
            blend, fitter = weights[graph.case], BlendFitter(self.kind, [graph.ranked], self.seed)
            for name, each in ({part: {part: 1.0} for part in blend} | {"blend": blend}).items():
                found[graph.collection][name].append(fitter.score(each))
        return {name: {k: fmean(v) for k, v in parts.items()} for name, parts in found.items()}

    def _out_of_fold(self, graphs: Sequence[HeldOut], by_fold: Sequence[Reranker]) -> list[_Scored]:
        found, step = [], _GRAPHS_PER_CALL[self.kind]
        weighed = [graphs[i] for i in sorted(fixed_sample(len(graphs), _MOST_TO_WEIGH[self.kind]))]
        for fold, reranker in enumerate(by_fold):
            held = [graph for graph in weighed if graph.fold == fold]
            for some in (held[i : i + step] for i in range(0, len(held), step)):
                tables = [graph.load() for graph in some]
                for graph, table, parts in zip(
                    some, tables, reranker.part_scores(tables, PARTS), strict=True
                ):
                    search = "default" if table.evidence[0] > 0.5 else "random"
                    case = None if self.kind == "tile" else search, table.is_familiar
                    ranked = _ranked(table, parts)
                    found.append(_Scored(graph.collection, graph.architecture, case, ranked))
        return found

    def _train(
        self, graphs: Sequence[HeldOut], rows: Sequence[_OptionRows], without: int | None
    ) -> tuple[Reranker, dict[str, dict[str, float]]]:
        graphs, options = [graph for graph in graphs if graph.fold != without], self.options
        rows = [each for each in rows if each.fold != without and len(each.labels)]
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
        if rows:
            model, importance["layout options"] = _on_options(_as_one_each(rows), params)
            reranker = replace(reranker, option_model=model)
        if familiar := [each for each in rows if each.is_familiar]:
            reranker = replace(reranker, familiar_model=_on_options(familiar, params)[0])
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


def _option_rows(graph: HeldOut) -> _OptionRows:
    table = graph.load()
    assert table.layouts is not None and table.options is not None
    measured = table.counts * ~np.isnan(table.runtime)
    error = weighted_rank(table.runtime, measured) - ranks(table.network, measured)
    labels = mean_effects(table.layouts, np.where(measured, error, np.nan))
    share = table.layouts.option_shares
    kept, weights = (share > 0) & (share < 1), graph.weight * _OPTIONS_PER_GROUP * share
    return _OptionRows(
        graph.fold,
        graph.architecture,
        table.is_familiar,
        table.options[kept],
        labels[kept],
        weights[kept],
    )


def _as_one_each(graphs: Sequence[_OptionRows]) -> list[_OptionRows]:
    """For new architectures: the n sizes of one teach no more about those than one graph does."""
    sizes = Counter(graph.architecture for graph in graphs)
    return [replace(each, weights=each.weights / sizes[each.architecture]) for each in graphs]


def _on_options(graphs: Sequence[_OptionRows], params: dict[str, Any]) -> Trained:
    parts = [(graph.columns, graph.labels, graph.weights) for graph in graphs]
    rows, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    params = params | {
        "objective": "regression",
        "lambda_l2": 30,
        "min_data_in_leaf": 5,
        "boost_from_average": False,
        "feature_fraction": 0.7,
    }
    return train_trees(rows, labels, OPTION_COLUMNS, params, weights=weights)


def _ranked(graph: Candidates, parts: Scores) -> Ranked:
    counts = graph.counts[graph.rows]
    first_row = np.cumsum(graph.counts) - graph.counts
    # A fold whose other graphs vary no option has no option model, and so no scores.
    parts = {"options": np.zeros(len(counts))} | parts
    return Ranked(
        parts={part: ranks(scores, counts).repeat(counts) for part, scores in parts.items()},
        runtime=graph.runtime.repeat(graph.counts),
        reranked=first_row[graph.rows].repeat(counts),
    )


def _graded(graph: Candidates) -> tuple[Floats, Floats]:
    runtime = np.nan_to_num(graph.runtime[graph.rows], nan=1e30)
    return graph.features, (_GRADES - 50 * (runtime / runtime.min() - 1)).clip(min=0).round()
