"""`tgraph`'s norms and activations on a CPU, a block of rows at a time.

Tensors are (rows, configs, channels), and have tens of megabytes. As plain torch, each of a dozen
operations would write such a tensor to memory, and keep it for the backward pass. A block stays in
the core's cache from the first operation to the last, and only the inputs are kept.

Both gradients are written by hand, and each saves about a quarter of a step's time or half of its
memory. tgraph.py has the plain forms, which the tests compare with, so change the two together.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

EPSILON = 1e-5
_BLOCK_BYTES = 2**19


def instance_norm(x: Tensor, shares: Tensor) -> Tensor:
    """Standardise each channel of each config over the rows, which count by their `shares`."""
    normed: Tensor = _Standardise.apply(x.flatten(1), shares)  # type: ignore[no-untyped-call]
    return normed.view_as(x)


def activate(
    attention: nn.Module, message: Tensor, residual: Tensor | None = None, drop: float = 0
) -> Tensor:
    """Return dropout(gelu(attention(message) + residual)). `attention` must not mix rows."""
    weights = attention.parameters()  # passed only so that autograd asks for their gradients
    out: Tensor = _Activate.apply(attention, drop, message, residual, *weights)  # type: ignore[no-untyped-call]
    return out


def _split_rows(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield views of the same few rows of each tensor."""
    row_bytes = tensors[0][0].nbytes
    step = max(_BLOCK_BYTES // row_bytes, 1)
    return zip(*(tensor.split(step) for tensor in tensors), strict=True)


class _Standardise(torch.autograd.Function):
    """Standardise the columns of x. Sums over the rows are in float32, whatever x is in.

    Against autograd, it saves about 30 % of a training step's time on efficientnet, and a quarter
    (float32) to a half (bfloat16) of its peak memory.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor) -> Tensor:
        # Moments about the first row need one pass, and do not cancel as those about 0 would.
        first_row = x[0].float()
        mean = torch.zeros_like(first_row)
        mean_square = torch.zeros_like(first_row)
        y = torch.empty_like(x)
        for x_block, share in _split_rows(x, shares):
            shifted = x_block - first_row
            mean.addmv_(shifted.T, share)
            mean_square.addmv_(shifted.square_().T, share)
        variance = (mean_square - mean.square()).clamp_(0)
        scale = variance.add_(EPSILON).rsqrt_()
        for x_block, y_block in _split_rows(x, y):
            torch.mul(x_block - (first_row + mean), scale, out=y_block)
        ctx.save_for_backward(y, scale, shares)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        """dx = scale * (dy - share * (sum(dy) + y * sum(dy * y))), with sums over the rows."""
        (dy,) = gradients
        y, scale, shares = ctx.saved_tensors
        sum_dy_y = torch.zeros_like(scale)
        for dy_block, y_block in _split_rows(dy, y):
            sum_dy_y += (dy_block * y_block).sum(0)
        sum_dy_y = sum_dy_y.to(y)
        sum_dy = dy.sum(0).to(y)
        scale = scale.to(y)
        dx = torch.empty_like(y)
        for dy_block, y_block, minus_share, dx_block in _split_rows(dy, y, -shares.to(y), dx):
            through_moments = torch.addcmul(sum_dy, y_block, sum_dy_y).mul_(minus_share[:, None])
            torch.mul(through_moments.add_(dy_block), scale, out=dx_block)
        return dx, None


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
        ctx.attention = attention
        ctx.drop = drop
        ctx.has_residual = residual is not None
        out = message.new_empty(*message.shape[:2], attention.output_width)
        if residual is None:
            residual = out.new_zeros(()).expand_as(out)  # only so that it can be split
        bits = np.random.SFC64(int(torch.randint(2**62, ()))) if drop else None
        for out_block, message_block, residual_block in _split_rows(out, message, residual):
            total = attention(message_block)
            if ctx.has_residual:
                total.add_(residual_block)
            torch.ops.aten.gelu(total, out=out_block)
            if bits:
                out_block *= _draw_dropout_mask(bits, out_block, drop)
        ctx.save_for_backward(message, residual, out)
        return out

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (d_out,) = gradients
        message, residual, out = ctx.saved_tensors
        weights = list(ctx.attention.parameters())
        d_weights = [torch.zeros_like(weight) for weight in weights]
        d_message = torch.empty_like(message)
        d_total = torch.empty_like(out)  # total = attention(message) + residual
        for block in _split_rows(out, message, residual, d_out, d_message, d_total):
            out_block, message_block, residual_block = block[:3]
            d_out_block, d_message_block, d_total_block = block[3:]
            leaf = message_block.detach().requires_grad_()
            with torch.enable_grad():
                attended = ctx.attention(leaf)
            total = attended + residual_block if ctx.has_residual else attended
            torch.ops.aten.gelu_backward(d_out_block, total, grad_input=d_total_block)
            if ctx.drop:  # the mask is read from the output, where what was dropped is 0
                d_total_block *= out_block.clone().ne_(0).div_(1 - ctx.drop)
            d_leaf, *d_weights_part = torch.autograd.grad(attended, [leaf, *weights], d_total_block)
            d_message_block.copy_(d_leaf)
            torch._foreach_add_(d_weights, d_weights_part)
        d_residual = d_total if ctx.has_residual else None
        return None, None, d_message, d_residual, *d_weights


def _draw_dropout_mask(bits: np.random.SFC64, like: Tensor, drop: float) -> Tensor:
    """Draw 16 random bits for each value, which is several times faster than torch's dropout."""
    count = like.numel()
    uniform = bits.random_raw(math.ceil(count / 4)).view(np.uint16)[:count]
    kept = torch.from_numpy((uniform >= round(drop * 2**16)).view(np.uint8))
    return kept.view_as(like).to(like).div_(1 - drop)
