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
        message_bytes = messages * BYTES_PER_MESSAGE if self.keeps_messages else 0
        self.spent += message_bytes + labels * _BYTES_PER_LABEL
        if self.spent > self.limit:
            raise OverBudgetError


ROLES = 3  # a node's messages: from itself, the mean of its operands, the mean of its consumers


class Neighbours:
    """Who sends to whom. There is one *entry* per receiver, role and sender, in that order."""

    def __init__(self, nodes: int, edges: Ints) -> None:
        itself = np.arange(nodes)
        consumer, operand = edges.T
        receiver = np.concatenate([itself, consumer, operand])
        order = receiver.argsort(kind="stable")
        self.sender = np.concatenate([itself, operand, consumer])[order]  # (entries,)
        self.role = np.arange(ROLES).repeat([nodes, len(edges), len(edges)])[order]  # (entries,)
        self.count = np.bincount(receiver, minlength=nodes)  # (nodes,) the entries of each
        self._start = starts(self.count)

    def entries(self, receivers: Ints) -> Ints:
        return ranges(self._start[receivers], self.count[receivers])

    def needed(self, targets: Ints, rounds: int) -> list[Ints]:
        """Return the nodes whose vectors are needed after 0, 1, ... `rounds` rounds."""
        layers = [targets]
        for _ in range(rounds):
            is_sender = np.zeros(len(self.count), bool)
            is_sender[self.sender[self.entries(layers[0])]] = True
            layers.insert(0, np.flatnonzero(is_sender))
        return layers

    def order_by_locality(self) -> Ints:
        """Return all nodes, in an order where a run of them shares most of its surroundings."""
        from scipy.sparse import csgraph, csr_array  # slow to import, and seldom needed

        matrix = csr_array((np.ones(len(self.sender)), self.sender, self._start))
        return np.asarray(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))


def _groups_in(group_set: int) -> list[int]:
    """Return the groups in a bit mask, the highest first."""
    groups = []
    while group_set:
        highest = group_set.bit_length() - 1
        groups.append(highest)
        group_set ^= 1 << highest
    return groups


class Partitions(dict[int, Partition]):
    """The partition of the configs for each set of groups, computed on first use."""

    def __init__(self, configs: LayoutConfigs, budget: Budget | None = None) -> None:
        super().__init__()
        self.configs = configs
        self.budget = budget or Budget()
        self._config_shares = configs.counts / max(configs.counts.sum(), 1)
        self._part_shares: dict[int, Floats] = {}

    def __missing__(self, group_set: int) -> Partition:
        groups = _groups_in(group_set)
        choices = self.configs.choices[groups]
        return self._add_partition(group_set, choices, self.configs.option_counts[groups])

    def union(self, group_sets: Sequence[int]) -> int:
        """Return the union of `group_sets`, and make sure that it has a partition.

        That is built from the sets' partitions, so the work goes by the number of sets and not by
        the number of groups.
        """
        union = reduce(or_, group_sets)
        if union not in self:
            coarser = [self[group_set] for group_set in set(group_sets) if group_set]
            labels = [parts.label for parts in coarser]
            self._add_partition(union, labels, [len(parts.example) for parts in coarser])
        return union

    def share(self, group_set: int) -> Floats:
        """Return (parts,) the fraction of the configs, duplicates included, in each part."""
        if group_set not in self._part_shares:
            self._part_shares[group_set] = np.bincount(self[group_set].label, self._config_shares)
        return self._part_shares[group_set]

    def _add_partition(
        self, group_set: int, choices: Ints | list[Ints], counts: Ints | list[int]
    ) -> Partition:
        self.budget.spend(labels=len(self.configs))
        self[group_set] = partition(choices, counts, len(self.configs))
        return self[group_set]


class Layer:
    """The states after some number of rounds, one class's after another.

    A class has one state for each part of its group set's partition. The parts of the distinct
    partitions are numbered through, one partition's after another.
    """

    def __init__(self, class_of: Ints, group_sets: Sequence[int], partitions: Partitions) -> None:
        self.class_of = class_of  # (nodes,) -1 for a node that is not in the layer
        self.group_sets = group_sets  # by class
        self._partitions = partitions
        self._distinct_sets = list(dict.fromkeys(group_sets))
        number = {group_set: i for i, group_set in enumerate(self._distinct_sets)}
        self.partition = np.array([number[group_set] for group_set in group_sets])  # (classes,)

        distinct = [partitions[group_set] for group_set in self._distinct_sets]
        part_counts = np.array([len(parts.example) for parts in distinct])
        state_counts = part_counts[self.partition]
        self.part_start = starts(part_counts)  # (partitions + 1,)
        self.start = starts(state_counts)  # (classes + 1,) where each class's states begin
        partitions.budget.spend(states=int(self.start[-1]))

        self.labels = np.array([parts.label for parts in distinct])  # (partitions, configs)
        self.state_class = np.arange(len(group_sets)).repeat(state_counts)  # (states,)
        self.part = ranges(self.part_start[self.partition], state_counts)  # (states,)
        # One of the configs that lead to each state.
        self.config = np.concatenate([parts.example for parts in distinct])[self.part]

    @property
    def size(self) -> int:
        return len(self.part)

    def state(self, node_class: Ints, config: Ints) -> Ints:
        """Return the state that each class is in under each config."""
        flat_index = self.partition[node_class] * self.labels.shape[1] + config
        return self.start[node_class] + self.labels.take(flat_index)

    @cached_property
    def share(self) -> Floats:
        """(states,) This fraction of the configs, duplicates included, leads to the state."""
        part_shares = [self._partitions.share(group_set) for group_set in self._distinct_sets]
        return np.concatenate(part_shares)[self.part]


