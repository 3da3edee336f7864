"""Deduplicated message passing: indexing a graph's rows so that nothing is computed twice.

A plain GNN has one row per node and config. But after l rounds, a node's vector depends only on
the nodes within l hops and on their tied groups' choices. Two exact savings follow:

- Configs that agree on those groups give the node the same vector: one *state*.
- Nodes whose surroundings are the same, as in a model's repeated layers, form an equivalence
  *class*, and share all their states.

A set of groups is a Python int used as a bit mask. Nodes that see the same set partition the
configs in the same way, so that is done once per set and not once per node.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import or_

import numpy as np

from pipeline.graph.configs import LayoutConfigs, Partition, partition
from pipeline.support.arrays import Floats, Ints, distinct_runs, ranges, starts

BYTES_PER_MESSAGE = 64  # an entry of a round's sparse matrix, and the arrays that build it

_BYTES_PER_LABEL = 32  # a config's part in one partition, and the readout's index and value
_BYTES_PER_CHOICE = 2048  # the columns of a site or a copy edge in one state, and their inputs


class OverBudgetError(Exception):
    """The index would take more memory than it may. The caller takes fewer nodes or configs."""


@dataclass
class Budget:
    """The bytes that an index, and the network that runs on it, may take."""

    limit: float = math.inf
    bytes_per_state: int = 0
    keeps_messages: bool = True  # scoring can make them a few at a time instead
    spent: float = 0

    def spend(
        self, *, states: int = 0, choices: int = 0, messages: int = 0, labels: int = 0
    ) -> None:
        self.spent += states * self.bytes_per_state + choices * _BYTES_PER_CHOICE
        self.spent += self.keeps_messages * messages * BYTES_PER_MESSAGE + labels * _BYTES_PER_LABEL
        if self.spent > self.limit:
            raise OverBudgetError


ROLES = 3  # a node's messages: from itself, the mean of its operands, the mean of its consumers


class Neighbours:
    """One entry per receiver, role and sender, in that order."""

    def __init__(self, nodes: int, edges: Ints) -> None:
        itself, (consumer, operand) = np.arange(nodes), edges.T
        receiver = np.concatenate([itself, consumer, operand])
        order = receiver.argsort(kind="stable")
        self.sender = np.concatenate([itself, operand, consumer])[order]
        self.role = np.arange(ROLES).repeat([nodes, len(edges), len(edges)])[order]
        self.count = np.bincount(receiver, minlength=nodes)  # (nodes,) of their entries
        self._start = starts(self.count)

    def entries(self, receivers: Ints) -> Ints:
        return ranges(self._start[receivers], self.count[receivers])

    def needed(self, targets: Ints, rounds: int) -> list[Ints]:
        """The nodes whose vectors are needed after 0, 1, ... `rounds` rounds."""
        layers = [targets]
        for _ in range(rounds):
            sends = np.zeros(len(self.count), bool)
            sends[self.sender[self.entries(layers[0])]] = True
            layers.insert(0, np.flatnonzero(sends))
        return layers

    def clustered(self) -> Ints:
        """All nodes, in an order where a run of them shares most of its surroundings."""
        from scipy.sparse import csgraph, csr_array  # slow to import, and seldom needed

        matrix = csr_array((np.ones(len(self.sender)), self.sender, self._start))
        return np.asarray(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))


def members(group_set: int) -> list[int]:
    groups = []
    while group_set:
        groups.append(group_set.bit_length() - 1)
        group_set ^= 1 << groups[-1]
    return groups


class Partitions(dict[int, Partition]):
    """The partition of the configs for each set of groups, computed on first use."""

    def __init__(self, configs: LayoutConfigs, budget: Budget | None = None) -> None:
        super().__init__()
        self.configs = configs
        self.budget = budget or Budget()
        self._weight = configs.counts / max(configs.counts.sum(), 1)
        self._shares: dict[int, Floats] = {}

    def __missing__(self, group_set: int) -> Partition:
        groups, configs = members(group_set), self.configs
        return self._split(group_set, configs.choices[groups], configs.option_counts[groups])

    def union(self, group_sets: Sequence[int]) -> int:
        """Its partition refines theirs, so the work goes by their number and not by the groups'."""
        whole = reduce(or_, group_sets)
        if whole not in self:
            parts = [self[each] for each in set(group_sets) if each]
            self._split(whole, [p.label for p in parts], [len(p.example) for p in parts])
        return whole

    def share(self, group_set: int) -> Floats:
        """(parts,) the fraction of the configs, duplicates included, that is in each."""
        if group_set not in self._shares:
            self._shares[group_set] = np.bincount(self[group_set].label, self._weight)
        return self._shares[group_set]

    def _split(
        self, group_set: int, choices: Ints | list[Ints], counts: Ints | list[int]
    ) -> Partition:
        self.budget.spend(labels=len(self.configs))
        self[group_set] = partition(choices, counts, len(self.configs))
        return self[group_set]


