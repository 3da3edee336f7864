"""The untrained rules that every score stands beside. Each gives one value per config."""

from collections.abc import Sequence

import numpy as np

from pipeline.arrays import Floats
from pipeline.features.example import Example
from pipeline.features.selection import OUTPUT
from pipeline.features.tensors import padding_factor
from pipeline.features.tiles import covers, tile_costs
from pipeline.features.views import option_choices

RULES = ("counting", "padding")

_RARE, _COMMON_WEIGHT = 0.15, 0.05


def rule_scores(example: Example, rules: Sequence[str] = RULES) -> dict[str, Floats]:
    """A kernel has one rule, which stands for both: bytes moved, plus a fixed cost per step."""
    if example.kind == "tile":
        return dict.fromkeys(rules, tile_costs(example, *covers(example)).log_time)
    return {rule: {"counting": counting, "padding": padding}[rule](example) for rule in rules}


def counting(example: Example) -> Floats:
    """The sum over groups of 1 + r for a rare option, and of 0.05 r for another.

    r is the log of the share of the group's commonest output layout over that of the chosen one.
    An option is rare below 0.15 of an even share.
    """
    selection = example.selection
    rarity, rare = selection.rarity(OUTPUT), selection.share < _RARE * selection.even
    return example.layouts.summed(np.where(rare, 1 + rarity, _COMMON_WEIGHT * rarity))


def padding(example: Example) -> Floats:
    """The sum over convolutions and dots of multiply-adds times the output's 8 x 128 padding."""
    by_option = np.zeros(len(example.layouts.options))
    for choices in option_choices(example):
        padded = choices.work[:, 1] * padding_factor(*choices.minor_sizes[:, 0].T)
        by_option += np.bincount(choices.option, padded, len(by_option))
    return example.layouts.summed(by_option)
