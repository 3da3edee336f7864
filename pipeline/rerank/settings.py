"""The `rerank` config group. `conf/rerank/lightgbm.yaml` explains each key."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from pipeline.support.settings import PositiveCount, settings


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    """These settings decide the reranker's columns. A fitted reranker keeps them."""

    shortlist: Annotated[int, Field(ge=5, le=10_000)]  # LightGBM ranks no larger group
    small_effect: PositiveFloat
    fitted_configs: PositiveCount

    @property
    def table_settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(TableSettings)}


@settings
class RerankSettings(TableSettings):
    enabled: bool
    rules: bool
    trees: PositiveCount
    leaves: Annotated[int, Field(ge=2, le=4096)]
    learning_rate: PositiveFloat
    max_rows: PositiveCount
