"""Micro-batches: keeping to a memory budget with the same results, where no config sees another.

The configs go through the network a few at a time, and are computed again in the backward pass.
On a CPU their number depends on the graph alone, so sums and dropout masks are the same under any
budget. A GPU's sums vary anyway, and small batches leave it idle, so there they fill the budget.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pipeline.models.dense_batch import Layouts

MICROBATCH_BYTES = 2**26


def in_microbatches(
    compute: Callable[[Layouts], Tensor],
    batch: Layouts,
    values: int,
    memory: float,
    *,
    among_others: bool = False,
) -> Tensor:
    """`compute` gives (configs, ...), and keeps `values` floats for each node and config."""
    nodes, configs = len(batch.graphs.opcode), batch.site_slots.shape[1]
    room = memory if batch.sites.is_cuda else MICROBATCH_BYTES
    step = max(int(min(room / (4 * values * nodes), configs)), 1)
    parts = [batch.take(slice(first, first + step)) for first in range(0, configs, step)]
    if not torch.is_grad_enabled() or (len(parts) == 1 and not among_others):
        return torch.cat([compute(part) for part in parts])
    # The other kind of checkpoint keeps its graph, whose small nodes stop the heap from reusing
    # freed tensors. This kind needs an input with a gradient, and finds the GPU by it.
    anchor = torch.zeros((), device=batch.sites.device, requires_grad=True)
    return torch.cat(
        [checkpoint(lambda p, _: compute(p), part, anchor, use_reentrant=True) for part in parts]
    )
