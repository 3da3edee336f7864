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
    width_by_graphs = {4: 48, 500: 96} if kind == "layout" else {500: 64, 5000: 96}
    width = np.interp(np.log(graphs), np.log(list(width_by_graphs)), list(width_by_graphs.values()))
    return {"width": 16 * round(width / 16), "pooled": 32}


def find_default_model(models: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the first of these `model` sections that is of this model, or the packaged one."""
    packaged = packaged_conf("model/shared")
    return dict(next((model for model in models if model["name"] == packaged["name"]), packaged))


def find_prior(models: Iterable[Mapping[str, Any]]) -> Prior:
    """Return the coefficients of the untrained model that stands beside these `model` sections."""
    return parse(Prior, find_default_model(models)["prior"], "model.prior")


def make_student_settings(
    teachers: Iterable[Mapping[str, Any]], width: int, rounds: int, *, attention: bool
) -> dict[str, Any]:
    """Return a small network's `model` section, with its teachers' prior and shrinkage."""
    teacher = find_default_model(teachers)
    inherited = {key: teacher[key] for key in ("prior", "strength_on_new_nodes", "caution")}
    size = {"width": width, "rounds": rounds, "attention": attention}
    if not attention:
        size["pooled"] = 0  # that head reads the other candidates too
    return find_default_model([]) | inherited | size
