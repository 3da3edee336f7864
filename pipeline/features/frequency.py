"""Option frequencies: what the candidates say of the search that found them. No label is read.

The default collections come from a genetic search that keeps what is fast, and mutates each group
at a steady rate. So an option that it rejects stays at a *floor* share, 0.05 to 0.2 of an even one,
while options that cost nothing drift anywhere above that.

Every column is scaled by the *evidence* that there was such a search. That is above 0.95 for the
dataset's searched files, 0 for its random ones, and below 0.01 for three configs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.features.settings import FrequencySettings
from pipeline.graph.configs import SLOT_SETS, LayoutConfigs
from pipeline.support.arrays import Floats, Ints

OUTPUT, WHOLE = (0,), (0, 1, 2)  # the slots by which options count as the same
_SLOTS = {"output": OUTPUT, "lhs": (0, 1), "rhs": (0, 2), "option": WHOLE}


@dataclass(frozen=True)
class OptionFrequencies:
    """Each array has one entry per option."""

    configs: LayoutConfigs
    options: FrequencySettings
    history: bool | None = None  # whether a search found the configs; None: judge from them

    @cached_property
    def columns(self) -> dict[str, Floats]:
        found = {"search_evidence": np.ones(len(self.share))}
        for name, slots in _SLOTS.items():
            found[f"{name}_frequency"] = np.log(self.relative(slots))
            found[f"{name}_rarity"] = self.rarity(slots)
            found[f"{name}_rejected"] = self.rejected(slots)
        return {name: self.evidence * values for name, values in found.items()}

    @property
    def share(self) -> Floats:
        return self.configs.option_shares

    @cached_property
    def even(self) -> Floats:
        """The share that uniform draws would give it. Only options that occur count."""
        group, occurs = self.configs.option_group, self.share > 0
        return occurs / np.bincount(group, occurs).clip(min=1)[group]

    @cached_property
    def evidence(self) -> float:
        """From 0 for uniform or few candidates, to 1 for many that a search has thinned out."""
        distinct, options = np.count_nonzero(self.configs.counts), self.options
        varying = (self.even > 0) & (self.even < 1)
        if self.history is False or not varying.any():
            return 0.0
        share, even = self.share[varying], self.even[varying]
        groups = even.sum()
        by_chance = (len(share) - groups) / (2 * distinct)
        uneven = (share @ np.log(share / even) - by_chance) / groups
        rising = [options.uneven_from, options.uneven_in_full]
        searched = 1 if self.history else np.interp(uneven, rising, [0, 1])
        return float(searched * distinct**2 / (distinct**2 + options.enough_configs**2))

    @cached_property
    def floor(self) -> float:
        relative = self.relative(WHOLE)[self.share > 0]
        low = relative[relative < self.options.highest_floor]
        return float(np.median(low)) if len(low) else self.options.usual_floor

    def relative(self, slots: tuple[int, ...]) -> Floats:
        """The share of the options that agree with it in `slots`, over their even share."""
        return np.asarray(self._relative[SLOT_SETS.index(slots)])

    def rejected(self, slots: tuple[int, ...]) -> Floats:
        """Near 1 if its share cannot be told from the floor, and near 0 well above that."""
        return np.asarray(self._rejected[SLOT_SETS.index(slots)])

    def rarity(self, slots: tuple[int, ...]) -> Floats:
        """The log of the group's commonest share over its own."""
        return np.asarray(self._rarity[SLOT_SETS.index(slots)])

    def of_outputs(self, configs: LayoutConfigs) -> "OptionFrequencies":
        """For the same configs without their operand slots.

        Uniform draws of options are not uniform over outputs, so judged alone they look searched.
        """
        group, config = configs.option_group, configs.option_example
        option = self.configs.option_start[group] + self.configs.choices[group, config]
        even = self._pooled[1][SLOT_SETS.index(OUTPUT), option] * (config >= 0)
        pooled = OptionFrequencies(replace(configs, counts=self.configs.counts), self.options)
        vars(pooled).update(even=even, evidence=self.evidence, floor=self.floor)
        return pooled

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
        return np.maximum(share / np.where(even > 0, even, 1), self.options.least_relative_share)

    @cached_property
    def _rejected(self) -> Floats:
        options = self.options
        expected = self.floor * self._pooled[1] * self.configs.counts.sum()
        scatter = np.sqrt(1 / np.maximum(expected, 1) + options.floor_scatter**2)  # of its log
        above = np.log(self._relative / self.floor) / scatter
        logit = np.minimum(options.steepness * (above - options.rejected_up_to), 50)
        return 1 / (1 + np.exp(logit))

    @cached_property
    def _rarity(self) -> Floats:
        share, configs = np.maximum(self._pooled[0], self.options.least_share), self.configs
        if not share.size:
            return share
        commonest = np.maximum.reduceat(share, configs.option_start[:-1], axis=1)
        return np.log(commonest[:, configs.option_group] / share)


def robust_counts(configs: LayoutConfigs, options: FrequencySettings) -> Ints:
    """(configs,) for how much each counts, so that a few odd or repeated ones change nothing.

    One row that leaves all to the compiler would otherwise give every group a rare option, and make
    uniform draws look searched. A search's rejected options are in too many rows to be trimmed.
    """
    counts = configs.counts.clip(max=options.most_copies or configs.counts.max(initial=0))
    if not (trimmed := round(options.trimmed * np.count_nonzero(counts))):
        return counts
    chosen_by = configs.option_totals(counts > 0)
    likelihood = configs.summed(np.log(chosen_by.clip(min=1))).round(9)
    return counts * (likelihood >= np.sort(likelihood[counts > 0])[trimmed])
