"""The analytical cost model: what can make a layout slow, and the prior coefficient of each term.

Each *cost term* is 0 for an option with no reason to be slow, and each coefficient is a share of
the runtime. conf/model/shared.yaml has their values. Untrained, the model ranks by option frequency
as far as there is evidence of a search, and otherwise by tile padding.
"""

import numpy as np

from pipeline.features.example import CONTRACTED, Choices, Example
from pipeline.features.frequency import OUTPUT, WHOLE
from pipeline.models.gnn.settings import Prior
from pipeline.support.arrays import Floats

OUTPUTS, OPERANDS = BRANCHES = range(2)  # the terms about a site's output, and about its operands
NODE_TERMS, COPY_TERMS = 9, 2

_PHYSICAL, _REJECTED, _RARITY, _PER_GROUP = slice(0, 5), 5, 6, 7
_SLOTS = ((0,), (1, 2))


def coefficients(prior: Prior, branch: int) -> Floats:
    """(NODE_TERMS,) those of `site_terms`, then that of `node_sizes`."""
    own = (prior.output, prior.operands)[branch]
    physical = [own.padded_flops, *[own.padded_bytes, own.moved_bytes] * 2]  # for two slots
    return np.array([*physical, own.rejected, own.rarity, own.per_group, own.per_node])


def copy_coefficients(prior: Prior) -> Floats:
    """(COPY_TERMS,) those of the terms of `copy_rows`."""
    return np.array([prior.copy_mismatch, prior.copy_edge])


def site_terms(choices: Choices, branch: int, prior: Prior) -> Floats:
    """(rows, NODE_TERMS - 1)."""
    example, slots = choices.example, _SLOTS[branch]
    terms = np.zeros((len(choices.site), NODE_TERMS - 1))
    chance = (prior.output, prior.operands)[branch].chance
    if example.features.uses("physical"):
        needless = choices.padding - choices.least_padding  # (rows, 3)
        moved = (choices.minor_axes[..., 0] != choices.tensors.layout[..., 0]) & ~choices.pads_less
        terms[:, 0] = _multiply_adds(choices, prior) * needless[:, slots].sum(axis=1)
        for i, slot in enumerate(slots):
            terms[:, 1 + 2 * i] = choices.byte_share[:, slot] * needless[:, slot]
            terms[:, 2 + 2 * i] = choices.byte_share[:, slot] * moved[:, slot]
    if not example.features.uses("frequency"):  # tied groups, too, depend on the other candidates
        return terms * chance

    group, option, frequencies = example.layouts.group, choices.option, example.frequencies
    evidence, same = frequencies.evidence, (OUTPUT, WHOLE)[branch]
    terms[:, _PER_GROUP] = per_site = 1 / np.bincount(group)[group[choices.site]]
    # The chance of a cost moves from the prior's to the search's verdict, as the evidence grows.
    rejected = frequencies.rejected(same)
    verdict = rejected + prior.chance_if_kept * chance**0.5
    terms[:, _PHYSICAL] *= (chance ** (1 - evidence) * verdict**evidence)[option, None]
    if paired := example.paired:
        kept = paired["search_evidence"] - paired[("output_rejected", "option_rejected")[branch]]
        terms[:, _PHYSICAL] *= 1 - (1 - prior.chance_if_paired_kept) * kept[option, None]
    if branch == OPERANDS:  # a rejected output is reason enough for its options to be rare
        rejected = rejected * (1 - frequencies.rejected(OUTPUT))
    terms[:, _REJECTED] = evidence * per_site * rejected[option]
    terms[:, _RARITY] = evidence * per_site * frequencies.rarity(same)[option]
    return terms


def node_sizes(example: Example) -> Floats:
    """(nodes,) the last term: the mean of its shares of the nodes, bytes and multiply-adds."""
    sizes = 1 / len(example.work) + example.work[:, 0] + example.work[:, 1]
    return np.asarray(sizes / sizes.sum())


def _multiply_adds(choices: Choices, prior: Prior) -> Floats:
    """The site's share, with some of the padding of its contracted axis."""
    summed = choices.example.sites.role[choices.site, 1] == CONTRACTED
    size, lanes = np.where(summed, choices.tensors.shape[:, 1], 1).prod(axis=1), choices.tpu.lanes
    return choices.work[:, 1] * (np.ceil(size / lanes) * lanes / size) ** prior.contracted_exponent
