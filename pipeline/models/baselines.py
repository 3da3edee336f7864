"""What needs no training, and stands beside every score: two rules, and the untrained model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.features.example import Example, option_choices
from pipeline.features.frequency import OUTPUT
from pipeline.features.tensors import full_tile_padding
from pipeline.features.tile_sizes import covers, tile_costs
from pipeline.models.gnn.dedup import copy_blocks
from pipeline.models.gnn.prior import BRANCHES, NODE_TERMS, coefficients, site_terms
from pipeline.support.arrays import Floats

RULES = ("counting", "padding", "untrained")
_COPY_MEMORY = 2**26


def rule_scores(example: Example, rules: Sequence[str] = RULES) -> dict[str, Floats]:
    """A kernel has one rule, which stands for all: bytes moved, plus a fixed cost per step."""
    if example.kind == "tile":
        return dict.fromkeys(rules, tile_costs(example, *covers(example)).log_time)
    by_name = dict(zip(RULES, (counting, padding, untrained), strict=True))
    return {rule: by_name[rule](example) for rule in rules}


def counting(example: Example) -> Floats:
    """The sum over groups of 1 + r for a rare option, and of 0.05 r for another.

    r is the log of the share of the group's commonest output layout over that of the chosen one.
    An option is rare below 0.15 of an even share.
    """
    frequencies, options = example.frequencies, example.features.frequency
    rarity = frequencies.rarity(OUTPUT)
    rare = frequencies.share < options.rare_below * frequencies.even
    return example.layouts.summed(np.where(rare, 1 + rarity, options.common_weight * rarity))


def padding(example: Example) -> Floats:
    """The sum over convolutions and dots of multiply-adds times the output's tile padding."""
    by_option = np.zeros(len(example.layouts.options))
    for choices in option_choices(example):
        minor, second = choices.minor_sizes[:, 0].T
        padded = choices.work[:, 1] * full_tile_padding(minor, second, choices.tpu)
        by_option += np.bincount(choices.option, padded, len(by_option))
    return example.layouts.summed(by_option)


def untrained(example: Example) -> Floats:
    """The default model's order with no corrections, whichever feature groups the run's has."""
    groups = example.features.groups | {"physical": True, "frequency": True}
    example = replace(example, features=replace(example.features, groups=groups))
    by_option = prior_costs(example, option_terms(example)).sum(axis=0)
    copies = example.features.prior.copy_mismatch * implied_copies(example)[0]
    return np.log1p(example.layouts.summed(by_option) + copies)


def option_terms(example: Example) -> Floats:
    """(branches, options, terms) the `site_terms`, summed over each option's sites."""
    terms = np.zeros((len(BRANCHES), len(example.layouts.options), NODE_TERMS - 1))
    for choices in option_choices(example):
        for branch in BRANCHES:
            np.add.at(terms[branch], choices.option, site_terms(choices, branch))
    return terms


def prior_costs(example: Example, terms: Floats) -> Floats:
    """(branches, options) from `option_terms`."""
    prior = [coefficients(example.features.prior, branch)[:-1] for branch in BRANCHES]
    return np.einsum("bot,bt->bo", terms, prior)


def implied_copies(example: Example) -> Floats:
    """(2, configs) the copy edges whose ends' minor axes differ: their bytes and their number.

    Both are shares: of all sites' bytes, and of the number of sites.
    """
    totals = np.zeros((2, len(example.configs)))
    for index in copy_blocks(example, _COPY_MEMORY):
        edges, nbytes = (
            np.bincount(index.edge_class).repeat(np.diff(index.start)),
            index.terms[:, 0],
        )
        for total, each in zip(
            totals, [nbytes, (nbytes > 0) / len(example.sites.opcode)], strict=True
        ):
            by_part = np.bincount(index.part, edges * each)
            for first, labels in zip(index.part_start, index.labels, strict=False):
                total += by_part[first:].take(labels)
    return totals
