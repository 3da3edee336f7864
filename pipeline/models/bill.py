"""From what the heads say of shared states to each config's total."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from pipeline.models.activation import LOGIT_LIMIT

_LEAST_FELT = 3e-5  # of the runtime


@dataclass(frozen=True)
class Bill:
    """What each state is charged for, and which configs pay.

    It has one item per state and price, but for the many whose amount is 0. It is in float64,
    since near-equal configs decide the ranking.
    """

    said: Tensor  # (items,) the place of its log price among all that the heads say
    graph: Tensor  # (items,)
    prior: Tensor  # (items,) a fixed addition to its log price
    usual: Tensor  # (items,) its cost at the usual price, for all nodes that its state stands for
    size: Tensor  # (items,) its amount, over the largest of its kind in its graph
    part: Tensor  # (items,) among all splits' parts
    parts: int
    config_parts: Sequence[Tensor]  # per graph, (splits, configs) each config's part in each split

    def costs(self, said: Tensor, gains: Sequence[float], *, revive: bool = False) -> Tensor:
        """(items,). What the heads say of each graph counts `gains` times.

        The gradient of a log price is as small as the price, so one that has sunk near 0 could
        never rise again. `revive` keeps a least gradient, and changes no value.
        """
        gain = self.usual.new_tensor(gains).index_select(0, self.graph)
        logs = torch.addcmul(self.prior, said.index_select(0, self.said).double(), gain)
        logs = hardtanh(logs, -LOGIT_LIMIT, LOGIT_LIMIT)
        costs = self.usual * logs.exp()
        return (
            costs.addcmul(logs - logs.detach(), self.size, value=_LEAST_FELT) if revive else costs
        )

    def totals(self, costs: Tensor) -> Tensor:
        """(configs,) one graph's after another."""
        by_part = costs.new_zeros(self.parts).index_add(0, self.part, costs)
        return torch.cat(
            [
                by_part.index_select(0, parts.flatten()).view_as(parts).sum(dim=0)
                for parts in self.config_parts
            ]
        )
