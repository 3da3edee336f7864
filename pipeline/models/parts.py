"""Keeping to a memory budget without changing any result, where no config sees another.

The configs go through the network in parts whose size depends on the graph alone. So sums and
dropout masks are the same under any budget, which only decides whether the parts' activations are
kept, or computed again in the backward pass.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pipeline.models.whole import Layouts

PART_BYTES = 2**26


def in_parts(
    compute: Callable[[Layouts], Tensor], batch: Layouts, values: int, memory: float
) -> Tensor:
    """`compute` gives (configs, ...), and keeps `values` floats for each node and config."""
    nodes, configs = len(batch.graphs.opcode), batch.site_slots.shape[1]
    step = _configs_per_part(nodes, values)
    parts = [batch.take(slice(first, first + step)) for first in range(0, configs, step)]
    if torch.is_grad_enabled() and 4 * values * nodes * configs > memory:
        return torch.cat([checkpoint(compute, part, use_reentrant=False) for part in parts])
    return torch.cat([compute(part) for part in parts])


def part_bytes(nodes: int, configs: int, values: int) -> int:
    """The least that `in_parts` needs."""
    return 4 * values * nodes * min(configs, _configs_per_part(nodes, values))


def _configs_per_part(nodes: int, values: int) -> int:
    return max(PART_BYTES // (4 * values * nodes), 1)
