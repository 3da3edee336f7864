"""Training the reranker for one kind of graph, on scores that were made out of fold."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeline.graph.effects import mean_effects
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP
from pipeline.rerank import pairs
from pipeline.rerank.features import OPTION_COLUMNS, Candidates, layout_names, tile_names
from pipeline.rerank.lightgbm_process import Trained, train_trees
from pipeline.rerank.reranker import Reranker
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import Floats, score_ranks, weighted_rank
from pipeline.support.files import read_json, write_json

_GRADES = 20  # a tile config loses one for every 2 % that it is slower than the shortlist's best
_OPTIONS_PER_GROUP = 5  # about; so that rows weigh about 1
_FITTED = "reranker.json"


@dataclass(frozen=True)
class HeldOut:
    """A training graph, scored by networks that did not train on it."""

    architecture: str
    fold: int
    load: Callable[[], Candidates]
    weight: float = 1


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
class FittedReranker:
    reranker: Reranker
    by_fold: list[Reranker]  # each was trained without that fold, and scores it
    importance: dict[str, dict[str, float]]  # LightGBM's total gain, by model and column

    def write(self, folder: Path) -> None:
        write_json(folder / _FITTED, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        found = read_json(folder / _FITTED)
        by_fold = [Reranker(**each) for each in found["by_fold"]]
        return cls(Reranker(**found["reranker"]), by_fold, found["importance"])


@dataclass(frozen=True)
class Fitter:
    kind: Kind
    config_columns: list[str]
    options: RerankSettings
    seed: int

    def fit(self, graphs: Sequence[HeldOut]) -> FittedReranker:
        options = [_option_rows(graph) for graph in graphs if self.kind == "layout"]
        reranker, importance = self._train(graphs, options, None)
        folds = range(max(graph.fold for graph in graphs) + 1)
        by_fold = [self._train(graphs, options, fold)[0] for fold in folds]
        return FittedReranker(reranker, by_fold, importance)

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
        trees, importance = dict[str, Any](), {}
        if options.compares_configs(self.kind):
            on_configs = self._on_pairs if self.kind == "layout" else self._on_shortlists
            trained = on_configs(graphs, params | {"feature_fraction": 0.3})
            trees["config_trees"], importance[str(self.kind)] = trained
        if rows:
            trained = _on_options(_one_vote_per_architecture(rows), params)
            trees["option_trees"], importance["layout options"] = trained
        if familiar := [each for each in rows if each.is_familiar]:
            trees["familiar_trees"], _ = _on_options(familiar, params)
        return Reranker(anchors=options.anchors, **options.for_tables, **trees), importance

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
            "lambdarank_truncation_level": TILE_TOP + 3,  # LightGBM advises a little over the top k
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
    error = weighted_rank(table.runtime, measured) - score_ranks(table.network, measured)
    labels = mean_effects(table.layouts, np.where(measured, error, np.nan))
    share = table.layouts.option_shares
    kept, weights = (share > 0) & (share < 1), graph.weight * _OPTIONS_PER_GROUP * share
    rows = table.options[kept], labels[kept], weights[kept]
    return _OptionRows(graph.fold, graph.architecture, table.is_familiar, *rows)


def _one_vote_per_architecture(graphs: Sequence[_OptionRows]) -> list[_OptionRows]:
    """Many sizes of one architecture teach no more about new architectures than one graph does."""
    sizes = Counter(graph.architecture for graph in graphs)
    return [replace(each, weights=each.weights / sizes[each.architecture]) for each in graphs]


def _on_options(graphs: Sequence[_OptionRows], params: dict[str, Any]) -> Trained:
    parts = [(graph.columns, graph.labels, graph.weights) for graph in graphs]
    rows, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    params = params | {"objective": "regression", "boost_from_average": False}
    params |= {"lambda_l2": 30, "min_data_in_leaf": 5, "feature_fraction": 0.7}
    return train_trees(rows, labels, OPTION_COLUMNS, params, weights=weights)


def _graded(graph: Candidates) -> tuple[Floats, Floats]:
    runtime = np.nan_to_num(graph.runtime[graph.rows], nan=1e30)
    return graph.features, (_GRADES - 50 * (runtime / runtime.min() - 1)).clip(min=0).round()
