"""The shared-state network's function, computed the plain way: one row per node and config.

It borrows the network's weights and nothing of its plans, so the tests use it as an oracle.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu

from pipeline.arrays import Floats
from pipeline.features.amounts import USUAL_PRICES, site_amounts
from pipeline.features.example import Example
from pipeline.features.links import USUAL_LINK_PRICES, configurable_links, link_rows
from pipeline.features.views import Choices
from pipeline.models.activation import LOGIT_LIMIT
from pipeline.models.device import floats
from pipeline.models.shared import SharedLayout
from pipeline.models.shared_blocks import Block
from pipeline.models.shared_charges import NEEDLESS_PADDING, node_sizes, work_by_shape
from pipeline.models.whole import Graphs, collate_layouts


def plain_scores(network: SharedLayout, example: Example) -> Tensor:
    counts = example.configs.counts
    share = floats(counts / counts.sum(), network.device)
    sizes = torch.from_numpy(node_sizes(example)).to(network.device)
    features = network.inputs.features
    gain = network.gain(work_by_shape(example))
    collator, totals = network.collator(), []
    for view, planner in enumerate(collator.planners(example)):
        batch = collate_layouts(collator, planner.example)
        graphs, priced = batch.graphs, np.sort(planner.targets)
        x = network.embed_nodes(graphs.opcode, graphs.node_columns, graphs.node_layout)[:, None]
        sites = [network.config_scaler(batch.site_columns), network.axes(batch.site_slots)]
        x = x + batch.on_nodes(network.site_input(torch.cat(sites, dim=-1)), 0)
        x = x if planner.rounds else x[priced]
        for block in network.blocks[: planner.rounds + 1]:
            assert isinstance(block, Block)
            x = _plain_block(block, x, graphs, share)  # (nodes, configs, width)
        prior = batch.on_nodes(_padding_prior(network, batch.site_columns), 0)[priced]
        x = x[priced] if planner.rounds else x
        said = gain * network.heads[view](network.norm(x)).double() + prior[..., None]
        prices = _prices(USUAL_PRICES[view] if network.excess else 1, said)  # (priced, configs, k)
        totals.append(sizes[priced] @ prices[..., -1])
        if network.excess:
            site, config = np.indices(prices.shape[:2]).reshape(2, -1)
            choices = Choices(planner.example, np.argsort(example.layouts.nodes)[site], config)
            amounts = sizes.new_tensor(site_amounts(choices, view, features))
            totals.append((prices[..., :-1] * amounts.view(*prices.shape[:2], -1)).sum(dim=(0, 2)))
    for link in configurable_links(example) if network.excess else ():
        configs = np.arange(len(counts))
        columns, charged = link_rows(example, np.full_like(configs, link), configs, features)
        said = gain * network.heads[2](floats(columns, network.device)).double()
        prices = _prices(USUAL_LINK_PRICES, said)
        totals.append((prices * sizes.new_tensor(charged)).sum(dim=1))
    return network.finish(torch.stack(totals).sum(dim=0))


def _prices(usual: Floats | float, said: Tensor) -> Tensor:
    return said.new_tensor(usual) * said.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()


def _padding_prior(network: SharedLayout, columns: Tensor) -> Tensor:
    if NEEDLESS_PADDING not in (names := network.inputs.config_columns):
        return columns.new_zeros(columns.shape[:-1])
    needless = columns[..., names.index(NEEDLESS_PADDING)]
    return network.options.padding_prior * needless.clamp(min=0).log1p()


def _plain_block(block: Block, x: Tensor, graphs: Graphs, share: Tensor) -> Tensor:
    m, *sent = block.linear(block.norm(x)).split(x.shape[-1], dim=-1)
    if sent:
        m = m + graphs.from_operands @ sent[0] + graphs.from_consumers @ sent[1]
    m = block.gate(gelu(m))
    if hasattr(block, "mix"):
        logits = (m / block.log_temperature.exp()).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        attended = torch.softmax(logits + share.log()[:, None], dim=1) / share[:, None]
        m = m + block.mix * m * attended.log1p()
    return x + m
