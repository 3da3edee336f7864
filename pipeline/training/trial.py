"""Training on some graphs of one kind, to score others.

A run is one trial per kind. Cross-validation is one per kind, fold and seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.data.prepared import PreparedGraph
from pipeline.graph.graph import Kind
from pipeline.training.member import Member


@dataclass(frozen=True)
class Trial:
    kind: Kind
    seed: int
    training: Sequence[PreparedGraph]  # the measured graphs, then any uniform draws
    folds: Sequence[int]  # per training graph; empty if there is no reranker
    targets: Sequence[PreparedGraph]
    joint: Sequence[Member]  # for any collection without members of its own
    own: dict[str, list[Member]]  # by collection

    def serving(self, collection: str) -> Sequence[Member]:
        return self.own.get(collection) or self.joint

    @property
    def members(self) -> list[Member]:
        """Bases come before the members that fine-tune them."""
        return list(dict.fromkeys([*self.joint, *(m for own in self.own.values() for m in own)]))
