"""How far a network's corrections to the two rules are to be believed on a given graph.

A network fits its training graphs in full. What it learnt from a handful of them mostly does not
carry over, so on tensors that it has not seen, its corrections count in part: half after `caution`
training graphs, and over 99 % after five times as many.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.arrays import Ints

_SURE = 0.99


@dataclass(frozen=True)
class Experience:
    elsewhere: float = 1  # what a correction counts for on tensors that it has not seen
    seen: Sequence[int] = ()  # see `site_shapes`

    @classmethod
    def of(cls, graphs: Sequence[Ints], caution: float) -> "Experience":
        return cls(0).after(graphs, caution) if caution else cls()

    def after(self, graphs: Sequence[Ints], caution: float) -> "Experience":
        """Of training on these too. Files of one graph count once, and familiar graphs not."""
        new = {each.tobytes() for each in graphs if not self._seen.issuperset(each.tolist())}
        if self.elsewhere == 1 or not new:
            return self
        count = caution * (self.elsewhere / (1 - self.elsewhere)) ** (1 / 3) + len(new)
        if (elsewhere := count**3 / (count**3 + caution**3)) > _SURE:
            return Experience()
        return Experience(elsewhere, sorted(self._seen.union(*(each.tolist() for each in graphs))))

    def confidence(self, work: Mapping[int, float]) -> float:
        """`work` is a graph's, by the shapes of its sites."""
        familiar = sum(share for shape, share in work.items() if shape in self._seen)
        return self.elsewhere + (1 - self.elsewhere) * familiar

    @cached_property
    def _seen(self) -> frozenset[int]:
        return frozenset(self.seen)
