"""`tgraph`'s norms and activations on a CPU, a block of rows at a time.

Tensors are (rows, configs, channels), and have tens of megabytes. As plain torch, each of a dozen
operations would write such a tensor to memory, and keep it for the backward pass. A block stays in
the core's cache from the first operation to the last, and only the inputs are kept.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

EPSILON = 1e-5
_BLOCK_BYTES = 2**19


def instance_norm(x: Tensor, shares: Tensor) -> Tensor:
    """Each channel of each config, standardised over the rows, which count by their `shares`."""
    normed: Tensor = _Standardise.apply(x.flatten(1), shares)  # type: ignore[no-untyped-call]
    return normed.view_as(x)


def activate(
    attention: nn.Module, message: Tensor, residual: Tensor | None = None, drop: float = 0
) -> Tensor:
    """dropout(gelu(attention(message) + residual)). `attention` must treat each row alone."""
    weights = attention.parameters()
    out: Tensor = _Activate.apply(attention, drop, message, residual, *weights)  # type: ignore[no-untyped-call]
    return out


def _blocks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same few rows of each."""
    step = max(_BLOCK_BYTES // tensors[0][0].nbytes, 1)
    return zip(*(each.split(step) for each in tensors), strict=True)


class _Standardise(torch.autograd.Function):
    """Standardise the columns of x. Sums over the rows are in float32, whatever x is in.

    Against autograd, it saves about 30 % of a training step's time on efficientnet, and a quarter
    (float32) to a half (bfloat16) of its peak memory.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor) -> Tensor:
        # Moments about the first row need one pass, and do not cancel as those about 0 would.
        first = x[0].float()
        mean, square, normed = torch.zeros_like(first), torch.zeros_like(first), torch.empty_like(x)
        for block, share in _blocks(x, shares):
            shifted = block - first
            mean.addmv_(shifted.T, share)
            square.addmv_(shifted.square_().T, share)
        scale = (square - mean.square()).clamp_(0).add_(EPSILON).rsqrt_()
        for block, out in _blocks(x, normed):
            torch.mul(block - (first + mean), scale, out=out)
        ctx.save_for_backward(normed, scale, shares)
        return normed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (normed, scale, shares) = gradients, ctx.saved_tensors
        along = torch.zeros_like(scale)
        for block, y in _blocks(gradient, normed):
            along += (block * y).sum(0)
        total, along, scale = (each.to(normed) for each in (gradient.sum(0), along, scale))
        result = torch.empty_like(normed)
        for block, y, share, out in _blocks(gradient, normed, -shares.to(normed), result):
            through_moments = torch.addcmul(total, y, along)
            torch.mul(through_moments.mul_(share[:, None]).add_(block), scale, out=out)
        return result, None


class _Activate(torch.autograd.Function):
    """The backward pass computes each block's attention again, and lets autograd go through it.

    Against autograd alone, it saves half of a training step's peak memory, and in float32 about a
    third of its time on efficientnet. In bfloat16 it saves no time.
    """

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def forward(
        ctx: Any, attention: Any, drop: float, message: Tensor, residual: Tensor | None, *_: Tensor
    ) -> Tensor:
        out = message.new_empty(*message.shape[:2], attention.width)
        added = out.new_zeros(()).expand_as(out) if residual is None else residual
        bits = np.random.SFC64(int(torch.randint(2**62, ()))) if drop else None
        for result, block, skipped in _blocks(out, message, added):
            summed = attention(block)
            torch.ops.aten.gelu(summed if residual is None else summed.add_(skipped), out=result)
            if bits:
                result *= _dropout_mask(bits, result, drop)
        ctx.attention, ctx.drop, ctx.has_residual = attention, drop, residual is not None
        ctx.save_for_backward(message, added, out)
        return out

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (message, added, out) = gradients, ctx.saved_tensors
        weights = list(ctx.attention.parameters())
        of_weights = [torch.zeros_like(each) for each in weights]
        of_message, of_sum = torch.empty_like(message), torch.empty_like(out)
        for result, block, skipped, passed, to_message, to_sum in _blocks(
            out, message, added, gradient, of_message, of_sum
        ):
            with torch.enable_grad():
                attended = ctx.attention(leaf := block.detach().requires_grad_())
            summed = attended + skipped if ctx.has_residual else attended
            torch.ops.aten.gelu_backward(passed, summed, grad_input=to_sum)
            if ctx.drop:  # what was dropped is 0
                to_sum *= result.clone().ne_(0).div_(1 - ctx.drop)
            of_block, *parts = torch.autograd.grad(attended, [leaf, *weights], to_sum)
            to_message.copy_(of_block)
            torch._foreach_add_(of_weights, parts)
        return None, None, of_message, of_sum if ctx.has_residual else None, *of_weights


def _dropout_mask(bits: np.random.SFC64, like: Tensor, drop: float) -> Tensor:
    """From 16 random bits a value, which is several times faster than torch's own."""
    drawn = bits.random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()]
    kept = torch.from_numpy((drawn >= round(drop * 2**16)).view(np.uint8))
    return kept.view_as(like).to(like).div_(1 - drop)
