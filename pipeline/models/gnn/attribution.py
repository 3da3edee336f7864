"""Dividing a config's predicted cost among the nodes of its graph."""

from collections.abc import Callable

import numpy as np
import torch

from pipeline.features.example import Example
from pipeline.models.gnn.batch import GraphIndex, StateBatch, StateCollator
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
    """(len(configs), nodes). A copy's cost goes to its consumer. The pooled head is left out."""
    sizes = node_sizes(example)
    totals = np.zeros((len(configs), len(example.opcode)))

    def by_state(index: GraphIndex, states: int, terms: int) -> Floats:
        batch, costs = collator.batch([index], memory), np.zeros((states, terms))
        costs.flat[batch.readout.output.cpu().numpy()] = term_costs(batch).cpu().numpy()
        return costs

    for block in collator.blocks(example, memory):
        for branch, index in block.branches.items():
            costs = by_state(GraphIndex(example, {branch: index}), index.last.size, NODE_TERMS)
            classes, size = index.last.class_of[index.targets], sizes[index.targets]
            state = index.last.state(classes[None, :], configs[:, None])
            equal = costs[:, :-1].sum(axis=1)[state] / np.bincount(classes)[classes]
            by_size = costs[state, -1] * size / np.bincount(classes, size)[classes]
            totals[:, index.targets] += equal + by_size
        if copies := block.copies:
            terms_of = by_state(GraphIndex(example, {}, copies), len(copies.part), COPY_TERMS)
            costs, classes = terms_of.sum(axis=1), copies.edge_class
            part = copies.labels[copies.partition[classes], configs[:, None]]
            state = copies.start[classes] + part
            consumers = example.layouts.nodes[example.producers.site[copies.edges]]
            np.add.at(totals.T, consumers, (costs[state] / np.bincount(classes)[classes]).T)
    return totals
