"""Shared states: planning message passing so that nothing is computed twice.

After l rounds, a node's vector depends only on the nodes within l hops and on their groups'
choices. Two savings follow, and both are exact:

- Configs that agree on those groups give the node the same vector: one *state*.
- Nodes whose surroundings look the same, as in a model's repeated layers, form one *family*
  and share all their states.

A set of groups is a Python int used as a bit mask. Nodes that see the same set split the configs
in the same way, so configs are partitioned once per set and not once per node.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from pipeline.arrays import Floats, Ints, ranges, starts
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.partition import Partition, partition

ROLES = 3  # what a state hears: itself, the mean of its operands, the mean of its consumers

_BYTES_PER_LABEL = 32  # a config's part in one partition, and the readout's index and value
_BYTES_PER_MESSAGE = 64  # an entry of a round's sparse matrix, and the arrays that build it


def members(group_set: int) -> list[int]:
    groups = []
    while group_set:
        groups.append(group_set.bit_length() - 1)
        group_set ^= 1 << groups[-1]
    return groups


class OverBudgetError(Exception):
    """The plan would take more memory than it may. The caller plans fewer nodes or configs."""


@dataclass
class Budget:
    """The bytes that a plan, and the network that runs on it, may still take."""

    left: float = math.inf
    bytes_per_state: int = 1

    def spend(self, *, states: int = 0, messages: int = 0, labels: int = 0) -> None:
        self.left -= states * self.bytes_per_state
        self.left -= messages * _BYTES_PER_MESSAGE + labels * _BYTES_PER_LABEL
        if self.left < 0:
            raise OverBudgetError


class Partitions(dict[int, Partition]):
    """The partition of the configs for each set of groups, computed on first use."""

    def __init__(self, configs: LayoutConfigs, budget: Budget | None = None) -> None:
        super().__init__()
        self.configs = configs
        self.budget = budget or Budget()

    def __missing__(self, group_set: int) -> Partition:
        self.budget.spend(labels=len(self.configs))
        groups = members(group_set)
        parts = partition(self.configs.choices[groups], self.configs.option_counts[groups])
        self[group_set] = parts
        return parts


class Neighbours:
    def __init__(self, nodes: int, edges: Ints) -> None:
        self.operands: list[list[int]] = [[] for _ in range(nodes)]
        self.consumers: list[list[int]] = [[] for _ in range(nodes)]
        for consumer, operand in edges.tolist():
            self.operands[consumer].append(operand)
            self.consumers[operand].append(consumer)

    def needed(self, targets: Sequence[int], rounds: int) -> list[Sequence[int]]:
        """The nodes whose vectors are needed after 0, 1, ... `rounds` rounds."""
        layers = [targets]
        while len(layers) <= rounds:
            inner = layers[0]
            if len(inner) < len(self.operands):
                around = (self.operands[node] + self.consumers[node] for node in inner)
                inner = sorted(set(inner).union(*around))
            layers.insert(0, inner)
        return layers

    def clustered(self) -> list[int]:
        """All nodes, in an order where a run of them shares most of its surroundings."""
        from scipy.sparse import csgraph, csr_array  # slow to import, and seldom needed

        around = [a + b for a, b in zip(self.operands, self.consumers, strict=True)]
        column = list(chain(*around))
        entries = (np.ones(len(column)), column, np.cumsum([0, *map(len, around)]))
        matrix = csr_array(entries, shape=(len(around), len(around)))
        return list(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True).tolist())


class Layer:
    """The states after some number of rounds, one family's after another."""

    def __init__(
        self, family_of: Mapping[int, int], group_sets: Sequence[int], partitions: Partitions
    ) -> None:
        self.family_of = family_of  # by node
        self.group_sets = group_sets  # by family
        split_of = {group_set: i for i, group_set in enumerate(dict.fromkeys(group_sets))}
        self._splits = [partitions[group_set] for group_set in split_of]
        self._counts = partitions.configs.counts
        parts = np.array([len(split.example) for split in self._splits])

        self.split = np.array([split_of[group_set] for group_set in group_sets])  # (families,)
        self.labels = np.stack([split.label for split in self._splits])  # (splits, configs)
        self.part_start = starts(parts)  # (splits + 1,)
        self.start = starts(parts[self.split])  # (families + 1,)
        partitions.budget.spend(states=int(self.start[-1]))
        self.family = np.repeat(np.arange(len(group_sets)), parts[self.split])  # (states,)
        self.part = ranges(self.part_start[self.split], parts[self.split])  # (states,)
        # One of the configs that lead to each state.
        self.config = np.concatenate([split.example for split in self._splits])[self.part]

    def state(self, family: Ints, config: Ints) -> Ints:
        return self.start[family] + self.labels[self.split[family], config]

    @cached_property
    def share(self) -> Floats:
        """(states,) the fraction of the configs, duplicates included, that lead to each state."""
        weight = self._counts / self._counts.sum()
        return np.concatenate([np.bincount(s.label, weight) for s in self._splits])[self.part]


@dataclass(frozen=True)
class Round:
    """One round of messages as a CSR matrix from (states below x ROLES) to the layer's states."""

    layer: Layer
    own: Ints  # (states,) each state's own state in the layer below
    row_start: Ints
    column: Ints
    weight: Floats


def number_families(looks: Iterable[tuple[int, Hashable]]) -> tuple[dict[int, int], list[int]]:
    """From (node, look) pairs: each node's family, and one node of each family."""
    numbers: dict[Hashable, int] = {}
    family_of = {node: numbers.setdefault(look, len(numbers)) for node, look in looks}
    node_of = {family: node for node, family in family_of.items()}
    return family_of, list(node_of.values())


def plan_round(
    below: Layer, nodes: Sequence[int], neighbours: Neighbours, partitions: Partitions
) -> Round:
    """The states of `nodes` one round after `below`, and where each one's messages come from."""
    lower = below.family_of.__getitem__
    looks = {
        node: (
            (lower(node),),
            tuple(sorted(map(lower, neighbours.operands[node]))),
            tuple(sorted(map(lower, neighbours.consumers[node]))),
        )
        for node in nodes
    }
    family_of, examples = number_families(looks.items())
    heard = [looks[node] for node in examples]  # per family and role: the families below
    group_sets = []
    for roles in heard:
        group_set = 0
        for family in chain(*roles):
            group_set |= below.group_sets[family]
        group_sets.append(group_set)
    layer = Layer(family_of, group_sets, partitions)

    # One entry per family and sender. Every state of the family repeats those entries.
    senders = np.array([[len(families) for families in roles] for roles in heard])
    sender = np.fromiter(chain.from_iterable(chain(*heard)), np.int64)
    role = np.repeat(np.tile(np.arange(ROLES), len(heard)), senders.ravel())
    weight = 1 / np.repeat(senders.ravel(), senders.ravel())
    per_family = senders.sum(axis=1)
    per_state = per_family[layer.family]
    partitions.budget.spend(messages=int(per_state.sum()))
    entry = ranges(starts(per_family)[layer.family], per_state)
    source = below.state(sender[entry], np.repeat(layer.config, per_state))
    row_start = starts(per_state)
    return Round(
        layer, source[row_start[:-1]], row_start, source * ROLES + role[entry], weight[entry]
    )
