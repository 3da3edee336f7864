"""Dividing a config's predicted cost among the nodes of its graph."""

from collections.abc import Callable

import numpy as np
import torch

from pipeline.features.example import Example
from pipeline.models.gnn.batch import StateBatch
from pipeline.models.gnn.collators import GraphIndex, StateCollator
from pipeline.models.gnn.dedup import CopyIndex, StateIndex
from pipeline.models.gnn.prior import COPY_TERMS, NODE_TERMS, node_sizes
from pipeline.support.arrays import Floats, Ints


@torch.inference_mode()
def costs_by_node(
    collator: StateCollator,
    term_costs: Callable[[StateBatch], torch.Tensor],
    example: Example,
    configs: Ints,
    memory: float,
) -> Floats:
    """Return (len(configs), nodes) costs. A copy's cost goes to its consumer.

    The pooled head is left out.
    """

    def state_costs(index: GraphIndex, shape: tuple[int, int]) -> Floats:
        """Return the costs as a (states, terms) table."""
        batch = collator.build_batch([index], memory)
        costs = np.zeros(shape)
        costs.flat[batch.readout.output.cpu().numpy()] = term_costs(batch).cpu().numpy()
        return costs

    sizes = node_sizes(example)
    totals = np.zeros((len(configs), len(example.opcode)))
    for block in collator.index_in_blocks(example, memory):
        for branch, index in block.branches.items():
            costs = state_costs(GraphIndex(example, {branch: index}), (index.last.size, NODE_TERMS))
            totals[:, index.targets] += _divide_among_nodes(costs, index, configs, sizes)
        if copies := block.copies:
            costs = state_costs(GraphIndex(example, {}, copies), (len(copies.part), COPY_TERMS))
            consumers = example.layouts.nodes[example.producers.site[copies.edges]]
            np.add.at(totals.T, consumers, _divide_among_edges(costs, copies, configs).T)
    return totals


def _divide_among_nodes(costs: Floats, index: StateIndex, configs: Ints, sizes: Floats) -> Floats:
    """Return (configs, targets) costs.

    The nodes of a class share the cost of its size term by their sizes, and the rest equally.
    """
    classes = index.last.class_of[index.targets]
    size = sizes[index.targets]
    state = index.last.state(classes[None, :], configs[:, None])
    equal_share = costs[:, :-1].sum(axis=1)[state] / np.bincount(classes)[classes]
    size_share = costs[state, -1] * size / np.bincount(classes, size)[classes]
    return equal_share + size_share


def _divide_among_edges(costs: Floats, index: CopyIndex, configs: Ints) -> Floats:
    """Return (configs, edges) costs. The edges of a class share its cost equally."""
    classes = index.edge_class
    part = index.labels[index.partition[classes], configs[:, None]]
    state = index.start[classes] + part
    return costs.sum(axis=1)[state] / np.bincount(classes)[classes]
