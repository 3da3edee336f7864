"""The scorers that need no training: two simple rules, and the untrained default model."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pipeline.features.example import Example, option_choices
from pipeline.features.frequency import OUTPUT
from pipeline.features.settings import FeatureSettings
from pipeline.features.tensors import full_tile_padding
from pipeline.features.tile_sizes import compute_covers, tile_costs
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import BY_CHANCE
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import untrained_scores
from pipeline.support.arrays import Floats

UNTRAINED = "untrained"
RULES = ("counting", "padding", UNTRAINED)
BASELINES = (BY_CHANCE, *RULES)  # what stands beside every score
# The feature groups that each rule stands for. An ablation of one removes its rules too.
_GROUPS = {
    "layout": {
        "counting": ["frequency"],
        "padding": ["physical"],
        UNTRAINED: ["frequency", "physical"],
    },
    "tile": {UNTRAINED: ["tiling"]},
}


def rule_scores(example: Example, prior: Prior, rules: Sequence[str] = RULES) -> dict[str, Floats]:
    """A kernel has one rule, which stands for all: bytes moved, plus a fixed cost per step."""
    if example.kind == "tile":
        return dict.fromkeys(rules, tile_costs(example, *compute_covers(example)).log_time)
    by_name: dict[str, Callable[[Example], Floats]] = {
        "counting": counting,
        "padding": padding,
        UNTRAINED: partial(untrained_scores, prior=prior),
    }
    return {rule: by_name[rule](example) for rule in rules}


def rules_for(kind: Kind, features: FeatureSettings) -> list[str]:
    """Return the rules that may join the blend."""
    return [rule for rule, groups in _GROUPS[kind].items() if all(map(features.uses, groups))]


def counting(example: Example) -> Floats:
    """Return the sum over groups of 1 + r for a rare option, and of 0.05 r for another.

    r is the log of the share of the group's commonest output layout over that of the chosen one.
    An option is rare below 0.15 of an even share.
    """
    frequencies = example.frequencies
    settings = example.features.frequency
    rarity = frequencies.rarity(OUTPUT)
    is_rare = frequencies.share < settings.rare_below * frequencies.even
    return example.layouts.sum_by_config(
        np.where(is_rare, 1 + rarity, settings.common_weight * rarity)
    )


def padding(example: Example) -> Floats:
    """Sum, over convolutions and dots, the multiply-adds times the output's tile padding."""
    by_option = np.zeros(len(example.layouts.options))
    for choices in option_choices(example):
        minor, second = choices.minor_sizes[:, 0].T
        padded = choices.work[:, 1] * full_tile_padding(minor, second, choices.tpu)
        by_option += np.bincount(choices.option, padded, len(by_option))
    return example.layouts.sum_by_config(by_option)
