"""Training the reranker for one kind of graph, on scores that were made out of fold."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.graph.effects import mean_effects
from pipeline.graph.graph import Kind
from pipeline.models.trees.lightgbm_process import Gains, train_trees
from pipeline.rerank.features import RerankTable, column_names, plugin_columns
from pipeline.rerank.reranker import Reranker
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import Floats, score_ranks, weighted_rank
from pipeline.support.files import read_json, write_json

_SMALL_SLOWDOWN = 0.003  # a tile config's grade is linear up to about this, and then logarithmic
_BEST_GRADE = 12
_OPTIONS_PER_GROUP = 5  # about; so that a layout row weighs about 1
_FILE = "reranker.json"

_PARAMETERS: dict[Kind, dict[str, Any]] = {
    "layout": {
        "objective": "regression",
        "boost_from_average": False,
        "lambda_l2": 30,
        "min_data_in_leaf": 5,
        "feature_fraction": 0.7,
        "max_bin": 63,
    },
    "tile": {
        "objective": "lambdarank",
        "label_gain": list(range(_BEST_GRADE + 1)),  # by default, only the top grades would count
        "feature_fraction": 0.2,
        "min_data_in_leaf": 10,
        "max_bin": 255,
    },
}
_TREE_NAMES = {"layout": "layout options", "tile": "tile configs"}  # in importances.parquet


class Rows(NamedTuple):
    """What one held-out graph teaches: a row per layout option, or per shortlisted tile config."""

    columns: Floats  # (rows, columns)
    labels: Floats  # (rows,)
    weights: Floats  # (rows,)


@dataclass(frozen=True)
class FittedReranker:
    reranker: Reranker
    by_fold: list[Reranker]  # each was trained without that fold, and scores it
    importances: dict[str, Gains]

    def write(self, folder: Path) -> None:
        write_json(folder / _FILE, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_json(folder / _FILE)
        by_fold = [Reranker(**fields) for fields in stored["by_fold"]]
        return cls(Reranker(**stored["reranker"]), by_fold, stored["importances"])


def fit_reranker(
    kind: Kind,
    folds: Sequence[Sequence[Rows]],
    config_columns: Sequence[str],
    further_models: Sequence[str],
    settings: RerankSettings,
    seed: int,
) -> FittedReranker:
    """Train the trees on all folds, and once more without each fold."""
    names = column_names(kind, config_columns, further_models)

    def train(left_out: int | None) -> tuple[Reranker, Gains]:
        graphs = [rows for number, fold in enumerate(folds) if number != left_out for rows in fold]
        trees, gains = _train_trees(kind, graphs, names, settings, seed)
        reranker = Reranker(
            trees=trees,
            models=further_models,
            plugin_columns=plugin_columns(config_columns),
            **settings.table_settings,
        )
        return reranker, gains

    reranker, gains = train(None)
    by_fold = [train(fold)[0] for fold in range(len(folds))]
    return FittedReranker(reranker, by_fold, {_TREE_NAMES[kind]: gains})


def _train_trees(
    kind: Kind, graphs: Sequence[Rows], names: Sequence[str], settings: RerankSettings, seed: int
) -> tuple[str | None, Gains]:
    if not any(len(rows.labels) for rows in graphs):
        return None, {}
    parameters = _PARAMETERS[kind] | {
        "num_iterations": settings.trees,
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "seed": seed % 2**31,
    }
    trees, gains, _ = train_trees(
        np.concatenate([rows.columns for rows in graphs]),
        names,
        parameters,
        labels=np.concatenate([rows.labels for rows in graphs]),
        weights=np.concatenate([rows.weights for rows in graphs]),
        group_sizes=[len(rows.labels) for rows in graphs if len(rows.labels)],
    )
    return trees, gains


def label_rows(graph: RerankTable, runtime: Floats, weight: float) -> Rows:
    """Label a held-out graph's rows by its (configs,) runtimes. A noisy graph has less weight."""
    if graph.layouts is None:
        return _label_shortlist(graph.columns, runtime[graph.rows])
    # An option's label is how far the first model misplaces the configs that choose it.
    measured = np.where(np.isnan(runtime), 0, graph.counts)
    error = weighted_rank(runtime, measured) - score_ranks(graph.network, measured)
    labels = mean_effects(graph.layouts, np.where(measured, error, np.nan))
    share = graph.layouts.option_shares
    varies = (share > 0) & (share < 1)
    weights = weight * _OPTIONS_PER_GROUP * share
    return Rows(graph.columns[varies], labels[varies], weights[varies])


def _label_shortlist(columns: Floats, runtime: Floats) -> Rows:
    """A tile config's label is a grade, which falls with its slowdown from the shortlist's best.

    The scale stretches the small slowdowns, since the picks are decided among those.
    """
    is_measured = ~np.isnan(runtime)
    log_slowdown = np.log(runtime[is_measured] / np.fmin.reduce(runtime))
    grades_lost = np.round(2 * np.arcsinh(log_slowdown / _SMALL_SLOWDOWN))
    labels = np.maximum(_BEST_GRADE - grades_lost, 0)
    return Rows(columns[is_measured], labels, np.ones(len(labels)))
