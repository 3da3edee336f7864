"""Layers that several networks use."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pipeline.graph import opcodes
from pipeline.graph.columns import MAX_RANK

NOT_CONFIGURABLE = -2  # in a layout slot, beside -1 for "unused" and the axis numbers


class ChannelGate(nn.Module):
    """Squeeze-and-excitation per row: x * sigmoid(W2 relu(W1 x)). Shapes (..., width)."""

    def __init__(self, width: int, bottleneck: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(width, bottleneck)
        self.excite = nn.Linear(bottleneck, width)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.excite(torch.relu(self.squeeze(x))))


class LayoutEmbedding(nn.Embedding):
    """It gives each axis number a small vector: (..., slots) -> (..., slots x size)."""

    def __init__(self, size: int) -> None:
        super().__init__(MAX_RANK - NOT_CONFIGURABLE, size)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input - NOT_CONFIGURABLE).flatten(-2)

    def embed_by_product(self, slots: Tensor) -> Tensor:
        """Return the same values as `forward`, by a product with one-hot rows.

        For a few thousand rows, its backward pass is several times faster.
        """
        one_hot = torch.eye(self.num_embeddings, device=slots.device)
        chosen = one_hot.index_select(0, slots.flatten() - NOT_CONFIGURABLE)
        return (chosen @ self.weight).view(*slots.shape[:-1], slots.shape[-1] * self.embedding_dim)


def opcode_embedding(size: int) -> nn.Embedding:
    return nn.Embedding(len(opcodes.NAMES), size)


def mlp(
    *widths: int, between: Callable[[], nn.Module] = nn.GELU, bias: bool = True
) -> nn.Sequential:
    """Return linear layers of those widths, with an activation `between` them."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out, bias), between()]
    return nn.Sequential(*layers[:-1])


def apply_head(head: nn.Module, x: Tensor) -> Tensor:
    """Turn `x` (..., width) into scores (...,), always in float32: in bfloat16 scores tie."""
    with torch.autocast(x.device.type, enabled=False):
        scores: Tensor = head(x.float()).squeeze(-1)
    return scores


def apply_to_joined(layer: nn.Linear, per_node: Tensor, per_config: Tensor) -> Tensor:
    """Apply `layer` to (nodes, a) beside (nodes, configs, b), without repeating the first."""
    widths = [per_node.shape[-1], per_config.shape[-1]]
    node_weight, config_weight = layer.weight.split(widths, dim=1)
    return linear(per_node, node_weight, layer.bias)[:, None] + linear(per_config, config_weight)


def unsqueeze_to(vector: Tensor, ndim: int) -> Tensor:
    """View a vector (n,) as (n, 1, ..., 1), so that it broadcasts along a tensor's first axis."""
    return vector.view([-1] + [1] * (ndim - 1))
