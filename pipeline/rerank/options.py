"""The `rerank` config group. `conf/rerank/lightgbm.yaml` explains each key."""

from typing import Annotated

from pydantic import Field

from pipeline.graph.graph import Kind
from pipeline.settings import Count, Fraction, Positive, PositiveCount, settings

_MAX_ROWS_PER_QUERY = 10_000  # LightGBM's limit for lambdarank


@settings
class RerankSettings:
    enabled: bool
    weight: Fraction
    rule_weight: Fraction
    trees: PositiveCount
    leaves: Annotated[int, Field(ge=2, le=4096)]
    learning_rate: Positive
    pairs: Count
    max_rows: PositiveCount
    anchors: PositiveCount
    shortlist: Annotated[int, Field(ge=5, le=_MAX_ROWS_PER_QUERY)]

    def compares_configs(self, kind: Kind) -> bool:
        """Whether a reranker reads whole configs, and not only options."""
        return kind == "tile" or self.pairs > 0
