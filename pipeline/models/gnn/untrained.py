"""The untrained model: the prior with no corrections, computed without a network."""

from dataclasses import replace

import numpy as np

from pipeline.features.example import Example, option_choices
from pipeline.models.gnn.dedup import copy_blocks
from pipeline.models.gnn.prior import BRANCHES, NODE_TERMS, coefficients, site_terms
from pipeline.models.gnn.settings import Prior
from pipeline.support.arrays import Floats

_COPY_MEMORY = 2**26


def untrained(example: Example, prior: Prior) -> Floats:
    """(configs,) its scores, whichever feature groups the example has."""
    groups = example.features.groups | {"physical": True, "frequency": True}
    example = replace(example, features=replace(example.features, groups=groups))
    by_option = prior_costs(option_terms(example, prior), prior).sum(axis=0)
    copies = prior.copy_mismatch * implied_copies(example)[0]
    return np.log1p(example.layouts.summed(by_option) + copies)


def option_terms(example: Example, prior: Prior) -> Floats:
    """(branches, options, terms) the `site_terms`, summed over each option's sites."""
    terms = np.zeros((len(BRANCHES), len(example.layouts.options), NODE_TERMS - 1))
    for choices in option_choices(example):
        for branch in BRANCHES:
            np.add.at(terms[branch], choices.option, site_terms(choices, branch, prior))
    return terms


def prior_costs(terms: Floats, prior: Prior) -> Floats:
    """(branches, options) from `option_terms`."""
    usual = [coefficients(prior, branch)[:-1] for branch in BRANCHES]
    return np.einsum("bot,bt->bo", terms, usual)


def implied_copies(example: Example) -> Floats:
    """(2, configs) the copy edges whose ends' minor axes differ: their bytes and their number.

    Both are shares: of all sites' bytes, and of the number of sites.
    """
    totals = np.zeros((2, len(example.configs)))
    for index in copy_blocks(example, _COPY_MEMORY):
        edges = np.bincount(index.edge_class).repeat(np.diff(index.start))
        nbytes = index.terms[:, 0]
        shares = nbytes, (nbytes > 0) / len(example.sites.opcode)
        for total, each in zip(totals, shares, strict=True):
            by_part = np.bincount(index.part, edges * each)
            for first, labels in zip(index.part_start, index.labels, strict=False):
                total += by_part[first:].take(labels)
    return totals
