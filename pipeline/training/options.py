"""The `train` config group. `conf/train/default.yaml` explains each key."""

import math
from typing import Annotated, Literal

from pydantic import Field

from pipeline.graph.graph import Kind
from pipeline.settings import (
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    ProperFraction,
    settings,
)


@settings
class Recipe:
    """How the networks of one kind, layout or tile, are trained."""

    epochs: PositiveCount
    nlp_epochs: PositiveCount | None
    min_steps: PositiveCount
    graphs: PositiveCount
    configs: Annotated[int, Field(ge=2)]
    reuse: Count
    loss: Literal["hinge", "logistic", "listmle"]
    margin: Positive
    top: Count
    learning_rate: Positive
    weight_decay: NonNegative
    warmup: ProperFraction
    cosine: bool
    clip: Positive


@settings
class TrainSettings:
    steps: PositiveCount | None
    seeds: PositiveCount
    folds: Annotated[int, Field(ge=2)]
    per_collection: Literal["joint", "finetune", "separate"]
    finetune: Positive
    include_valid: bool
    accumulate: PositiveCount
    checkpointing: bool
    precision: Literal["auto", "float32", "bfloat16"]
    threads: PositiveCount
    layout: Recipe
    tile: Recipe

    def recipe(self, kind: Kind) -> Recipe:
        return self.layout if kind == "layout" else self.tile

    def steps_for(self, kind: Kind, graphs: int, collection: str | None = None) -> int:
        recipe = self.recipe(kind)
        epochs = (":nlp:" in (collection or "") and recipe.nlp_epochs) or recipe.epochs
        scaled = math.ceil(epochs * graphs / (recipe.graphs * self.accumulate))
        return self.steps or max(recipe.min_steps, scaled)
