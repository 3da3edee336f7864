"""Fewer bits per weight. Activations stay float32: at these sizes int8 kernels are no faster."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pipeline.models.network import Network
from pipeline.models.serialization import INT8_LIMIT, StorableNetwork


class RoundToInt8(nn.Module):
    """Symmetric, with a scale per row. The gradient passes straight through."""

    def forward(self, weight: Tensor) -> Tensor:
        scale = (weight.detach().abs().amax(dim=1) / INT8_LIMIT).clamp(min=1e-12)
        zero = torch.zeros_like(scale, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(
            weight, scale, zero, 0, -INT8_LIMIT, INT8_LIMIT
        )


@contextmanager
def rounding_weights(network: Network[Any]) -> Iterator[None]:
    """Inside, the network computes with int8 weights and can train; afterwards, it has them."""
    layers = _layers_with_matrices(network)
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", RoundToInt8())
    yield
    for layer in layers:
        parametrize.remove_parametrizations(layer, "weight")


@torch.no_grad()
def share_weights(saved: StorableNetwork, clusters: int) -> StorableNetwork:
    """At most `clusters` distinct values per matrix (Han et al., arXiv 1510.00149). 0 stays 0."""
    for layer in _layers_with_matrices(saved.network):
        present = layer.weight != 0
        values = layer.weight[present].double().cpu().numpy()
        count = clusters - (not present.all())
        if len(np.unique(values)) > count:
            # Evenly spaced starting points keep the few large weights, which matter most.
            start = np.linspace(values.min(), values.max(), count)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "One of the clusters is empty")
                centres, label = kmeans2(values[:, None], start[:, None], iter=20, minit="matrix")
            layer.weight[present] = torch.from_numpy(centres[label, 0]).to(layer.weight)
    return replace(saved, storage="codebook")


def _layers_with_matrices(network: Network[Any]) -> list[nn.Linear | nn.Embedding]:
    return [module for module in network.modules() if isinstance(module, nn.Linear | nn.Embedding)]
