"""Fewer bits per weight. Activations stay float32: at these sizes int8 kernels are no faster."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pipeline.models.network import Network
from pipeline.models.serialization import INT8_LIMIT, StorableNetwork
from pipeline.support.arrays import Floats


class RoundToInt8(nn.Module):
    """Rounds symmetrically, with a scale per row. The gradient passes straight through."""

    def forward(self, weight: Tensor) -> Tensor:
        scale = (weight.detach().abs().amax(dim=1) / INT8_LIMIT).clamp(min=1e-12)
        zero_point = torch.zeros_like(scale, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(
            weight, scale, zero_point, axis=0, quant_min=-INT8_LIMIT, quant_max=INT8_LIMIT
        )


@contextmanager
def simulate_int8(network: Network[Any]) -> Iterator[None]:
    """Inside, the network computes with int8 weights and can train; afterwards, it has them."""
    layers = _layers_with_matrices(network)
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", RoundToInt8())
    try:
        yield
    finally:
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight")


@torch.no_grad()
def share_weights(saved: StorableNetwork, clusters: int) -> StorableNetwork:
    """Leave at most `clusters` distinct values per matrix (Han et al., arXiv 1510.00149).

    A weight of 0 stays 0, which takes up one of those values.
    """
    for layer in _layers_with_matrices(saved.network):
        is_nonzero = layer.weight != 0
        values = layer.weight[is_nonzero].double().cpu().numpy()
        count = clusters if is_nonzero.all() else clusters - 1
        if len(np.unique(values)) > count:
            shared = _round_to_cluster_centres(values, count)
            layer.weight[is_nonzero] = torch.from_numpy(shared).to(layer.weight)
    return replace(saved, storage="codebook")


def _round_to_cluster_centres(values: Floats, count: int) -> Floats:
    from scipy.cluster.vq import kmeans2  # slow to import

    # Evenly spaced starting points keep the few large weights, which matter most.
    start = np.linspace(values.min(), values.max(), count)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        centres, cluster = kmeans2(values[:, None], start[:, None], iter=20, minit="matrix")
    return centres[cluster, 0]


def _layers_with_matrices(network: Network[Any]) -> list[nn.Linear | nn.Embedding]:
    return [module for module in network.modules() if isinstance(module, nn.Linear | nn.Embedding)]
