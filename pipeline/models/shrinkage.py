"""Shrinkage: how far a network's corrections to the prior count on a given graph.

What a network learns from a handful of graphs mostly does not carry over. With n training graphs,
its corrections count n^3 / (n^3 + `model.caution`^3) on tensor shapes that it has not seen, and in
full on those that it has.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.support.arrays import Ints

_SURE = 0.99


@dataclass(frozen=True)
class Shrinkage:
    elsewhere: float = 1  # what a correction counts for on tensors that it has not seen
    seen: Sequence[int] = ()  # see `site_shapes`

    @classmethod
    def of(cls, graphs: Sequence[Ints], caution: float) -> "Shrinkage":
        return cls(0).after(graphs, caution) if caution else cls()

    def after(self, graphs: Sequence[Ints], caution: float) -> "Shrinkage":
        """Of training on these too. Files of one graph count once, and familiar graphs not."""
        new = {each.tobytes() for each in graphs if not self._seen.issuperset(each.tolist())}
        if self.elsewhere == 1 or not new:
            return self
        count = caution * (self.elsewhere / (1 - self.elsewhere)) ** (1 / 3) + len(new)
        if (elsewhere := count**3 / (count**3 + caution**3)) > _SURE:
            return Shrinkage()
        return Shrinkage(elsewhere, sorted(self._seen.union(*(each.tolist() for each in graphs))))

    def strength(self, work: Mapping[int, float]) -> float:
        """`work` is a graph's, by the shapes of its sites."""
        familiar = sum(share for shape, share in work.items() if shape in self._seen)
        return self.elsewhere + (1 - self.elsewhere) * familiar

    @cached_property
    def _seen(self) -> frozenset[int]:
        return frozenset(self.seen)
