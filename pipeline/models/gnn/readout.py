"""The readout: the cost terms of each distinct state, and which configs a state adds to.

A state belongs to one part of a partition of the configs (dedup.py). So a sum over each config's
states takes two steps: from states to parts, and from parts to configs.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Example
from pipeline.graph.states import Layer
from pipeline.models.gnn.dedup import CopyIndex, StateIndex
from pipeline.models.gnn.prior import copy_coefficients, node_coefficients, node_sizes, site_terms
from pipeline.models.gnn.settings import Prior
from pipeline.models.sparse import SparseMatrix
from pipeline.support.arrays import Floats, Ints, starts


@dataclass(frozen=True)
class CostTerms:
    """The cost terms of one branch of one graph, or of its copy edges. The last is the size."""

    states: Layer | CopyIndex
    node: Ints  # (states,) one of the nodes, or of the edges' consumers, that it stands for
    values: Floats  # (states, terms) summed over the nodes or edges that a state stands for
    coefficients: Floats  # (terms,) the prior's


@dataclass(frozen=True)
class Readout:
    """A batch's terms that are not 0. It is in float64, as near-equal configs decide the order."""

    output: Tensor  # (terms,) its place among the heads' outputs
    node: Tensor  # (terms,) among all graphs' nodes
    prior_cost: Tensor  # (terms,) its value times its prior coefficient
    relative_value: Tensor  # (terms,) its value, over the largest of its kind in its graph
    part: Tensor  # (terms,) among all partitions' parts
    part_count: int
    config_parts: Sequence[Tensor]  # per graph, (partitions, configs) each config's part in each
    state_node: Tensor  # (states,) among all graphs' nodes
    states_to_parts: SparseMatrix  # (parts, states) with the states' sizes as weights
    parts_to_configs: Sequence[SparseMatrix]  # per graph, (configs, parts)

    def sum_costs(self, costs: Tensor) -> Tensor:
        """Sum `costs` (terms,) for each config. One graph's configs follow another's."""
        part_costs = costs.new_zeros(self.part_count).index_add(0, self.part, costs)
        totals = []
        for parts in self.config_parts:
            totals.append(part_costs.index_select(0, parts.flatten()).view_as(parts).sum(dim=0))
        return torch.cat(totals)

    def sum_vectors(self, vectors: Tensor) -> list[Tensor]:
        """Sum `vectors` (states, k), weighted by their sizes, into (configs, k) for each graph."""
        part_vectors = self.states_to_parts @ vectors
        return [matrix @ part_vectors for matrix in self.parts_to_configs]


def node_terms(example: Example, branch: int, index: StateIndex, prior: Prior) -> CostTerms:
    """Return the cost terms of the states in a branch's last layer."""
    coefficients = node_coefficients(prior, branch)
    first_values = np.zeros((index.first.size, len(coefficients)))
    first_values[index.site_state, :-1] = site_terms(index.choices, branch, prior)

    first_state = np.arange(index.first.size)  # of the same node, for each state of the last layer
    for round_ in index.rounds:
        first_state = first_state[round_.own]

    state_class = index.last.state_class
    target_class = index.last.class_of[index.targets]
    values = first_values[first_state] * np.bincount(target_class)[state_class, None]
    values[:, -1] = np.bincount(target_class, node_sizes(example)[index.targets])[state_class]
    _, first_of_class = np.unique(target_class, return_index=True)
    class_node = index.targets[first_of_class]
    return CostTerms(index.last, class_node[state_class], values, coefficients)


def copy_terms(example: Example, index: CopyIndex, prior: Prior) -> CostTerms:
    """Return the cost terms of the copy edges' states."""
    consumer = example.layouts.nodes[example.producers.site[index.state_edge]]
    values = index.terms * index.edge_counts[:, None]
    return CostTerms(index, consumer, values, copy_coefficients(prior))


def build_readout(
    graph_terms: Sequence[tuple[int, CostTerms]], node_start: Ints, device: torch.device
) -> Readout:
    """Join pairs of a graph's number and its terms, which come in the order of the heads' outputs.

    `node_start` has the first node of each graph.
    """
    output_start = starts(np.array([terms.values.size for _, terms in graph_terms]))
    part_start = starts(np.array([terms.states.part_start[-1] for _, terms in graph_terms]))
    part_count = int(part_start[-1])
    state_nodes, state_parts, state_sizes = [], [], []
    outputs, nodes, prior_costs, relative_values, parts = [], [], [], [], []
    for i, (graph, terms) in enumerate(graph_terms):
        state_node = node_start[graph] + terms.node
        state_part = part_start[i] + terms.states.part
        state_nodes.append(state_node)
        state_parts.append(state_part)
        state_sizes.append(terms.values[:, -1])

        state, term = terms.values.nonzero()
        value = terms.values[state, term]
        outputs.append(output_start[i] + state * len(terms.coefficients) + term)
        nodes.append(state_node[state])
        prior_costs.append(value * terms.coefficients[term])
        relative_values.append(value / terms.values.max(axis=0)[term])
        parts.append(state_part[state])

    def to_tensor(arrays: Sequence[Floats]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(device)

    sizes = np.concatenate(state_sizes)
    states_to_parts = SparseMatrix.from_entries(
        row=np.concatenate(state_parts),
        column=np.arange(len(sizes)),
        weight=sizes,
        shape=(part_count, len(sizes)),
        device=device,
    )
    config_parts = _config_parts(graph_terms, part_start)
    return Readout(
        output=to_tensor(outputs),
        node=to_tensor(nodes),
        prior_cost=to_tensor(prior_costs),
        relative_value=to_tensor(relative_values),
        part=to_tensor(parts),
        part_count=part_count,
        config_parts=[torch.from_numpy(table).to(device) for table in config_parts],
        state_node=to_tensor(state_nodes),
        states_to_parts=states_to_parts,
        parts_to_configs=[_parts_to_configs(table, part_count, device) for table in config_parts],
    )


def _config_parts(graph_terms: Sequence[tuple[int, CostTerms]], part_start: Ints) -> list[Ints]:
    """Return, per graph, (partitions, configs) each config's part among all of the batch's."""
    tables = defaultdict(list)
    for i, (graph, terms) in enumerate(graph_terms):
        first_part = (part_start[i] + terms.states.part_start[:-1, None]).astype(np.int32)
        tables[graph].append(np.add(terms.states.labels, first_part, dtype=np.int32))
    return [np.concatenate(tables[graph]) for graph in sorted(tables)]


def _parts_to_configs(config_parts: Ints, part_count: int, device: torch.device) -> SparseMatrix:
    """Return the (configs, parts) matrix that has 1 where a config is in a part."""
    partition_count, config_count = config_parts.shape
    return SparseMatrix(
        row_start=np.arange(config_count + 1) * partition_count,
        column=config_parts.T.ravel(),
        weight=np.ones(config_parts.size),
        width=part_count,
        device=device,
    )
