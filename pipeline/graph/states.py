"""Shared states: planning message passing so that nothing is computed twice.

After l rounds, a node's vector depends only on the nodes within l hops and on their groups'
choices. Two savings follow, and both are exact:

- Configs that agree on those groups give the node the same vector: one *state*.
- Nodes whose surroundings look the same, as in a model's repeated layers, form one *family*
  and share all their states.

A set of groups is a Python int used as a bit mask. Nodes that see the same set split the configs
in the same way, so configs are partitioned once per set and not once per node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import or_

import numpy as np

from pipeline.arrays import Floats, Ints, distinct_runs, ranges, starts
from pipeline.graph.budget import Budget
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.neighbours import ROLES, Neighbours
from pipeline.graph.partition import Partition, partition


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
    """The states after some number of rounds, one family's after another."""

    def __init__(self, family_of: Ints, group_sets: Sequence[int], partitions: Partitions) -> None:
        self.family_of = family_of  # (nodes,) -1 for a node that is not in the layer
        self.group_sets = group_sets  # by family
        self._partitions = partitions
        self._split_of = {group_set: i for i, group_set in enumerate(dict.fromkeys(group_sets))}
        splits = [partitions[group_set] for group_set in self._split_of]
        parts = np.array([len(split.example) for split in splits])

        self.split = np.array([self._split_of[each] for each in group_sets])  # (families,)
        self.part_start = starts(parts)  # (splits + 1,)
        self.start = starts(parts[self.split])  # (families + 1,)
        partitions.budget.spend(states=int(self.start[-1]))
        self.labels = np.array([split.label for split in splits])  # (splits, configs)
        self.family = np.arange(len(group_sets)).repeat(parts[self.split])  # (states,)
        self.part = ranges(self.part_start[self.split], parts[self.split])  # (states,)
        # One of the configs that lead to each state.
        self.config = np.concatenate([split.example for split in splits])[self.part]

    def state(self, family: Ints, config: Ints) -> Ints:
        place = self.split[family] * self.labels.shape[1] + config
        return self.start[family] + self.labels.take(place)

    @cached_property
    def share(self) -> Floats:
        """(states,) the fraction of the configs, duplicates included, that lead to each state."""
        return np.concatenate(list(map(self._partitions.share, self._split_of)))[self.part]


@dataclass(frozen=True)
class Round:
    """One round of messages. Every state of a family hears the same families of the layer below."""

    below: Layer
    layer: Layer
    first_entry: Ints  # (families,) its entries begin with what it hears from itself
    entries: Ints  # (families,)
    sender: Ints  # (entries,) a family below
    role: Ints  # (entries,)
    weight: Floats  # (entries,)

    @cached_property
    def own(self) -> Ints:
        """(states,) each state's own state in the layer below."""
        return self.below.state(self.sender[self.first_entry][self.layer.family], self.layer.config)

    @cached_property
    def heard(self) -> Ints:
        """(states,) the number of its messages."""
        return self.entries[self.layer.family]

    def messages(self, states: slice) -> tuple[Ints, Ints, Floats]:
        """Those rows of the matrix from (states below x ROLES): their lengths, columns, weights."""
        heard = self.heard[states]
        entry = ranges(self.first_entry[self.layer.family[states]], heard)
        source = self.below.state(self.sender[entry], self.layer.config[states].repeat(heard))
        return heard, source * ROLES + self.role[entry], self.weight[entry]


def families_by_node(size: int, nodes: Ints, family: Ints) -> Ints:
    family_of = np.full(size, -1)
    family_of[nodes] = family
    return family_of


def plan_round(below: Layer, nodes: Ints, neighbours: Neighbours, partitions: Partitions) -> Round:
    """The states of `nodes` one round after `below`, and where each one's messages come from."""
    entry, lower = neighbours.entries(nodes), len(below.group_sets)
    ear = np.arange(len(nodes)).repeat(neighbours.count[nodes]) * ROLES + neighbours.role[entry]
    # Speakers of one family say the same, so they become one entry, with their weights added.
    heard, speakers = np.unique(
        ear * lower + below.family_of[neighbours.speaker[entry]], return_counts=True
    )
    weight = speakers / np.bincount(ear)[heard // lower]
    listener, said = np.divmod(heard, ROLES * lower)
    bounds = starts(np.bincount(listener))
    one, family = distinct_runs(np.column_stack([said, weight]), bounds)

    role, sender = np.divmod(said, lower)
    first, entries = bounds[one], bounds[one + 1] - bounds[one]
    sets = [below.group_sets[each] for each in sender[ranges(first, entries)].tolist()]
    group_sets = [partitions.union(sets[a:b]) for a, b in pairwise(starts(entries).tolist())]
    layer = Layer(families_by_node(len(below.family_of), nodes, family), group_sets, partitions)
    step = Round(below, layer, first, entries, sender, role, weight.astype(np.float32))
    partitions.budget.spend(messages=int(step.heard.sum()))
    return step
