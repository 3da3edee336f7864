"""Removing a network's smallest weights. (Graph pruning, in graph/prune.py, removes nodes.)"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from pipeline.models.network import Network
from pipeline.models.serialization import StorableNetwork


def drop_connections(saved: StorableNetwork, sparsity: float) -> StorableNetwork:
    """Zero that fraction of the linear layers' weights, the smallest first."""
    weights = [(layer, "weight") for layer in _linear_layers(saved.network)]
    prune.global_unstructured(weights, prune.L1Unstructured, amount=float(sparsity))
    for layer, name in weights:
        prune.remove(layer, name)
    return saved


def keep_channels(saved: StorableNetwork, width: int) -> StorableNetwork:
    """A narrower network, of the channels with the largest squared weights."""
    old_width, old = saved.spec.model["width"], saved.network.state_dict()
    narrow = _rebuilt(saved, width=width)
    # An axis is made of channels if its length changes with the width.
    axes = {
        name: [axis for axis, size in enumerate(new.shape) if size != old[name].shape[axis]]
        for name, new in narrow.network.state_dict().items()
    }
    magnitude = torch.zeros(old_width, device=saved.network.device)
    for name, listed in axes.items():
        for axis in listed:
            magnitude += old[name].movedim(axis, -1).reshape(-1, old_width).square().sum(dim=0)
    kept = magnitude.topk(width).indices.sort().values
    for name, listed in axes.items():
        for axis in listed:
            blocks = old[name].unflatten(axis, (-1, old_width))
            old[name] = blocks.index_select(axis + 1, kept).flatten(axis, axis + 1)
    narrow.network.load_state_dict(old)
    return narrow


def keep_rounds(saved: StorableNetwork, rounds: int) -> StorableNetwork:
    """A shallower network, without the message blocks whose weights are smallest."""
    network: Any = saved.network
    magnitude = torch.stack([block.linear.weight.norm() for block in network.blocks])
    kept = [0, *sorted((magnitude[1:].topk(rounds).indices + 1).tolist())]
    network.blocks = nn.ModuleList(network.blocks[i] for i in kept)
    shallow = _rebuilt(saved, rounds=rounds)
    shallow.network.load_state_dict(network.state_dict())
    return shallow


@contextmanager
def keeping_zeros(network: Network[Any]) -> Iterator[None]:
    """While this holds, dropped connections get no gradient and so stay dropped."""
    weights = [w for layer in _linear_layers(network) for w in layer.parameters() if w.ndim == 2]
    hooks = [weight.register_hook(partial(Tensor.mul, other=weight != 0)) for weight in weights]
    yield
    for hook in hooks:
        hook.remove()


def _linear_layers(network: Network[Any]) -> list[nn.Linear]:
    return [module for module in network.modules() if isinstance(module, nn.Linear)]


def _rebuilt(saved: StorableNetwork, **changes: int) -> StorableNetwork:
    spec = replace(saved.spec, model=saved.spec.model | changes)
    return StorableNetwork(spec, spec.build().to(saved.network.device))
