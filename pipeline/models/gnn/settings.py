"""The settings of `model=shared`. `conf/model/shared.yaml` explains each key."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from pipeline.graph.graph import Kind
from pipeline.support.settings import (
    Count,
    Fraction,
    PositiveCount,
    ProperFraction,
    packaged_conf,
    parse,
    settings,
)


@settings
class BranchPrior:
    padded_flops: NonNegativeFloat
    padded_bytes: NonNegativeFloat
    moved_bytes: NonNegativeFloat
    rejected: NonNegativeFloat
    rarity: NonNegativeFloat
    per_group: NonNegativeFloat
    per_node: NonNegativeFloat
    chance: Fraction


@settings
class Prior:
    output: BranchPrior
    operands: BranchPrior
    copy_mismatch: NonNegativeFloat
    copy_edge: NonNegativeFloat
    chance_if_kept: Fraction
    chance_if_paired_kept: Fraction
    contracted_exponent: Fraction
    gain: NonNegativeFloat
    limit: PositiveFloat


@settings
class Settings:
    width: PositiveCount
    rounds: Count
    attention: bool
    operand_messages: bool
    pooled: Count
    dropout: ProperFraction
    strength_on_new_nodes: Fraction
    caution: NonNegativeFloat
    prior: Prior


def auto_settings(kind: Kind, graphs: int) -> dict[str, Any]:
    """The width grows with the log of the number of graphs. Its top is a judgement."""
    counts, widths = ([4, 500], [48, 96]) if kind == "layout" else ([500, 5000], [64, 96])
    width = 16 * round(np.interp(np.log(graphs), np.log(counts), widths) / 16)
    return {"width": width, "pooled": 32}


def default_among(models: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The first of these `model` sections that is of this model, or else the packaged one."""
    packaged = packaged_conf("model/shared")
    return dict(next((each for each in models if each["name"] == packaged["name"]), packaged))


def prior_among(models: Iterable[Mapping[str, Any]]) -> Prior:
    """The coefficients of the untrained model that stands beside these `model` sections."""
    return parse(Prior, default_among(models)["prior"], "model.prior")


def student_of(
    teachers: Iterable[Mapping[str, Any]], width: int, rounds: int, *, attention: bool
) -> dict[str, Any]:
    """The `model` section of a small network, with the prior and the shrinkage of its teachers."""
    teacher = default_among(teachers)
    inherited = {key: teacher[key] for key in ("prior", "strength_on_new_nodes", "caution")}
    own = {"width": width, "rounds": rounds, "attention": attention}
    own |= {} if attention else {"pooled": 0}  # that head reads the other candidates too
    return default_among([]) | inherited | own
