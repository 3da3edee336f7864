"""Cross-configuration attention: each state of a node is compared with that node's other states.

TGraph (arXiv 2405.16623) takes a softmax over the configs of a batch. Here it is over the whole
candidate set, so a score depends on no batch or order. Per node and channel, for its states s:

    a_s  = exp(m_s / T) / sum_t share_t exp(m_t / T)    share_t: the part of the configs in state t
    m'_s = m_s (1 + mix log(1 + a_s))                   a can reach 1 / share, hence the log

plain.py writes that out in three lines. `fused_activation` is the same function, after a GELU and
the channel gate, with its gradient written by hand: autograd would fill about forty new arrays per
step, and most of a step would go on waiting for memory.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu

from pipeline.models.layers import ChannelGate
from pipeline.models.sparse import SparseMatrix

LOGIT_LIMIT = 30  # exp() of this still fits a float32, with room for sums


@dataclass(frozen=True)
class Pool:
    """The states that attention runs over: those of one class of nodes."""

    state_class: Tensor  # (states,)
    share: Tensor  # (states, 1) of the configs
    mean: SparseMatrix  # (classes, states) by those shares


def fused_activation(x: Tensor, gate: ChannelGate, pool: Pool | None, *attention: Tensor) -> Tensor:
    weights = gate.squeeze.weight, gate.squeeze.bias, gate.excite.weight, gate.excite.bias
    with torch.autocast(x.device.type, enabled=False):
        return _Fused.apply(x.float(), pool, *weights, *attention)  # type: ignore[no-untyped-call]


class _Fused(torch.autograd.Function):
    """g = gelu(x); h = relu(W1 g + b1); s = sigmoid(W2 h + b2); m = g s; then attention."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pool: Pool | None, *weights: Tensor) -> Tensor:
        w1, b1, w2, b2, *attention = weights
        g = gelu(x)
        h = torch.addmm(b1, g, w1.T).relu_()
        s = torch.addmm(b2, h, w2.T).sigmoid_()
        m = g * s
        ctx.pool = pool
        if pool is None:
            ctx.save_for_backward(x, g, h, s, m, w1, w2)
            return m
        log_temperature, mix = attention
        temperature = log_temperature.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp().item()
        ctx.temperature = temperature
        a = m.clamp(-LOGIT_LIMIT * temperature, LOGIT_LIMIT * temperature)
        a.mul_(math.log2(math.e) / temperature).exp2_()  # twice as fast as exp
        log = pool.mean.multiply(a).reciprocal_().index_select(0, pool.state_class)
        torch.add(a.mul_(log), 1, out=log).log_()
        ctx.save_for_backward(x, g, h, s, m, w1, w2, a, log, mix)
        return (log * mix).add_(1).mul_(m)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, g, h, s, m, w1, w2, *attended = ctx.saved_tensors
        spare = gradients[0] * m
        of_attention: list[Tensor] = []
        if ctx.pool is None:
            to_m = gradients[0].clone()
        else:
            to_m, *of_attention = _through_attention(ctx, gradients[0], spare, m, *attended)
            torch.mul(to_m, m, out=spare)
        to_excited = spare.addcmul_(spare, s, value=-1)  # d m / d logit(s) = m (1 - s)
        to_h = (to_excited @ w2).mul_(h.sign())
        of_gate = to_h.T @ g, to_h.sum(dim=0), to_excited.T @ h, to_excited.sum(dim=0)
        to_g = to_m.mul_(s).addmm_(to_h, w1)
        return torch.ops.aten.gelu_backward(to_g, x, grad_input=to_g), None, *of_gate, *of_attention


def _through_attention(
    ctx: Any, gradient: Tensor, u: Tensor, m: Tensor, a: Tensor, log: Tensor, mix: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of m, of log T and of mix. `u` comes as `gradient` times m, and is used up."""
    pool, limit, scale = ctx.pool, LOGIT_LIMIT * ctx.temperature, mix / ctx.temperature
    spare = u * log
    to_mix = spare.sum(dim=0)
    u.mul_(a).div_(torch.add(a, 1, out=spare))  # of log a; the factor `mix` comes last
    totals = u.new_zeros(pool.mean.height, u.shape[1]).index_add_(0, pool.state_class, u)
    torch.index_select(totals, 0, pool.state_class, out=spare)
    u.addcmul_(spare.mul_(a), pool.share, value=-1)
    torch.ops.aten.hardtanh_backward(u, m, -limit, limit, grad_input=u)  # of m / T
    to_temperature = -(torch.mul(u, m, out=spare).sum(dim=0) @ scale)[None]
    to_m = torch.mul(log, mix, out=spare).add_(1).mul_(gradient).addcmul_(u, scale)
    return to_m, to_temperature, to_mix
