"""`importances.parquet`: which columns each LightGBM model of a run reads."""

from collections.abc import Iterator, Sequence

import polars as pl
import torch

from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import RERANKERS
from pipeline.models.network import Boosted
from pipeline.models.registry import declared
from pipeline.rerank.fitting import FittedReranker

_SCHEMA = {"scorer": pl.String, "trees": pl.String, "column": pl.String, "gain": pl.Float64}


def importances(results: Sequence[Result]) -> pl.DataFrame:
    """LightGBM's total gain for each column, and its share of those trees' gain; largest first."""
    rows = [
        (scorer, trees, column, gain)
        for result in results
        for scorer, by_trees in _gains(result)
        for trees, gains in by_trees.items()
        for column, gain in gains.items()
    ]
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    table = table.group_by("scorer", "trees", "column", maintain_order=True).sum()
    share = (pl.col("gain") / pl.col("gain").sum().over("scorer", "trees")).fill_nan(0)
    order = "scorer", "trees", -pl.col("gain")
    return table.with_columns(share=share).sort(*order, maintain_order=True)


def _gains(result: Result) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    if result.reranker:
        yield RERANKERS[0], FittedReranker.read(result.reranker.folder).importances
    for name, model in result.trial.models.items():
        if not declared(model.config.model).has_weights:
            for member in (member for member in model.members if member.fold is None):
                trees = result.networks[member].load(torch.device("cpu"))
                assert isinstance(trees, Boosted)
                yield name, trees.importances
