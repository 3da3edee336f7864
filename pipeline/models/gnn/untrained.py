"""The untrained model: the prior with no corrections, computed without a network."""

from dataclasses import replace

import numpy as np

from pipeline.features.example import Example, option_choices
from pipeline.models.gnn.dedup import index_copies_in_blocks
from pipeline.models.gnn.prior import BRANCHES, NODE_TERMS, node_coefficients, site_terms
from pipeline.models.gnn.settings import Prior
from pipeline.support.arrays import Floats

_COPY_MEMORY = 2**26


def untrained_scores(example: Example, prior: Prior) -> Floats:
    """Return (configs,) the untrained model's scores, whichever feature groups the example has."""
    groups = example.features.groups | {"physical": True, "frequency": True}
    example = replace(example, features=replace(example.features, groups=groups))
    option_costs = prior_costs(option_terms(example, prior), prior).sum(axis=0)
    copied_bytes, _ = implied_copies(example)
    return np.log1p(
        example.layouts.sum_by_config(option_costs) + prior.copy_mismatch * copied_bytes
    )


def option_terms(example: Example, prior: Prior) -> Floats:
    """Return (branches, options, terms) the `site_terms`, summed over each option's sites."""
    terms = np.zeros((len(BRANCHES), len(example.layouts.options), NODE_TERMS - 1))
    for choices in option_choices(example):
        for branch in BRANCHES:
            np.add.at(terms[branch], choices.option, site_terms(choices, branch, prior))
    return terms


def prior_costs(terms: Floats, prior: Prior) -> Floats:
    """Return the (branches, options) costs of the `option_terms`."""
    coefficients = [node_coefficients(prior, branch)[:-1] for branch in BRANCHES]
    return np.einsum("bot,bt->bo", terms, coefficients)


def implied_copies(example: Example) -> Floats:
    """Return (2, configs) the bytes and the number of the copy edges whose minor axes differ.

    Both are shares: of all sites' bytes, and of the number of sites.
    """
    totals = np.zeros((2, len(example.configs)))
    for index in index_copies_in_blocks(example, _COPY_MEMORY):
        byte_share = index.terms[:, 0]  # (states,)
        site_share = (byte_share > 0) / len(example.sites.opcode)
        for total, share in zip(totals, (byte_share, site_share), strict=True):
            part_shares = np.bincount(index.part, index.edge_counts * share)
            for first_part, labels in zip(index.part_start[:-1], index.labels, strict=True):
                total += part_shares[first_part:].take(labels)
    return totals
