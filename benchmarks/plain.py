"""The shared-state network's function, computed the plain way: one row per node and config.

It borrows the network's weights and nothing of its plans, so the tests use it as an oracle.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu

from pipeline.features.amounts import site_amounts
from pipeline.features.example import Example
from pipeline.features.links import configurable_links, link_rows
from pipeline.features.views import Choices
from pipeline.models.device import floats
from pipeline.models.shared import SharedLayout
from pipeline.models.shared_batches import node_sizes, work_by_shape
from pipeline.models.shared_blocks import Block
from pipeline.models.whole import Graphs, collate_layouts


def plain_scores(network: SharedLayout, example: Example) -> Tensor:
    counts = example.configs.counts
    share = floats(counts / counts.sum(), network.device)
    sizes = torch.from_numpy(node_sizes(example)).to(network.device)
    features = network.inputs.features
    confidence = network.inputs.experience.confidence(work_by_shape(example))
    collator, totals = network.collator(), []
    for view, planner in enumerate(collator.planners(example)):
        batch = collate_layouts(collator, planner.example)
        graphs, priced = batch.graphs, np.sort(planner.targets)
        x = network.embed_nodes(graphs.opcode, graphs.node_columns, graphs.node_layout)[:, None]
        x = x + batch.on_nodes(network.embed_sites(batch.site_columns, batch.site_slots), 0)
        x = x if planner.rounds else x[priced]
        for block in network.blocks[: planner.rounds + 1]:
            assert isinstance(block, Block)
            x = _plain_block(block, x, graphs, share)  # (nodes, configs, width)
        prior = batch.on_nodes(network.padding_prior(batch.site_columns), 0)[priced]
        x = x[priced] if planner.rounds else x
        prices = network.node_prices(x, prior, view, confidence)  # (priced, configs, prices)
        totals.append(sizes[priced] @ prices[..., -1])
        if network.excess:
            site, config = np.indices(prices.shape[:2]).reshape(2, -1)
            choices = Choices(planner.example, np.argsort(example.layouts.nodes)[site], config)
            amounts = sizes.new_tensor(site_amounts(choices, view, features))
            totals.append((prices[..., :-1] * amounts.view(*prices.shape[:2], -1)).sum(dim=(0, 2)))
    for link in configurable_links(example) if network.excess else ():
        configs = np.arange(len(counts))
        columns, charged = link_rows(example, np.full_like(configs, link), configs, features)
        prices = network.link_prices(floats(columns, network.device), confidence)
        totals.append((prices * sizes.new_tensor(charged)).sum(dim=1))
    return network.finish(torch.stack(totals).sum(dim=0))


def _plain_block(block: Block, x: Tensor, graphs: Graphs, share: Tensor) -> Tensor:
    m, *sent = block.linear(block.norm(x)).split(x.shape[-1], dim=-1)
    if sent:
        m = m + graphs.from_operands @ sent[0] + graphs.from_consumers @ sent[1]
    m = block.gate(gelu(m))
    if hasattr(block, "mix"):
        attended = torch.softmax(block.logits(m) + share.log()[:, None], dim=1) / share[:, None]
        m = m + block.mix * m * attended.log1p()
    return x + m
