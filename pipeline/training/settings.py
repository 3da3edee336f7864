"""The `train` config group. `conf/train/default.yaml` explains each key."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from pipeline.graph.collections import Collection
from pipeline.graph.graph import Kind
from pipeline.support.settings import Count, PositiveCount, ProperFraction, settings


@settings
class Recipe:
    """How the networks of one kind, layout or tile, are trained."""

    epochs: PositiveCount
    min_steps: PositiveCount
    graphs: PositiveCount | None
    configs: Annotated[int, Field(ge=2)]
    reuse: Count
    loss: str  # training/losses.py checks the name
    margin: PositiveFloat
    top: Count
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    warmup: ProperFraction
    cosine: bool
    clip: PositiveFloat
    optimizer: Literal["adamw", "muon"]
    clip_each: bool
    l2: NonNegativeFloat


@settings
class ValidationSettings:
    times: Count
    graphs: PositiveCount
    configs: Annotated[int, Field(ge=2)]
    keep_best: bool
    patience: PositiveCount | None

    @property
    def chooses_weights(self) -> bool:
        """Whether the weights depend on the validation graphs."""
        return bool(self.times and (self.keep_best or self.patience))


@settings
class WarmSettings:
    learning_rate: PositiveFloat
    length: PositiveFloat


@settings
class TrainSettings:
    steps: PositiveCount | None
    length: PositiveFloat
    grow: bool
    seeds: PositiveCount
    out_of_fold: bool | Literal["auto"]
    folds: Annotated[int, Field(ge=2)]
    balance: bool
    aim: ProperFraction
    uniform_draws: Count
    validation: ValidationSettings
    per_collection: Literal["joint", "finetune", "separate"]
    finetune: PositiveFloat
    warm: WarmSettings
    nlp_epochs: PositiveCount | None
    random_configs: Annotated[int, Field(ge=2)] | None
    include_valid: bool
    accumulate: PositiveCount
    checkpointing: bool
    precision: Literal["auto", "float32", "bfloat16"]
    threads: PositiveCount
    layout: Recipe
    tile: Recipe

    def recipe(self, kind: Kind) -> Recipe:
        return self.layout if kind == "layout" else self.tile

    def for_collection(self, collection: Collection | None) -> Self:
        """Return the settings of a network that serves one layout collection, or all of them."""
        recipe = self.layout
        if collection and collection.source == "nlp" and self.nlp_epochs:
            recipe = replace(recipe, epochs=self.nlp_epochs)
        if collection and collection.search == "random" and self.random_configs:
            recipe = replace(recipe, configs=self.random_configs)
        return replace(self, layout=recipe)

    def with_recipes(self, **changes: Any) -> Self:
        """Return the settings with those changes to both recipes."""
        return replace(
            self, layout=replace(self.layout, **changes), tile=replace(self.tile, **changes)
        )

    def with_learning_rates_times(self, factor: float) -> Self:
        layout = replace(self.layout, learning_rate=factor * self.layout.learning_rate)
        tile = replace(self.tile, learning_rate=factor * self.tile.learning_rate)
        return replace(self, layout=layout, tile=tile)

    def graphs_per_step(self, kind: Kind, graphs: int) -> int:
        """Return how many of that many training graphs one step reads."""
        recipe = self.recipe(kind)
        if recipe.graphs is None:
            return graphs
        wanted = recipe.graphs * self.accumulate
        if kind == "layout" and recipe.reuse:
            # Learning goes by steps too, so the default recipe does not put a few graphs into one.
            return max(min(wanted, graphs // 2), 1)
        return wanted

    def steps_for(self, kind: Kind, graphs: int) -> int:
        """Return the steps of a network that trains on that many graphs."""
        recipe = self.recipe(kind)
        for_the_epochs = math.ceil(recipe.epochs * graphs / self.graphs_per_step(kind, graphs))
        steps = self.steps or max(recipe.min_steps, for_the_epochs)
        return math.ceil(self.length * steps)
