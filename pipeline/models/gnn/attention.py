"""Cross-configuration attention: a node's vector under one config is compared with all the others.

TGraph (arXiv 2405.16623) takes a softmax over the configs of a batch. Here it is over the whole
candidate set, so a score depends on no batch or order. Per node and channel, for a config c:

    a(c)  = exp(m(c) / T) / mean over c' of exp(m(c') / T)
    m'(c) = m(c) (1 + mix log(1 + a(c)))        a can reach the number of configs, hence the log

To change the attention, edit `attend`, and then train anew: a stored bundle holds weights and no
code, so it would be scored with your formula too.
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from pipeline.models.sparse import SparseMatrix

LOGIT_LIMIT = 30  # exp() of this still fits a float32, with room for sums

# Gives every row the mean of its node's rows over all configs. The result broadcasts to the input.
ConfigMean = Callable[[Tensor], Tensor]


def attend(m: Tensor, log_temperature: Tensor, mix: Tensor, config_mean: ConfigMean) -> Tensor:
    """Return m' for `m` (..., width), with `log_temperature` (1,) and `mix` (width,).

    A row may stand for many configs, so only `config_mean` may combine rows.
    """
    temperature = log_temperature.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()
    weight = (m / temperature).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()
    attention = weight / config_mean(weight)
    return m * (1 + mix * attention.log1p())


@dataclass(frozen=True)
class StateMean:
    """The `ConfigMean` for rows that are states: each counts by its share of the configs."""

    shares: SparseMatrix  # (classes, states)
    state_class: Tensor  # (states,)

    def __call__(self, x: Tensor) -> Tensor:
        return (self.shares @ x).index_select(0, self.state_class)
