"""Shrinkage: how far a network's corrections to the prior count at each configurable node.

A network learns the architectures that it trains on, at any size, and little of that may carry over
to others. So a node is *familiar* if its signature (graph/signatures.py) is among those trained on.
Corrections count in full there, and with the strength `new` elsewhere:

    strength = new + (1 - new) * familiar * min(1, the graph's share of familiar sites / enough)

The last factor discounts a few likenesses in a graph that is otherwise new, which are mostly
chance. A run fits `new` on the architectures that its folds hold out, so it grows as far as the
user's graphs teach each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.support.arrays import Floats, Ints

USUAL_STRENGTH = 0.1  # on new nodes, before any architecture has been held out
STRENGTHS = (0, 0.1, 0.2, 0.4, 0.7, 1)  # those that a run tries
_USUAL_LOSS = 0.15  # of tau, times the squared distance from that; as seen on five real graphs


@dataclass
class Shrinkage:
    new: float = 1
    seen: Sequence[int] = ()  # signatures

    def add(self, signatures: Ints) -> None:
        self.seen = sorted({*self.seen, *signatures.tolist()})

    def familiarity(self, example: Example) -> float:
        """The share of its sites that are familiar."""
        familiar = np.isin(example.sites.signature, self.seen) if self.seen else np.zeros(0)
        return float(familiar.mean()) if len(familiar) else 0

    def strengths(self, example: Example) -> Floats:
        """(sites,)."""
        sure = min(self.familiarity(example) / example.features.familiarity.enough, 1)
        return self.new + (1 - self.new) * sure * np.isin(example.sites.signature, self.seen)


@dataclass(frozen=True)
class NetworkScores:
    """An ensemble's, of one graph."""

    scores: Floats  # (configs,)
    familiarity: Floats  # (1,) the share of its sites that are familiar; 0 for a kernel


def fitted_strength(taus: Sequence[Floats], caution: float) -> float:
    """From each held-out architecture's (STRENGTHS,) taus, and `caution` more with the usual."""
    usual = -_USUAL_LOSS * (np.array(STRENGTHS) - USUAL_STRENGTH) ** 2
    return STRENGTHS[np.argmax(sum(taus) + caution * usual)]
