"""A layout example as shared states: the inputs of the first layer, and the rounds after it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Ints, distinct_rows
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings, Table
from pipeline.features.site_states import site_looks, site_states
from pipeline.features.views import Choices
from pipeline.graph.budget import Budget, OverBudgetError
from pipeline.graph.neighbours import Neighbours
from pipeline.graph.states import Layer, Partitions, Round, families_by_node, plan_round


@dataclass(frozen=True)
class Plan:
    targets: Ints  # the nodes whose last states are computed
    first: Layer
    nodes: Ints  # (first families,) a node with the family's columns; the same one in every plan
    site_state: Ints  # (k,) the first states that belong to configurable nodes
    choices: Choices  # (k,) what those states choose
    site_columns: Table  # (k, columns)
    rounds: Sequence[Round]

    @property
    def layers(self) -> list[Layer]:
        return [self.first, *(each.layer for each in self.rounds)]


@dataclass(frozen=True)
class Planner:
    """Plans the states of `targets` after `rounds` rounds of messages."""

    example: Example
    features: FeatureSettings
    rounds: int
    targets: Ints
    neighbours: Neighbours
    twin: Ints  # (nodes,) the first node with the same columns
    site_look: Ints  # (sites,)

    def whole(self, budget: Budget) -> Plan:
        return self._plan(self.targets, budget)

    def blocks(self, budget: Budget) -> Iterator[Plan]:
        """Plans that each fit in `budget`, and together cover every target once.

        Attention runs over one node's states, so scoring a block of nodes with its surroundings is
        exact, where scoring a chunk of the configs would not be. One node is never split.
        """
        pending = self.targets
        size, limit = len(pending), budget.limit
        while len(pending):
            tried = replace(budget, limit=limit if size > 1 else np.inf)
            try:
                plan = self._plan(pending[:size], tried)
            except OverBudgetError:
                if pending is self.targets and self.rounds:
                    order = self.neighbours.clustered()
                    pending = order[np.isin(order, pending)]
                size = min(size, len(pending)) // 2 or 1
                continue
            yield plan
            pending = pending[size:]
            # Where one node's surroundings fill the budget, blocks that small would compute those
            # again for every node, and save no memory.
            crowded = size == 1 and tried.spent > limit / 2
            limit = max(limit, 2 * tried.spent) if crowded else limit
            if crowded or tried.spent < limit / 3:
                size = len(pending) if crowded else 2 * size

    def _plan(self, targets: Ints, budget: Budget) -> Plan:
        example, size = self.example, len(self.twin)
        partitions = Partitions(example.layouts, budget)
        nodes, *later = self.neighbours.needed(targets, self.rounds)
        site_of = np.full(size, -1)
        site_of[example.layouts.nodes] = np.arange(len(self.site_look))
        # Nodes are one family only if all that the network will read of them is equal.
        look = self.twin[nodes] + size * np.append(self.site_look + 1, 0)[site_of[nodes]]
        _, one, family = np.unique(look, return_index=True, return_inverse=True)
        site = site_of[nodes[one]]
        states = site_states(example, site[site >= 0], partitions, self.features)
        of_sites = iter(states.group_sets)
        group_sets = [next(of_sites) if i >= 0 else 0 for i in site.tolist()]
        layer = first = Layer(families_by_node(size, nodes, family), group_sets, partitions)
        rounds = []
        for listeners in later:
            rounds.append(plan_round(layer, listeners, self.neighbours, partitions))
            layer = rounds[-1].layer
        return Plan(
            targets=targets,
            first=first,
            nodes=self.twin[nodes[one]],
            site_state=np.flatnonzero(site[first.family] >= 0),
            choices=states.choices,
            site_columns=states.table,
            rounds=rounds,
        )


def planners(
    example: Example,
    features: FeatureSettings,
    rounds: int,
    *,
    operand_messages: bool,
    every_node: bool = True,
) -> list[Planner]:
    """The two views of a layout graph that `model=shared` reads.

    0. Every node, or only the configurable ones, with messages. Operand layouts mostly change
       nothing and would multiply the states, so by default messages carry outputs only.
    1. Every configurable node alone, with its whole option and how that fits what feeds it.
    """
    unlinked = replace(example, sites=replace(example.sites, links=example.sites.links[:0]))
    if not operand_messages:
        unlinked = replace(unlinked, configs=example.layouts.without_operand_slots())
    sites = example.layouts.nodes[np.argsort(example.layouts.group, kind="stable")]
    heard = np.arange(len(example.opcode)) if every_node else sites
    neighbours = Neighbours(len(example.opcode), example.edges)
    inputs = [example.node_columns, example.node_layout, example.opcode[:, None]]
    first, alike = distinct_rows(np.concatenate(inputs, axis=1, dtype=np.float32))
    twin, looks = first[alike], site_looks(example)
    unlinked_looks = site_looks(unlinked) if len(example.sites.links) else looks
    return [
        Planner(unlinked, features, rounds, np.sort(heard), neighbours, twin, unlinked_looks),
        Planner(example, features, 0, sites, neighbours, twin, looks),
    ]
