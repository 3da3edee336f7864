"""`importances.parquet`: which columns each LightGBM model of a run reads."""

from collections.abc import Iterator, Sequence

import polars as pl
import torch

from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import RERANKER
from pipeline.models.network import Boosted
from pipeline.models.registry import find_model

_SCHEMA = {"scorer": pl.String, "trees": pl.String, "column": pl.String, "gain": pl.Float64}


def list_importances(results: Sequence[Result]) -> pl.DataFrame:
    """Return each column's total gain and its share of those trees' gain, from the largest down."""
    rows = []
    for result in results:
        for scorer, gains_by_trees in _read_gains(result):
            for trees, gains in gains_by_trees.items():
                rows += [(scorer, trees, column, gain) for column, gain in gains.items()]
    table = pl.DataFrame(rows, _SCHEMA, orient="row")
    table = table.group_by("scorer", "trees", "column", maintain_order=True).sum()
    share = (pl.col("gain") / pl.col("gain").sum().over("scorer", "trees")).fill_nan(0)
    table = table.with_columns(share=share)
    return table.sort("scorer", "trees", -pl.col("gain"), maintain_order=True)


def _read_gains(result: Result) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    if result.reranker:
        yield RERANKER, result.reranker.importances
    for member, network in result.networks.items():
        if not find_model(member.model).has_weights:
            trees = network.load(torch.device("cpu"))
            assert isinstance(trees, Boosted)
            yield member.model_name, trees.importances
