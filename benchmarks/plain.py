"""The shared-state network's function, computed the plain way: one row per node and config.

It borrows the network's weights and nothing of its plans, so the tests use it as an oracle.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu

from pipeline.features.example import Example
from pipeline.models.device import floats
from pipeline.models.shared import SharedLayout
from pipeline.models.shared_batches import node_sizes
from pipeline.models.shared_blocks import Block
from pipeline.models.whole import Graphs, collate_layouts


def plain_scores(network: SharedLayout, example: Example) -> Tensor:
    counts = example.configs.counts
    share = floats(counts / counts.sum(), network.device)
    sizes = torch.from_numpy(node_sizes(example)).to(network.device)
    collator, totals = network.collator(), []
    for view, planner in enumerate(collator.planners(example)):
        nodes = np.sort(planner.targets)
        batch = collate_layouts(collator, planner.example, np.isin(range(len(sizes)), nodes) - 1)
        graphs = batch.graphs
        x = network.embed_nodes(graphs.opcode, graphs.node_columns, graphs.node_layout)[:, None]
        x = x + batch.on_nodes(network.embed_sites(batch.site_columns, batch.site_slots), 0)
        for block in network.blocks[: planner.rounds + 1]:
            assert isinstance(block, Block)
            x = _plain_block(block, x, graphs, share)  # (nodes, configs, width)
        prior = batch.on_nodes(network.padding_prior(batch.site_columns), 0)
        totals.append(sizes[nodes] @ network.price(x, prior, view))
    return torch.stack(totals).sum(dim=0).log()


def _plain_block(block: Block, x: Tensor, graphs: Graphs, share: Tensor) -> Tensor:
    m, *sent = block.linear(block.norm(x)).split(x.shape[-1], dim=-1)
    if sent:
        m = m + graphs.from_operands @ sent[0] + graphs.from_consumers @ sent[1]
    m = block.gate(gelu(m))
    if hasattr(block, "mix"):
        attended = torch.softmax(block.logits(m) + share.log()[:, None], dim=1) / share[:, None]
        m = m + block.mix * m * attended.log1p()
    return x + m