class Layer:
    """The states after some number of rounds, one class's after another."""

    def __init__(self, class_of: Ints, group_sets: Sequence[int], partitions: Partitions) -> None:
        self.class_of = class_of  # (nodes,) -1 for a node that is not in the layer
        self.group_sets = group_sets  # by class
        self._partitions = partitions
        self._number = {group_set: i for i, group_set in enumerate(dict.fromkeys(group_sets))}
        used = [partitions[group_set] for group_set in self._number]
        parts = np.array([len(each.example) for each in used])

        self.partition = np.array([self._number[each] for each in group_sets])  # (classes,)
        self.part_start = starts(parts)  # (partitions + 1,)
        self.start = starts(sizes := parts[self.partition])  # (classes + 1,) of their states
        partitions.budget.spend(states=int(self.start[-1]))
        self.labels = np.array([each.label for each in used])  # (partitions, configs)
        self.state_class = np.arange(len(group_sets)).repeat(sizes)  # (states,)
        self.part = ranges(self.part_start[self.partition], sizes)  # (states,)
        # One of the configs that lead to each state.
        self.config = np.concatenate([each.example for each in used])[self.part]

    @property
    def size(self) -> int:
        return len(self.part)

    def state(self, node_class: Ints, config: Ints) -> Ints:
        place = self.partition[node_class] * self.labels.shape[1] + config
        return self.start[node_class] + self.labels.take(place)

    @cached_property
    def share(self) -> Floats:
        """(states,) the fraction of the configs, duplicates included, that lead to each state."""
        return np.concatenate(list(map(self._partitions.share, self._number)))[self.part]


@dataclass(frozen=True)
class Round:
    """One round of messages. All states of a class receive from the same classes below."""

    below: Layer
    layer: Layer
    first_entry: Ints  # (classes,) its entries begin with its message to itself
    entries: Ints  # (classes,)
    sender: Ints  # (entries,) a class below
    role: Ints  # (entries,)
    weight: Floats  # (entries,)

    @cached_property
    def own(self) -> Ints:
        """(states,) each state's own state in the layer below."""
        itself = self.sender[self.first_entry][self.layer.state_class]
        return self.below.state(itself, self.layer.config)

    @cached_property
    def received(self) -> Ints:
        """(states,) the number of its messages."""
        return self.entries[self.layer.state_class]

    def messages(self, states: slice) -> tuple[Ints, Ints, Floats]:
        """Those rows of the matrix from (states below x ROLES): their lengths, columns, weights."""
        received = self.received[states]
        entry = ranges(self.first_entry[self.layer.state_class[states]], received)
        source = self.below.state(self.sender[entry], self.layer.config[states].repeat(received))
        return received, source * ROLES + self.role[entry], self.weight[entry]


def classes_by_node(size: int, nodes: Ints, node_class: Ints) -> Ints:
    class_of = np.full(size, -1)
    class_of[nodes] = node_class
    return class_of


def index_round(below: Layer, nodes: Ints, neighbours: Neighbours, partitions: Partitions) -> Round:
    """The states of `nodes` one round after `below`, and where each one's messages come from."""
    entry, lower = neighbours.entries(nodes), len(below.group_sets)
    inbox = np.arange(len(nodes)).repeat(neighbours.count[nodes]) * ROLES + neighbours.role[entry]
    # Senders of one class send the same, so they become one entry, with their weights added.
    received, senders = np.unique(
        inbox * lower + below.class_of[neighbours.sender[entry]], return_counts=True
    )
    weight = senders / np.bincount(inbox)[received // lower]
    receiver, source = np.divmod(received, ROLES * lower)
    bounds = starts(np.bincount(receiver))
    one, node_class = distinct_runs(np.column_stack([source, weight]), bounds)

    role, sender = np.divmod(source, lower)
    first, entries = bounds[one], bounds[one + 1] - bounds[one]
    sets = [below.group_sets[each] for each in sender[ranges(first, entries)].tolist()]
    group_sets = [partitions.union(sets[a:b]) for a, b in pairwise(starts(entries).tolist())]
    layer = Layer(classes_by_node(len(below.class_of), nodes, node_class), group_sets, partitions)
    step = Round(below, layer, first, entries, sender, role, weight.astype(np.float32))
    partitions.budget.spend(messages=int(step.received.sum()))
    return step
