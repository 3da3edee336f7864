"""The `featurize` config group. `conf/featurize/` and `conf/constants.yaml` explain each key."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from pipeline.support.plugins import allowed
from pipeline.support.settings import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    ProperFraction,
    settings,
)

BUILT_IN_GROUPS = ("dots", "frequency", "paired", "physical", "tiling")

Filler = Literal["all", "axes", "none"]


@settings
class Tpu:
    lanes: PositiveCount
    sublanes: PositiveCount
    least_rows: PositiveCount
    packs_rows: bool
    step_bytes: NonNegative


@settings
class Familiarity:
    hops: Count
    enough: Positive
    margin: Fraction


@settings
class TraceLimits:
    depth: Count | None
    nearest: PositiveCount
    most: PositiveCount


@settings
class FrequencySettings:
    trimmed: ProperFraction
    most_copies: PositiveCount | None
    uneven_from: NonNegative
    uneven_in_full: Positive
    enough_configs: NonNegative
    highest_floor: Positive
    usual_floor: Positive
    floor_scatter: NonNegative
    rejected_up_to: float
    steepness: Positive
    least_relative_share: Positive
    least_share: Positive
    rare_below: NonNegative
    common_weight: NonNegative


def _known_groups(switches: dict[str, bool]) -> dict[str, bool]:
    known = [*BUILT_IN_GROUPS, *(name for name, each in allowed().items() if each.is_group)]
    if unknown := sorted(set(switches) - set(known)):
        raise ValueError(f"unknown feature group {unknown[0]}; the groups are {', '.join(known)}")
    return switches


@settings
class FeatureSettings:
    padding: Filler
    encoding: Literal["signed_log", "standard"]
    operand_slots: bool
    protobuf: bool
    groups: Annotated[dict[str, bool], AfterValidator(_known_groups)]
    input_limit: Positive
    familiarity: Familiarity
    tpu: Tpu
    trace: TraceLimits
    frequency: FrequencySettings

    def uses(self, group: str) -> bool:
        return self.groups.get(group, False)

    @property
    def pairs_files(self) -> bool:
        return self.uses("paired") and self.uses("frequency")
