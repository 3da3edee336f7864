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
from pipeline.models.trees.lightgbm_process import Gains, Trained, train_trees
from pipeline.rerank.features import Candidates, column_names, plugin_columns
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
    importances: dict[str, Gains]  # by table

    def write(self, folder: Path) -> None:
        write_json(folder / _FITTED, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        found = read_json(folder / _FITTED)
        by_fold = [Reranker(**each) for each in found["by_fold"]]
        return cls(Reranker(**found["reranker"]), by_fold, found["importances"])


@dataclass(frozen=True)
class Fitter:
    kind: Kind
    config_columns: list[str]
    models: Sequence[str]  # the further ones, whose columns the graphs have
    options: RerankSettings
    seed: int

    def fit(self, graphs: Sequence[HeldOut]) -> FittedReranker:
        options = [_option_rows(graph) for graph in graphs if self.kind == "layout"]
        reranker, importances = self._train(graphs, options, None)
        folds = range(max(graph.fold for graph in graphs) + 1)
        by_fold = [self._train(graphs, options, fold)[0] for fold in folds]
        return FittedReranker(reranker, by_fold, importances)

    def _train(
        self, graphs: Sequence[HeldOut], rows: Sequence[_OptionRows], without: int | None
    ) -> tuple[Reranker, dict[str, Gains]]:
        graphs = [graph for graph in graphs if graph.fold != without]
        rows = [each for each in rows if each.fold != without and len(each.labels)]
        trees, gains = dict[str, Any](), {}
        if self.kind == "tile":
            trees["config_trees"], gains["tile configs"] = self._on_shortlists(graphs)
        if rows:
            trained = self._on_options(_one_vote_per_architecture(rows))
            trees["option_trees"], gains["layout options"] = trained
        if familiar := [each for each in rows if each.is_familiar]:
            trees["familiar_trees"], gains["familiar layout options"] = self._on_options(familiar)
        added, how = plugin_columns(self.config_columns), self.options.for_tables
        return Reranker(models=self.models, plugin_columns=added, **how, **trees), gains

    def _on_options(self, graphs: Sequence[_OptionRows]) -> Trained:
        parts = [(graph.columns, graph.labels, graph.weights) for graph in graphs]
        rows, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        params = {"objective": "regression", "boost_from_average": False}
        params |= {"lambda_l2": 30, "min_data_in_leaf": 5, "feature_fraction": 0.7}
        return self._trees(rows, labels, params, weights=weights)

    def _on_shortlists(self, graphs: Sequence[HeldOut]) -> Trained:
        most = self.options.max_rows // self.options.shortlist + 1
        chosen = np.random.default_rng(self.seed).permutation(len(graphs))[:most]
        parts = [_graded(graphs[i].load()) for i in chosen]
        rows, labels = map(np.concatenate, zip(*parts, strict=True))
        params = {
            "objective": "lambdarank",
            "lambdarank_truncation_level": TILE_TOP + 3,  # LightGBM advises a little over the top k
            "label_gain": [1.2**grade - 1 for grade in range(_GRADES + 1)],
            "lambda_l2": 10,
            "feature_fraction": 0.3,
        }
        return self._trees(rows, labels, params, queries=np.array([len(g) for _, g in parts]))

    def _trees(self, rows: Floats, labels: Floats, params: dict[str, Any], **data: Any) -> Trained:
        options, names = self.options, column_names(self.kind, self.config_columns, self.models)
        params |= {"num_iterations": options.trees, "num_leaves": options.leaves, "max_bin": 63}
        params |= {"learning_rate": options.learning_rate, "seed": self.seed % 2**31}
        return train_trees(rows, labels, names, params, **data)


def _option_rows(graph: HeldOut) -> _OptionRows:
    table = graph.load()
    assert table.layouts is not None
    measured = table.counts * ~np.isnan(table.runtime)
    error = weighted_rank(table.runtime, measured) - score_ranks(table.network, measured)
    labels = mean_effects(table.layouts, np.where(measured, error, np.nan))
    share = table.layouts.option_shares
    kept, weights = (share > 0) & (share < 1), graph.weight * _OPTIONS_PER_GROUP * share
    rows = table.columns[kept], labels[kept], weights[kept]
    return _OptionRows(graph.fold, graph.architecture, table.is_familiar, *rows)


def _one_vote_per_architecture(graphs: Sequence[_OptionRows]) -> list[_OptionRows]:
    """Many sizes of one architecture teach no more about new architectures than one graph does."""
    sizes = Counter(graph.architecture for graph in graphs)
    return [replace(each, weights=each.weights / sizes[each.architecture]) for each in graphs]


def _graded(graph: Candidates) -> tuple[Floats, Floats]:
    runtime = np.nan_to_num(graph.runtime[graph.rows], nan=1e30)
    return graph.columns, (_GRADES - 50 * (runtime / runtime.min() - 1)).clip(min=0).round()
