"""Instance norm over a graph's nodes, where a row may stand for several."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.models.dense_batch import Graphs
from pipeline.models.device import floats

_EPSILON = 1e-5


def plain_instance_norm(x: Tensor, graphs: Graphs) -> Tensor:
    """(rows, configs, channels): each channel of each config, standardised over its graph."""
    centred = x - graphs.mean(x)[graphs.graph]
    return centred * (graphs.mean(centred.square()) + _EPSILON).rsqrt()[graphs.graph]


def instance_norm(x: Tensor, graphs: Graphs) -> Tensor:
    """The same. Of one graph it keeps one tensor for the backward pass, and not four."""
    if len(graphs.sizes) > 1:
        return plain_instance_norm(x, graphs)
    shares = floats(np.bincount(graphs.row) / len(graphs.row), x.device)
    with torch.autocast(x.device.type, enabled=False):
        normed: Tensor = _Standardise.apply(x.flatten(1).float(), shares)  # type: ignore[no-untyped-call]
    return normed.view_as(x)


class _Standardise(torch.autograd.Function):
    """Of the columns of x, whose rows count by their `shares`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor) -> Tensor:
        centred = x - shares @ x
        scale = (shares @ centred.square() + _EPSILON).rsqrt()
        normed = centred.mul_(scale)
        ctx.save_for_backward(normed, scale, shares)
        return normed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,), (normed, scale, shares) = gradients, ctx.saved_tensors
        through_moments = torch.addcmul(gradient.sum(0), normed, (gradient * normed).sum(0))
        return through_moments.mul_(-shares[:, None]).add_(gradient).mul_(scale), None
