"""From the prices of shared states to each config's total."""

from dataclasses import dataclass

from torch import Tensor

_LEAST_FELT = 3e-5  # of the runtime


@dataclass(frozen=True)
class Bill:
    """What each state is charged for, and which configs pay."""

    amounts: Tensor  # (states, prices) float64, summed over the nodes that a state stands for
    part: Tensor  # (states,) its part, among all splits' parts
    parts: int
    config_parts: Tensor  # (splits, configs) each config's part in each split

    def totals(self, prices: Tensor, *, revive: bool) -> Tensor:
        """(configs,) from (states, prices).

        The gradient of a log price is as small as the price, so one that has sunk near 0 could
        never rise again. `revive` keeps a least gradient, and changes no value.
        """
        costs = (prices * self.amounts).sum(dim=1)
        if revive:
            logs = prices.log()
            share = self.amounts / self.amounts.amax(dim=0).clamp(min=1e-30)
            costs = costs + _LEAST_FELT * ((logs - logs.detach()) * share).sum(dim=1)
        by_part = costs.new_zeros(self.parts).index_add(0, self.part, costs)
        by_split = by_part.index_select(0, self.config_parts.flatten())
        return by_split.view_as(self.config_parts).sum(dim=0)
