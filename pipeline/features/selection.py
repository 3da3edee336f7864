"""What the candidates say of the search that found them. It reads no label.

A genetic search keeps what is fast, and mutates each group at a steady rate. So an option that it
rejects stays at a *floor* share, while options that cost nothing drift anywhere above that.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.arrays import Floats
from pipeline.graph.configs import SLOT_SETS, LayoutConfigs

OUTPUT, WHOLE = (0,), (0, 1, 2)  # the slots by which options count as the same

# In nats per group. Random files of the dataset have about 0.01, and searched ones 0.2 or more.
_UNEVEN_FROM, _UNEVEN_IN_FULL = 0.03, 0.12
_ENOUGH_CONFIGS = 50
_USUAL_FLOOR, _HIGHEST_FLOOR = 0.15, 1 / 3  # as fractions of an even share
_FLOOR_SCATTER = 0.15  # in nats, between rejected options, beyond that of counting
_REJECTED_UP_TO, _STEEPNESS = 1.5, 5  # in standard deviations above the floor
_SMALLEST = 0.02  # of an even share; a longer file must not reach values never trained on


@dataclass(frozen=True)
class Selection:
    """Each array has one entry per option."""

    configs: LayoutConfigs

    @cached_property
    def share(self) -> Floats:
        counts = self.configs.counts
        return self.configs.option_totals(counts) / max(counts.sum(), 1)

    @cached_property
    def even(self) -> Floats:
        """The share that uniform draws would give it. Only options that occur count."""
        group, occurs = self.configs.option_group, self.share > 0
        return occurs / np.bincount(group, occurs).clip(min=1)[group]

    @cached_property
    def trust(self) -> float:
        """From 0 for uniform or few candidates, to 1 for many that a search has thinned out."""
        distinct = np.count_nonzero(self.configs.counts)
        varying = (self.even > 0) & (self.even < 1)
        if not varying.any():
            return 0.0
        share, even = self.share[varying], self.even[varying]
        groups = even.sum()
        by_chance = (len(share) - groups) / (2 * distinct)
        uneven = (share @ np.log(share / even) - by_chance) / groups
        searched = np.interp(uneven, [_UNEVEN_FROM, _UNEVEN_IN_FULL], [0, 1])
        return float(searched * distinct**2 / (distinct**2 + _ENOUGH_CONFIGS**2))

    @cached_property
    def floor(self) -> float:
        relative = self.relative(WHOLE)[self.share > 0]
        low = relative[relative < _HIGHEST_FLOOR]
        return float(np.median(low)) if len(low) else _USUAL_FLOOR

    def relative(self, slots: tuple[int, ...]) -> Floats:
        """The share of the options that agree with it in `slots`, over their even share."""
        return np.asarray(self._relative[SLOT_SETS.index(slots)])

    def rejected(self, slots: tuple[int, ...]) -> Floats:
        """Near 1 if its share cannot be told from the floor, and near 0 well above that."""
        return np.asarray(self._rejected[SLOT_SETS.index(slots)])

    def rarity(self, slots: tuple[int, ...]) -> Floats:
        """The log of the group's commonest share over its own."""
        return np.asarray(self._rarity[SLOT_SETS.index(slots)])

    @cached_property
    def _pooled(self) -> list[Floats]:
        """The share and the even share, each (SLOT_SETS, options), of the options that agree."""
        label = self.configs.option_classes
        return [
            np.bincount(label.ravel(), np.concatenate([values] * len(label)))[label]
            for values in (self.share, self.even)
        ]

    @cached_property
    def _relative(self) -> Floats:
        share, even = self._pooled
        return np.maximum(share / np.where(even > 0, even, 1), _SMALLEST)

    @cached_property
    def _rejected(self) -> Floats:
        expected = self.floor * self._pooled[1] * self.configs.counts.sum()
        scatter = np.sqrt(1 / np.maximum(expected, 1) + _FLOOR_SCATTER**2)  # of such a count's log
        above = np.log(self._relative / self.floor) / scatter
        return 1 / (1 + np.exp(np.minimum(_STEEPNESS * (above - _REJECTED_UP_TO), 50)))

    @cached_property
    def _rarity(self) -> Floats:
        share, configs = np.maximum(self._pooled[0], 1e-3), self.configs
        if not share.size:
            return share
        commonest = np.maximum.reduceat(share, configs.option_start[:-1], axis=1)
        return np.log(commonest[:, configs.option_group] / share)