@dataclass(frozen=True)
class Round:
    """One round of messages. All states of a class receive from the same classes below."""

    below: Layer
    layer: Layer
    first_entry: Ints  # (classes,) its entries begin with its message to itself
    entries: Ints  # (classes,) the number of its entries
    sender: Ints  # (entries,) a class below
    role: Ints  # (entries,)
    weight: Floats  # (entries,)

    @cached_property
    def own(self) -> Ints:
        """(states,) The same node, under the same config, has this state in the layer below."""
        class_below = self.sender[self.first_entry][self.layer.state_class]
        return self.below.state(class_below, self.layer.config)

    @cached_property
    def received(self) -> Ints:
        """(states,) The state receives this many messages."""
        return self.entries[self.layer.state_class]

    def messages(self, states: slice) -> tuple[Ints, Ints, Floats]:
        """Return some rows of the sparse message matrix, as their lengths, columns and weights.

        The matrix has a row for each state, and ROLES columns for each state below.
        """
        lengths = self.received[states]
        entry = ranges(self.first_entry[self.layer.state_class[states]], lengths)
        source = self.below.state(self.sender[entry], self.layer.config[states].repeat(lengths))
        return lengths, source * ROLES + self.role[entry], self.weight[entry]


def classes_by_node(size: int, nodes: Ints, node_class: Ints) -> Ints:
    """Return (size,) the class of each of `nodes`, and -1 for all other nodes."""
    class_of = np.full(size, -1)
    class_of[nodes] = node_class
    return class_of


def index_round(below: Layer, nodes: Ints, neighbours: Neighbours, partitions: Partitions) -> Round:
    """Find the states of `nodes` one round after `below`, and where their messages come from."""
    receiver, source, weight = _merge_entries(below, nodes, neighbours)
    role, sender = np.divmod(source, len(below.group_sets))

    # Nodes that receive the same entries are one class.
    bounds = starts(np.bincount(receiver))
    representative, node_class = distinct_runs(np.column_stack([source, weight]), bounds)
    first_entry = bounds[representative]
    entry_counts = bounds[representative + 1] - first_entry

    # A class depends on all the groups that its senders depend on.
    sender_classes = sender[ranges(first_entry, entry_counts)].tolist()
    sender_sets = [below.group_sets[sender_class] for sender_class in sender_classes]
    group_sets = [
        partitions.union(sender_sets[first:last])
        for first, last in pairwise(starts(entry_counts).tolist())
    ]

    class_of = classes_by_node(len(below.class_of), nodes, node_class)
    message_round = Round(
        below=below,
        layer=Layer(class_of, group_sets, partitions),
        first_entry=first_entry,
        entries=entry_counts,
        sender=sender,
        role=role,
        weight=weight.astype(np.float32),
    )
    partitions.budget.spend(messages=int(message_round.received.sum()))
    return message_round


def _merge_entries(below: Layer, nodes: Ints, neighbours: Neighbours) -> tuple[Ints, Ints, Floats]:
    """Merge the entries in which senders of one class send the same to one receiver in one role.

    Returns, for each merged entry, the receiver's position in `nodes`, the source as
    `role * classes below + sender class`, and its weight in the mean over that role's senders.
    """
    class_count = len(below.group_sets)
    entry = neighbours.entries(nodes)
    # An inbox is one role of one receiver.
    inbox = np.arange(len(nodes)).repeat(neighbours.count[nodes]) * ROLES + neighbours.role[entry]
    sender_class = below.class_of[neighbours.sender[entry]]
    keys, sender_counts = np.unique(inbox * class_count + sender_class, return_counts=True)
    weight = sender_counts / np.bincount(inbox)[keys // class_count]
    receiver, source = np.divmod(keys, ROLES * class_count)
    return receiver, source, weight
