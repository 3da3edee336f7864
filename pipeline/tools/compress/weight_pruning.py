"""Removing a network's smallest weights. (Graph pruning, in graph/prune.py, removes nodes.)"""

from collections.abc import Iterator, Mapping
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
    """Return a narrower network, of the channels with the largest squared weights."""
    old_width = saved.spec.model["width"]
    state = saved.network.state_dict()
    narrow = _rebuild(saved, width=width)
    channel_axes = _find_channel_axes(state, narrow.network.state_dict())

    magnitude = torch.zeros(old_width, device=saved.network.device)
    for name, axis in channel_axes:
        magnitude += state[name].movedim(axis, -1).reshape(-1, old_width).square().sum(dim=0)
    kept = magnitude.topk(width).indices.sort().values

    for name, axis in channel_axes:
        blocks = state[name].unflatten(axis, (-1, old_width))  # an axis may hold several vectors
        state[name] = blocks.index_select(axis + 1, kept).flatten(axis, axis + 1)
    narrow.network.load_state_dict(state)
    return narrow


def _find_channel_axes(
    wide: Mapping[str, Tensor], narrow: Mapping[str, Tensor]
) -> list[tuple[str, int]]:
    """Return a tensor's name and an axis for each axis whose length changes with the width."""
    axes = []
    for name, tensor in narrow.items():
        for axis, size in enumerate(tensor.shape):
            if size != wide[name].shape[axis]:
                axes.append((name, axis))
    return axes


def keep_rounds(saved: StorableNetwork, rounds: int) -> StorableNetwork:
    """Return a shallower network, without the message blocks whose weights are smallest."""
    network: Any = saved.network
    magnitude = torch.stack([block.linear.weight.norm() for block in network.blocks])
    largest = magnitude[1:].topk(rounds).indices + 1  # the first block always stays
    kept = [0, *sorted(largest.tolist())]
    network.blocks = nn.ModuleList(network.blocks[number] for number in kept)
    shallow = _rebuild(saved, rounds=rounds)
    shallow.network.load_state_dict(network.state_dict())
    return shallow


@contextmanager
def keep_zeros(network: Network[Any]) -> Iterator[None]:
    """Inside, dropped connections get no gradient and so stay dropped."""
    hooks = []
    for layer in _linear_layers(network):
        for weight in layer.parameters():
            if weight.ndim == 2:
                hooks.append(weight.register_hook(partial(Tensor.mul, other=weight != 0)))
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _linear_layers(network: Network[Any]) -> list[nn.Linear]:
    return [module for module in network.modules() if isinstance(module, nn.Linear)]


def _rebuild(saved: StorableNetwork, **changes: int) -> StorableNetwork:
    """Build an untrained network whose model settings differ by `changes`."""
    spec = replace(saved.spec, model=saved.spec.model | changes)
    return StorableNetwork(spec, spec.build().to(saved.network.device))
