"""The quantities that `model.readout=excess` puts a price on.

Each is 0 for an option with no reason to be slow. The usual prices are those of an untrained
network, which therefore ranks like the two rules: by counting as far as the candidates deserve
trust, and otherwise by padding.
"""

import numpy as np

from pipeline.arrays import Floats
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.operands import CONTRACTED
from pipeline.features.selection import OUTPUT, WHOLE
from pipeline.features.tensors import LANES
from pipeline.features.views import Choices

# As shares of the runtime, in view 0 (about a site's output) and in view 1 (about its operands).
USUAL_PRICES = np.array(
    [
        (2e-1, 2e-3),  # share of the multiply-adds x needless padding
        (5e-2, 5e-2),  # share of the bytes x needless padding; of the output, or the first operand
        (2e-2, 2e-2),  # share of the bytes, if the minor axis moves for no gain; likewise
        (5e-2, 5e-2),  # the same two for the second operand
        (2e-2, 2e-2),
        (1e-2, 5e-3),  # that the search rejected it
        (5e-4, 1e-6),  # its rarity
        (1e-5, 1e-5),  # its share of its group, whatever it chooses: for costs with no other name
        (1e-4, 1e-4),  # likewise, its share of the graph's size
    ]
).T
_PHYSICAL, _REJECTED, _RARITY, _ANY = slice(0, 5), 5, 6, 7
_SLOTS = ((0,), (1, 2))
_CHANCE = (1.0, 1e-3)  # that a layout takes effect: an operand mostly keeps its producer's
_CHANCE_IF_KEPT = 3e-4  # that what looks wasteful is so, although the search kept it


def site_amounts(choices: Choices, view: int, options: FeatureSettings) -> Floats:
    """(rows, prices but the last)."""
    amounts = np.zeros((len(choices.site), USUAL_PRICES.shape[1] - 1))
    if options.groups.get("physical"):
        needless = choices.padding - choices.least_padding  # (rows, 3)
        moved = (choices.minor_axes[..., 0] != choices.tensors.layout[..., 0]) & ~choices.pads_less
        amounts[:, 0] = _multiply_adds(choices) * needless[:, _SLOTS[view]].sum(axis=1)
        for i, slot in enumerate(_SLOTS[view]):
            amounts[:, 1 + 2 * i] = choices.byte_share[:, slot] * needless[:, slot]
            amounts[:, 2 + 2 * i] = choices.byte_share[:, slot] * moved[:, slot]
    if not options.groups.get("frequency"):  # tied groups, too, depend on the other candidates
        return amounts * _CHANCE[view]

    group, option = choices.example.layouts.group, choices.option
    amounts[:, _ANY] = per_site = 1 / np.bincount(group)[group[choices.site]]
    selection, slots = choices.example.selection, (OUTPUT, WHOLE)[view]
    rejected = selection.rejected(slots)
    amounts[:, _PHYSICAL] *= _chance_of_cost(rejected, selection.trust, _CHANCE[view])[option, None]
    if view:  # a rejected output is reason enough for its options to be rare
        rejected = rejected * (1 - selection.rejected(OUTPUT))
    amounts[:, _REJECTED] = selection.trust * per_site * rejected[option]
    amounts[:, _RARITY] = selection.trust * per_site * selection.rarity(slots)[option]
    return amounts


def _multiply_adds(choices: Choices) -> Floats:
    """The site's share, with the padding of the axis that it sums over.

    The matrix unit pads that axis to 128 too, but the compiler can fill some of the gap with a
    window's positions. The square root is halfway between its filling none and all.
    """
    summed = choices.example.sites.role[choices.site, 1] == CONTRACTED
    size = np.where(summed, choices.tensors.shape[:, 1], 1).prod(axis=1)
    return choices.work[:, 1] * np.sqrt(np.ceil(size / LANES) * LANES / size)


def _chance_of_cost(rejected: Floats, trust: float, beforehand: float) -> Floats:
    """From the chance `beforehand` to the search's verdict, as the trust in that grows."""
    return beforehand ** (1 - trust) * (rejected + _CHANCE_IF_KEPT * beforehand**0.5) ** trust
