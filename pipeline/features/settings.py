"""The `featurize` config group. `conf/featurize/` and `conf/constants.yaml` explain each key."""

from typing import Annotated, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat

from pipeline.support.plugins import allowed_plugins
from pipeline.support.settings import Count, Fraction, PositiveCount, ProperFraction, settings

BUILT_IN_GROUPS = ("alignment", "dots", "frequency", "paired", "physical", "repeats", "tiling")

Filler = Literal["all", "axes", "none"]


@settings
class Tpu:
    lanes: PositiveCount
    sublanes: PositiveCount
    least_rows: PositiveCount
    packs_rows: bool
    step_bytes: NonNegativeFloat


@settings
class Familiarity:
    hops: Count
    enough: PositiveFloat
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
    uneven_from: NonNegativeFloat
    uneven_in_full: PositiveFloat
    enough_configs: NonNegativeFloat
    highest_floor: PositiveFloat
    usual_floor: PositiveFloat
    floor_scatter: NonNegativeFloat
    rejected_up_to: float
    steepness: PositiveFloat
    least_relative_share: PositiveFloat
    least_share: PositiveFloat
    rare_below: NonNegativeFloat
    common_weight: NonNegativeFloat


def _check_group_names(switches: dict[str, bool]) -> dict[str, bool]:
    plugins = [name for name, plugin in allowed_plugins().items() if plugin.is_group]
    known = [*BUILT_IN_GROUPS, *plugins]
    if unknown := sorted(set(switches) - set(known)):
        raise ValueError(f"unknown feature group {unknown[0]}; the groups are {', '.join(known)}")
    return switches


@settings
class FeatureSettings:
    padding: Filler
    encoding: Literal["signed_log", "standard"]
    operand_slots: bool
    protobuf: bool
    groups: Annotated[dict[str, bool], AfterValidator(_check_group_names)]
    input_limit: PositiveFloat
    familiarity: Familiarity
    tpu: Tpu
    trace: TraceLimits
    frequency: FrequencySettings

    def uses(self, group: str) -> bool:
        return self.groups.get(group, False)

    @property
    def pairs_files(self) -> bool:
        return self.uses("paired") and self.uses("frequency")
