"""The default model's function, computed the plain way: one row per node and config.

This is the model's definition, which network.py computes far faster. It borrows the network's
weights and nothing of its deduplication, so the tests compare the two.
"""

import numpy as np
import torch
from torch import Tensor

from pipeline.features.copies import copy_edges, copy_rows
from pipeline.features.example import Choices, Example
from pipeline.models.dense_batch import Graphs, collate_layouts
from pipeline.models.device import floats, indices
from pipeline.models.gnn.network import Block, LayoutGnn
from pipeline.models.gnn.prior import coefficients, copy_coefficients, node_sizes, site_terms
from pipeline.support.arrays import Floats


def plain_scores(network: LayoutGnn, example: Example) -> Tensor:
    prior, counts = network.options.prior, example.frequencies.configs.counts
    share = floats(counts / counts.sum(), network.device)
    sizes = torch.from_numpy(node_sizes(example)).to(network.device)
    strength = sizes.new_tensor(network.strengths(example))
    gain = prior.gain * strength
    totals, pooled = [], []  # of (configs,), and of (a branch, (configs, width))

    def corrected(usual: Floats, correction: Tensor) -> Tensor:
        return sizes.new_tensor(usual) * correction.clamp(-prior.limit, prior.limit).exp()

    for branch, indexer in enumerate(network.collator().indexers(example)):
        batch = collate_layouts(network.device, indexer.example)
        graphs, targets = batch.graphs, np.sort(indexer.targets)
        embedded = network.embed_nodes(graphs.opcode, graphs.node_columns, graphs.node_layout)
        sites = [network.config_scaler(batch.site_columns), network.axes(batch.site_slots)]
        x = embedded[:, None] + batch.on_nodes(network.site_input(torch.cat(sites, dim=-1)), 0)
        x = x if indexer.rounds else x[targets]
        for block in network.blocks[: indexer.rounds + 1]:
            assert isinstance(block, Block)
            x = _plain_block(block, x, graphs, share)  # (nodes, configs, width)
        x = x[targets] if indexer.rounds else x
        outputs = network.heads[branch](x := network.norm(x)).double()
        pooled.append((branch, torch.einsum("n,ncw->cw", (sizes * strength)[targets].float(), x)))
        correction = gain[targets, None, None] * outputs
        # (targets, configs, terms)
        factors = corrected(coefficients(prior, branch), correction)
        totals.append(sizes[targets] @ factors[..., -1])
        site, config = np.indices(factors.shape[:2]).reshape(2, -1)
        choices = Choices(indexer.example, np.argsort(example.layouts.nodes)[site], config)
        terms = sizes.new_tensor(site_terms(choices, branch, prior))
        terms = terms.view(*factors.shape[:2], -1)
        totals.append((factors[..., :-1] * terms).sum(dim=(0, 2)))
    for edge in copy_edges(example):
        configs = np.arange(len(counts))
        columns, layouts, of_edge = copy_rows(example, np.full_like(configs, edge), configs)
        own = [floats(columns, network.device), network.axes(indices(layouts, network.device))]
        nodes, producers, copies = example.layouts.nodes, example.producers, network.copies
        consumer = nodes[producers.site[edge]]
        producer = embedded[nodes[producers.identity == producers.source[edge]]].mean(dim=0)
        x = copies.edge(torch.cat(own, dim=-1))
        x = x + copies.consumer(embedded[consumer]) + copies.producer(producer)
        x = network.norm(_plain_block(copies.block, x, graphs, share))
        correction = gain[consumer] * network.heads[2](x).double()
        factors = corrected(copy_coefficients(prior), correction)
        totals.append((factors * sizes.new_tensor(of_edge)).sum(dim=1))
        pooled.append((2, float(of_edge[0, -1] * strength[consumer]) * x))
    cost = torch.stack(totals).sum(dim=0)[:, None]
    if not network.options.pooled:
        return network.finish(cost)
    z = torch.stack([network.to_pooled[branch](x) for branch, x in pooled]).sum(dim=0)
    return network.finish(torch.cat([cost, z - share @ z], dim=1))


def _plain_block(block: Block, x: Tensor, graphs: Graphs, share: Tensor) -> Tensor:
    m, *sent = block.linear(block.norm(x)).split(x.shape[-1], dim=-1)
    if sent:
        m = m + graphs.from_operands @ sent[0] + graphs.from_consumers @ sent[1]
    return x + block.activate(m, lambda rows: (share[:, None] * rows).sum(dim=1, keepdim=True))
