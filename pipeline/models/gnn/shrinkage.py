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
from typing import Any

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.graph import Kind
from pipeline.models.gnn.settings import Settings
from pipeline.models.network import Inputs
from pipeline.models.registry import find_model
from pipeline.support.arrays import Floats

STRENGTH = "strength_on_new_nodes"  # the setting that a run chooses
STRENGTHS = (0, 0.1, 0.2, 0.4, 0.7, 1)  # the values that it tries
_USUAL_LOSS = 0.15  # of tau, per squared distance from the best strength; seen on five real graphs


def has_shrinkage(kind: Kind, model: dict[str, Any]) -> bool:
    """Return whether the networks of that kind and `model` section use a strength."""
    return kind == "layout" and find_model(model).settings is Settings and model["caution"] > 0


def site_strengths(example: Example, inputs: Inputs, settings: Settings) -> Floats:
    """Return (sites,) the strengths of the formula above."""
    new = settings.strength_on_new_nodes if settings.caution else 1
    confidence = min(inputs.familiarity(example) / example.features.familiarity.enough, 1)
    return new + (1 - new) * confidence * inputs.familiar_sites(example)


def choose_strength(settings: Settings, taus: Sequence[Floats]) -> float:
    """Return the best of `STRENGTHS`, given each held-out architecture's taus under them.

    The configured strength is a prior: it counts as the best one on `caution` more architectures.
    """
    prior = -_USUAL_LOSS * (np.array(STRENGTHS) - settings.strength_on_new_nodes) ** 2
    return STRENGTHS[np.argmax(sum(taus) + settings.caution * prior)]
