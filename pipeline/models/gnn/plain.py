"""The default model's function, computed the plain way: one row per node and config.

This is the model's definition, which network.py computes far faster. It borrows the network's
layers and nothing of its deduplication, so the tests compare the two.
"""

import numpy as np
import torch
from torch import Tensor

from pipeline.features.copies import describe_copies, find_copy_edges
from pipeline.features.example import Choices, Example
from pipeline.models.dense_batch import collate_graphs, collate_layouts
from pipeline.models.device import to_float_tensor, to_index_tensor
from pipeline.models.gnn.batch import NodeInputs
from pipeline.models.gnn.dedup import Indexer, make_indexers
from pipeline.models.gnn.network import COPIES, Block, LayoutGnn
from pipeline.models.gnn.prior import copy_coefficients, node_coefficients, node_sizes, site_terms
from pipeline.support.arrays import Floats


def plain_scores(network: LayoutGnn, example: Example) -> Tensor:
    """Return (configs,) the scores that the network should give."""
    plain = _PlainGnn(network, example)
    costs, vectors = [], []  # what each branch and each copy edge adds to the graph's
    for branch, indexer in enumerate(make_indexers(network.settings, example)):
        cost, x = plain.run_branch(branch, indexer)
        costs.append(cost)
        vectors.append((branch, x))
    for edge in find_copy_edges(example):
        cost, x = plain.run_copy_edge(edge)
        costs.append(cost)
        vectors.append((COPIES, x))

    total_cost = torch.stack(costs).sum(dim=0)[:, None]
    if not network.settings.pooled:
        return network.finish(total_cost)
    z = torch.stack([network.to_pooled[branch](x) for branch, x in vectors]).sum(dim=0)
    return network.finish(torch.cat([total_cost, z - plain.config_share @ z], dim=1))


class _PlainGnn:
    """A network on one graph.

    Each `run_` method returns the cost (configs,) and the weighted sum of vectors (configs, width)
    that one branch, or one copy edge, adds to the graph's.
    """

    def __init__(self, network: LayoutGnn, example: Example) -> None:
        self.network = network
        self.example = example
        self.prior = network.settings.prior
        counts = example.frequencies.configs.counts
        self.config_share = to_float_tensor(counts / counts.sum(), network.device)  # (configs,)
        self.size = self._to_float64(node_sizes(example))  # (nodes,)
        self.strength = self._to_float64(network.strengths(example))  # (nodes,)
        self.graph = collate_graphs(network.device, [example])
        nodes = NodeInputs(self.graph.opcode, self.graph.node_columns, self.graph.node_layout)
        self.embedded = network.embed_nodes(nodes)  # (nodes, width)

    def run_branch(self, branch: int, indexer: Indexer) -> tuple[Tensor, Tensor]:
        sites = np.sort(indexer.targets)
        x = self._site_vectors(indexer)  # (sites, configs, width)
        coefficients = self._correct(
            node_coefficients(self.prior, branch),
            outputs=self.network.heads[branch](x),
            strength=self.strength[sites, None, None],
        )
        site, config = np.indices(x.shape[:2]).reshape(2, -1)
        choices = Choices(indexer.example, np.argsort(self.example.layouts.nodes)[site], config)
        terms = self._to_float64(site_terms(choices, branch, self.prior))
        terms = terms.view(*x.shape[:2], -1)  # (sites, configs, terms)
        cost = (coefficients[..., :-1] * terms).sum(dim=(0, 2))
        cost = cost + self.size[sites] @ coefficients[..., -1]
        weight = (self.size * self.strength)[sites].float()
        return cost, torch.einsum("n,ncw->cw", weight, x)

    def run_copy_edge(self, edge: int) -> tuple[Tensor, Tensor]:
        network = self.network
        producers = self.example.producers
        site_nodes = self.example.layouts.nodes
        consumer = site_nodes[producers.site[edge]]
        tied_producers = site_nodes[producers.identity == producers.source[edge]]
        configs = np.arange(len(self.config_share))
        columns, layouts, terms = describe_copies(
            self.example, np.full_like(configs, edge), configs
        )

        inputs = [
            to_float_tensor(columns, network.device),
            network.axes(to_index_tensor(layouts, network.device)),
        ]
        x = network.copies.edge(torch.cat(inputs, dim=-1))  # (configs, width)
        x = x + network.copies.consumer(self.embedded[consumer])
        x = x + network.copies.producer(self.embedded[tied_producers].mean(dim=0))
        x = network.norm(self._run_block(network.copies.block, x))
        coefficients = self._correct(
            copy_coefficients(self.prior),
            outputs=network.heads[COPIES](x),
            strength=self.strength[consumer],
        )
        cost = (coefficients * self._to_float64(terms)).sum(dim=1)
        size = terms[0, -1]
        return cost, float(size * self.strength[consumer]) * x

    def _site_vectors(self, indexer: Indexer) -> Tensor:
        network = self.network
        sites = np.sort(indexer.targets)
        batch = collate_layouts(network.device, indexer.example)
        inputs = [network.config_scaler(batch.site_columns), network.axes(batch.site_slots)]
        at_sites = network.site_input(torch.cat(inputs, dim=-1))
        x = self.embedded[:, None] + batch.on_nodes(at_sites, 0)  # (nodes, configs, width)
        if indexer.rounds:
            for block in network.blocks:
                x = self._run_block(block, x)
            x = x[sites]
        else:
            x = self._run_block(network.blocks[0], x[sites])
        normed: Tensor = network.norm(x)
        return normed

    def _run_block(self, block: torch.nn.Module, x: Tensor) -> Tensor:
        assert isinstance(block, Block)
        m, *messages = block.linear(block.norm(x)).split(x.shape[-1], dim=-1)
        if messages:
            m = m + self.graph.from_operands @ messages[0] + self.graph.from_consumers @ messages[1]
        return x + block.activate(m, self._config_mean)

    def _config_mean(self, x: Tensor) -> Tensor:
        return (self.config_share[:, None] * x).sum(dim=1, keepdim=True)

    def _correct(self, coefficients: Floats, outputs: Tensor, strength: Tensor) -> Tensor:
        """Return the prior's `coefficients` as a head's `outputs` (..., terms) correct them."""
        correction = self.prior.gain * strength * outputs.double()
        correction = correction.clamp(-self.prior.limit, self.prior.limit)
        return self._to_float64(coefficients) * correction.exp()

    def _to_float64(self, values: Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.network.device)
