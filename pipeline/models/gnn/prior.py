"""The analytical cost model: what can make a layout slow, and the prior coefficient of each term.

Each *cost term* is 0 for an option with no reason to be slow, and each coefficient is a share of
the runtime. conf/model/shared.yaml has their values. Untrained, the model ranks by option frequency
as far as there is evidence of a search, and otherwise by tile padding.

A node has these terms in each branch:

    0       padded_flops    its share of the multiply-adds x needless tile padding
    1, 3    padded_bytes    a tensor's share of the bytes x needless tile padding
    2, 4    moved_bytes     that share, if the tensor's minor axis moves for no gain
    5       rejected        whether the search rejected the option
    6       rarity          how much rarer the option is than the commonest
    7       per_group       a constant for each tied group
    8       per_node        the node's share of the graph's size

Terms 1 and 2 are about the output or the first operand, and 3 and 4 about the second operand.
"""

import numpy as np

from pipeline.features.example import CONTRACTED, Choices, Example
from pipeline.features.frequency import OUTPUT, WHOLE
from pipeline.models.gnn.settings import BranchPrior, Prior
from pipeline.support.arrays import Floats

OUTPUTS = 0  # the branch with the terms about a site's output
OPERANDS = 1  # the branch with the terms about its operands
BRANCHES = (OUTPUTS, OPERANDS)
NODE_TERMS = 9
COPY_TERMS = 2

_PHYSICAL = slice(0, 5)
_REJECTED = 5
_RARITY = 6
_PER_GROUP = 7
_BRANCH_SLOTS = {OUTPUTS: (0,), OPERANDS: (1, 2)}


def node_coefficients(prior: Prior, branch: int) -> Floats:
    """Return (NODE_TERMS,) the coefficients of `site_terms`, and then that of `node_sizes`."""
    coefficients = _branch_prior(prior, branch)
    return np.array(
        [
            coefficients.padded_flops,
            coefficients.padded_bytes,
            coefficients.moved_bytes,
            coefficients.padded_bytes,
            coefficients.moved_bytes,
            coefficients.rejected,
            coefficients.rarity,
            coefficients.per_group,
            coefficients.per_node,
        ]
    )


def copy_coefficients(prior: Prior) -> Floats:
    """Return (COPY_TERMS,) the coefficients of the terms that `copy_rows` gives."""
    return np.array([prior.copy_mismatch, prior.copy_edge])


def site_terms(choices: Choices, branch: int, prior: Prior) -> Floats:
    """Return (choices, NODE_TERMS - 1) the terms that depend on a site's option."""
    example = choices.example
    terms = np.zeros((len(choices.site), NODE_TERMS - 1))
    if example.features.uses("physical"):
        _fill_physical_terms(terms, choices, branch, prior)
    if example.features.uses("frequency"):  # tied groups, too, depend on the other candidates
        _discount_by_search(terms, choices, branch, prior)
        _fill_frequency_terms(terms, choices, branch)
    else:
        terms *= _branch_prior(prior, branch).chance
    return terms


def node_sizes(example: Example) -> Floats:
    """Return (nodes,) the last term: a node's mean share of the nodes, bytes and multiply-adds."""
    sizes = 1 / len(example.work) + example.work[:, 0] + example.work[:, 1]
    return np.asarray(sizes / sizes.sum())


def _branch_prior(prior: Prior, branch: int) -> BranchPrior:
    return prior.output if branch == OUTPUTS else prior.operands


def _compared_slots(branch: int) -> tuple[int, ...]:
    """Return the slots in which two options must agree to count as one in that branch."""
    return OUTPUT if branch == OUTPUTS else WHOLE


def _fill_physical_terms(terms: Floats, choices: Choices, branch: int, prior: Prior) -> None:
    slots = _BRANCH_SLOTS[branch]
    needless_padding = choices.padding - choices.least_padding  # (choices, 3)
    minor_axis_moves = choices.minor_axes[..., 0] != choices.tensors.layout[..., 0]
    needless_move = minor_axis_moves & ~choices.pads_less
    terms[:, 0] = _multiply_add_share(choices, prior) * needless_padding[:, slots].sum(axis=1)
    for i, slot in enumerate(slots):
        terms[:, 1 + 2 * i] = choices.byte_share[:, slot] * needless_padding[:, slot]
        terms[:, 2 + 2 * i] = choices.byte_share[:, slot] * needless_move[:, slot]


def _multiply_add_share(choices: Choices, prior: Prior) -> Floats:
    """Return each site's share, counting some of the padding of its contracted axis."""
    is_contracted = choices.example.sites.role[choices.site, 1] == CONTRACTED
    contracted_size = np.where(is_contracted, choices.tensors.shape[:, 1], 1).prod(axis=1)
    lanes = choices.tpu.lanes
    padding = np.ceil(contracted_size / lanes) * lanes / contracted_size
    return choices.work[:, 1] * padding**prior.contracted_exponent


def _discount_by_search(terms: Floats, choices: Choices, branch: int, prior: Prior) -> None:
    """Scale the physical terms by the chance that the option has such a cost.

    That chance moves from the prior's to the search's verdict as the evidence of a search grows.
    """
    example = choices.example
    evidence = example.frequencies.evidence
    prior_chance = _branch_prior(prior, branch).chance
    rejected = example.frequencies.rejected(_compared_slots(branch))
    verdict = rejected + prior.chance_if_kept * prior_chance**0.5
    chance = prior_chance ** (1 - evidence) * verdict**evidence
    terms[:, _PHYSICAL] *= chance[choices.option, None]
    if paired := example.paired:
        rejected_column = "output_rejected" if branch == OUTPUTS else "option_rejected"
        kept = paired["search_evidence"] - paired[rejected_column]
        terms[:, _PHYSICAL] *= 1 - (1 - prior.chance_if_paired_kept) * kept[choices.option, None]


def _fill_frequency_terms(terms: Floats, choices: Choices, branch: int) -> None:
    frequencies = choices.example.frequencies
    slots = _compared_slots(branch)
    rejected = frequencies.rejected(slots)
    if branch == OPERANDS:  # a rejected output is reason enough for its options to be rare
        rejected = rejected * (1 - frequencies.rejected(OUTPUT))
    group = choices.example.layouts.group
    share_of_group = 1 / np.bincount(group)[group[choices.site]]
    weight = frequencies.evidence * share_of_group
    terms[:, _REJECTED] = weight * rejected[choices.option]
    terms[:, _RARITY] = weight * frequencies.rarity(slots)[choices.option]
    terms[:, _PER_GROUP] = share_of_group
