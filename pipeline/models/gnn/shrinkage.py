"""Shrinkage: how far the network's corrections to the prior count at each configurable node.

A network learns the architectures that it trains on, at any size, and little of that may carry over
to others. A node is *familiar* if the network trained on one with the same surroundings
(graph/signatures.py). Corrections count in full there, and only with the strength `new` elsewhere:

    strength = new + (1 - new) * familiar * min(1, the graph's share of familiar sites / enough)

The last factor discounts a few likenesses in a graph that is otherwise new, which are mostly
chance. `new` is the setting `model.strength_on_new_nodes`. A run chooses it on the architectures
that its folds hold out, so it grows as far as the user's graphs teach each other.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.features.example import Example
from pipeline.models.gnn.settings import Settings
from pipeline.models.network import Calibration, Inputs
from pipeline.support.arrays import Floats

STRENGTHS = (0, 0.1, 0.2, 0.4, 0.7, 1)  # those that a run tries
_USUAL_LOSS = 0.15  # of tau, per squared distance from the best strength; seen on five real graphs


def site_strengths(example: Example, inputs: Inputs, options: Settings) -> Floats:
    """(sites,)."""
    new = options.strength_on_new_nodes if options.caution else 1
    sure = min(inputs.familiarity(example) / example.features.familiarity.enough, 1)
    return new + (1 - new) * sure * inputs.familiar_sites(example)


def fitted_strength(options: Settings, taus: Sequence[Floats]) -> float:
    """The best strength, given each held-out architecture's taus under `STRENGTHS`.

    It imagines `caution` more architectures, on which the configured strength is the best.
    """
    imagined = -_USUAL_LOSS * (np.array(STRENGTHS) - options.strength_on_new_nodes) ** 2
    return STRENGTHS[np.argmax(sum(taus) + options.caution * imagined)]


CALIBRATION = Calibration(
    "strength_on_new_nodes", STRENGTHS, fitted_strength, lambda options: options.caution > 0
)
