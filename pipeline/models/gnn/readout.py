"""The readout: the cost terms of each distinct state, and which configs a state adds to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Example
from pipeline.graph.states import Layer
from pipeline.models.gnn.dedup import CopyIndex, StateIndex
from pipeline.models.gnn.prior import coefficients, copy_coefficients, node_sizes, site_terms
from pipeline.models.gnn.settings import Settings
from pipeline.models.sparse import SparseMatrix
from pipeline.support.arrays import Floats, Ints, starts


@dataclass(frozen=True)
class CostTerms:
    """Of one branch of one graph, or of its copy edges."""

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
    size: Tensor  # (terms,) its value, over the largest of its kind in its graph
    part: Tensor  # (terms,) among all partitions' parts
    parts: int
    config_parts: Sequence[Tensor]  # per graph, (partitions, configs) each config's part in each
    state_node: Tensor  # (states,) among all graphs' nodes
    pools: Sequence[SparseMatrix]  # (parts, states) by size; then per graph (configs, parts)

    def totals(self, costs: Tensor) -> Tensor:
        """(configs,) the sum of each one's `costs` (terms,), one graph's after another."""
        by_part = costs.new_zeros(self.parts).index_add(0, self.part, costs)
        chosen = (by_part.index_select(0, p.flatten()).view_as(p) for p in self.config_parts)
        return torch.cat([each.sum(dim=0) for each in chosen])

    def pooled(self, vectors: Tensor) -> list[Tensor]:
        """Per graph, (configs, k) the sum of `vectors` (states, k), weighted by their size."""
        by_part = self.pools[0] @ vectors
        return [each @ by_part for each in self.pools[1:]]


def node_terms(example: Example, branch: int, index: StateIndex, options: Settings) -> CostTerms:
    first, last = index.first, index.last
    prior = coefficients(options.prior, branch)
    values = np.zeros((first.size, len(prior)))
    values[index.site_state, :-1] = site_terms(index.choices, branch, options.prior)
    own = np.arange(first.size)  # each last state's own first state
    for step in index.rounds:
        own = own[step.own]
    node_class = last.class_of[index.targets]
    values = values[own] * np.bincount(node_class)[last.state_class, None]
    values[:, -1] = np.bincount(node_class, node_sizes(example)[index.targets])[last.state_class]
    one = index.targets[np.unique(node_class, return_index=True)[1]]
    return CostTerms(last, one[last.state_class], values, prior)


def copy_terms(example: Example, index: CopyIndex, options: Settings) -> CostTerms:
    edges = np.bincount(index.edge_class).repeat(np.diff(index.start))
    prior = copy_coefficients(options.prior)
    consumer = example.layouts.nodes[example.producers.site[index.state_edge]]
    return CostTerms(index, consumer, index.terms * edges[:, None], prior)


def readout_of(
    terms: Sequence[tuple[int, CostTerms]], first_node: Ints, device: torch.device
) -> Readout:
    """From (graph, terms), in the order of the heads' outputs."""
    first_output = starts(np.array([each.values.size for _, each in terms]))
    first_part = starts(np.array([each.states.part_start[-1] for _, each in terms]))
    rows, states, config_parts = [], [], defaultdict[int, list[Ints]](list)
    for (graph, each), output, at in zip(terms, first_output, first_part, strict=False):
        node, part = first_node[graph] + each.node, at + each.states.part
        states.append((node, part, each.values[:, -1]))
        state, term = each.values.nonzero()
        value, place = each.values[state, term], output + state * len(each.coefficients) + term
        cost, size = value * each.coefficients[term], value / each.values.max(axis=0)[term]
        rows.append((place, node[state], cost, size, part[state]))
        first = (at + each.states.part_start[:-1, None]).astype(np.int32)
        config_parts[graph].append(np.add(each.states.labels, first, dtype=np.int32))

    def joined(arrays: Sequence[Floats]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(device)

    count, by_graph = int(first_part[-1]), [each for _, each in sorted(config_parts.items())]
    node, part, weight = map(np.concatenate, zip(*states, strict=True))
    every = np.arange(len(part))
    pools = [SparseMatrix.from_entries(part, every, weight, (count, len(part)), device)]
    for labels in map(np.concatenate, by_graph):
        row_start = np.arange(labels.shape[1] + 1) * len(labels)
        pools.append(SparseMatrix(row_start, labels.T.ravel(), np.ones(labels.size), count, device))
    outputs, nodes, prior_cost, sizes, parts = map(joined, zip(*rows, strict=True))
    of_terms = outputs, nodes, prior_cost, sizes, parts
    return Readout(*of_terms, count, list(map(joined, by_graph)), joined([node]), pools)
