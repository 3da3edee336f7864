"""The `compress` config group. `conf/compress/default.yaml` explains each key."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from pipeline.support.settings import Count, Fraction, PositiveCount, ProperFraction, settings

Method = Literal["distill", "connections", "channels", "layers", "int8", "qat", "kmeans"]
_QUANTISERS = {"int8", "qat", "kmeans"}


def _check_order(chain: list[Method]) -> list[Method]:
    if "distill" in chain[1:]:
        raise ValueError("distill trains a new network, so it must come first")
    if _QUANTISERS & set(chain[:-1]):
        raise ValueError("int8, qat or kmeans must come last, as any later step would undo it")
    return chain


@settings
class StudentSettings:
    width: PositiveCount
    rounds: Count
    independent: bool


@settings
class TeachingSettings:
    temperature: PositiveFloat
    teacher_weight: Fraction
    unlabelled: bool
    configs: Annotated[int, Field(ge=2)]


@settings
class WeightPruningSettings:
    connections: ProperFraction
    channels: ProperFraction
    layers: PositiveCount
    iterations: PositiveCount


@settings
class CompressSettings:
    chain: Annotated[list[Method], Field(min_length=1), AfterValidator(_check_order)]
    tolerance: NonNegativeFloat
    compare: bool
    finetune: NonNegativeFloat
    clusters: Annotated[int, Field(ge=2, le=256)]
    student: StudentSettings
    teaching: TeachingSettings
    weight_pruning: WeightPruningSettings

    @property
    def gives_independent_scores(self) -> bool:
        """An independent student learns from the teacher's cost model, and is judged by it."""
        return self.chain[0] == "distill" and self.student.independent
