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

# The slots by which options count as the same.
OUTPUT = (0,)
WHOLE = (0, 1, 2)
_SLOTS_BY_NAME = {"output": OUTPUT, "lhs": (0, 1), "rhs": (0, 2), "option": WHOLE}


@dataclass(frozen=True)
class OptionFrequencies:
    """Statistics of how often the candidates choose each option. Arrays are (options,)."""

    configs: LayoutConfigs
    settings: FrequencySettings
    history: bool | None = None  # whether a search found the configs; None: judge from them

    @cached_property
    def columns(self) -> dict[str, Floats]:
        unscaled = {"search_evidence": np.ones(len(self.share))}
        for name, slots in _SLOTS_BY_NAME.items():
            unscaled[f"{name}_frequency"] = np.log(self.relative_share(slots))
            unscaled[f"{name}_rarity"] = self.rarity(slots)
            unscaled[f"{name}_rejected"] = self.rejected(slots)
        return {name: self.evidence * values for name, values in unscaled.items()}

    @property
    def share(self) -> Floats:
        return self.configs.option_shares

    @cached_property
    def even(self) -> Floats:
        """Uniform draws among the options that occur would give each option this share."""
        group = self.configs.option_group
        occurs = self.share > 0
        return occurs / np.bincount(group, occurs).clip(min=1)[group]

    @cached_property
    def evidence(self) -> float:
        """This goes from 0 for uniform or few candidates, to 1 for many that a search thinned."""
        settings = self.settings
        has_rivals = (self.even > 0) & (self.even < 1)
        if self.history is False or not has_rivals.any():
            return 0.0
        config_count = np.count_nonzero(self.configs.counts)
        share = self.share[has_rivals]
        even = self.even[has_rivals]
        group_count = even.sum()
        # The groups' mean Kullback-Leibler divergence from even shares, less what chance gives.
        by_chance = (len(share) - group_count) / (2 * config_count)
        unevenness = (share @ np.log(share / even) - by_chance) / group_count
        thresholds = [settings.uneven_from, settings.uneven_in_full]
        searched = 1 if self.history else np.interp(unevenness, thresholds, [0, 1])
        return float(searched * config_count**2 / (config_count**2 + settings.enough_configs**2))

    @cached_property
    def floor(self) -> float:
        """Mutation alone keeps a rejected option at this share, relative to an even one."""
        relative = self.relative_share(WHOLE)[self.share > 0]
        low = relative[relative < self.settings.highest_floor]
        return float(np.median(low)) if len(low) else self.settings.usual_floor

    def relative_share(self, slots: tuple[int, ...]) -> Floats:
        """Return the share of the options that agree with each in `slots`, over their even one."""
        return np.asarray(self._relative_share[SLOT_SETS.index(slots)])

    def rejected(self, slots: tuple[int, ...]) -> Floats:
        """Return about 1 where a share cannot be told from the floor, and about 0 well above it."""
        return np.asarray(self._rejection[SLOT_SETS.index(slots)])

    def rarity(self, slots: tuple[int, ...]) -> Floats:
        """Return the log of the group's commonest share over the option's share."""
        return np.asarray(self._rarity[SLOT_SETS.index(slots)])

    def of_outputs(self, configs: LayoutConfigs) -> "OptionFrequencies":
        """Return the frequencies of `configs`, which are these configs without operand slots.

        Uniform draws of options are not uniform over outputs, so judged alone they look searched.
        The even shares, the evidence and the floor are therefore carried over.
        """
        group = configs.option_group
        config = configs.option_example
        whole_option = self.configs.option_start[group] + self.configs.choices[group, config]
        even = np.where(config >= 0, self._pooled_even[SLOT_SETS.index(OUTPUT), whole_option], 0)
        outputs = OptionFrequencies(replace(configs, counts=self.configs.counts), self.settings)
        # This presets the cached properties.
        vars(outputs).update(even=even, evidence=self.evidence, floor=self.floor)
        return outputs

    # The arrays below are (SLOT_SETS, options).

    def _pool(self, by_option: Floats) -> Floats:
        """Sum `by_option` over the options that agree with each option in each set of slots."""
        classes = self.configs.option_classes
        return np.bincount(classes.ravel(), np.concatenate([by_option] * len(classes)))[classes]

    @cached_property
    def _pooled_share(self) -> Floats:
        return self._pool(self.share)

    @cached_property
    def _pooled_even(self) -> Floats:
        return self._pool(self.even)

    @cached_property
    def _relative_share(self) -> Floats:
        even = np.where(self._pooled_even > 0, self._pooled_even, 1)
        return np.maximum(self._pooled_share / even, self.settings.least_relative_share)

    @cached_property
    def _rejection(self) -> Floats:
        settings = self.settings
        count_at_floor = self.floor * self._pooled_even * self.configs.counts.sum()
        # The standard deviation of the log of a share that is at the floor.
        scatter = np.sqrt(1 / np.maximum(count_at_floor, 1) + settings.floor_scatter**2)
        above_floor = np.log(self._relative_share / self.floor) / scatter
        logit = np.minimum(settings.steepness * (above_floor - settings.rejected_up_to), 50)
        return 1 / (1 + np.exp(logit))

    @cached_property
    def _rarity(self) -> Floats:
        share = np.maximum(self._pooled_share, self.settings.least_share)
        if not share.size:
            return share
        commonest = np.maximum.reduceat(share, self.configs.option_start[:-1], axis=1)
        return np.log(commonest[:, self.configs.option_group] / share)


def robust_counts(configs: LayoutConfigs, settings: FrequencySettings) -> Ints:
    """Return (configs,) counts under which a few odd or repeated configs change nothing.

    The counts are capped, and those of the least likely configs are set to 0.
    One row that leaves all to the compiler would otherwise give every group a rare option, and make
    uniform draws look searched. A search's rejected options are in too many rows to be trimmed.
    """
    counts = configs.counts.clip(max=settings.most_copies or configs.counts.max(initial=0))
    trim_count = round(settings.trimmed * np.count_nonzero(counts))
    if not trim_count:
        return counts
    times_chosen = configs.option_totals(counts > 0)
    log_likelihood = configs.sum_by_config(np.log(times_chosen.clip(min=1))).round(9)
    threshold = np.sort(log_likelihood[counts > 0])[trim_count]
    return np.where(log_likelihood >= threshold, counts, 0)
