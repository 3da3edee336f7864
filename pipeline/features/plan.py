"""A layout example as shared states: the inputs of the first layer, and the rounds after it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.site_states import site_looks, site_states
from pipeline.features.views import Choices
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import (
    Budget,
    Layer,
    Neighbours,
    OverBudgetError,
    Partitions,
    Round,
    number_families,
    plan_round,
)


@dataclass(frozen=True)
class Plan:
    targets: Sequence[int]  # the nodes whose last states are computed
    first: Layer
    nodes: Ints  # (first families,) one node of each
    site_state: Ints  # (k,) the first states that belong to configurable nodes
    choices: Choices  # (k,) what those states choose
    site_columns: Floats  # (k, columns)
    site_slots: Ints  # (k, 18)
    rounds: Sequence[Round]

    @property
    def layers(self) -> list[Layer]:
        return [self.first, *(each.layer for each in self.rounds)]


class Planner:
    """Plans the states of `targets` after `rounds` rounds of messages."""

    def __init__(
        self, example: Example, features: FeatureSettings, rounds: int, targets: Sequence[int]
    ) -> None:
        self.example, self.rounds, self.targets = example, rounds, targets
        self._features = features
        self._neighbours = Neighbours(len(example.opcode), example.edges[: None if rounds else 0])
        self._site_of = np.full(len(example.opcode), -1)
        self._site_of[example.layouts.nodes] = np.arange(len(example.layouts.nodes))
        self._site_looks = site_looks(example)
        self._other_inputs = np.column_stack([example.node_layout, example.opcode])

    def whole(self, budget: Budget) -> Plan:
        return self._plan(self.targets, budget)

    def blocks(self, memory: float, bytes_per_state: int) -> Iterator[Plan]:
        """Plans that each fit in `memory`, and together cover every target once.

        Attention runs over one node's states, so scoring a block of nodes with its surroundings is
        exact, where scoring a chunk of the configs would not be. One node is never split.
        """
        pending = self.targets
        size = len(pending)
        while pending:
            try:
                budget = Budget(memory, bytes_per_state) if size > 1 else Budget()
                plan = self._plan(pending[:size], budget)
            except OverBudgetError:
                if pending is self.targets and self.rounds:
                    wanted = set(pending)
                    pending = [node for node in self._neighbours.clustered() if node in wanted]
                size = min(size, len(pending)) // 2 or 1
                continue
            yield plan
            pending = pending[size:]
            if budget.left > memory * 2 / 3:
                size *= 2

    def _plan(self, targets: Sequence[int], budget: Budget) -> Plan:
        partitions = Partitions(self.example.layouts, budget)
        needed = self._neighbours.needed(targets, self.rounds)
        family_of, nodes = number_families((node, self._look(node)) for node in needed[0])
        site = self._site_of[nodes]
        states = site_states(self.example, site[site >= 0], partitions, self._features)
        of_sites = iter(states.group_sets)
        group_sets = [next(of_sites) if i >= 0 else 0 for i in site.tolist()]
        layer = first = Layer(family_of, group_sets, partitions)
        rounds = []
        for nodes_after in needed[1:]:
            rounds.append(plan_round(layer, nodes_after, self._neighbours, partitions))
            layer = rounds[-1].layer
        return Plan(
            targets=targets,
            first=first,
            nodes=np.array(nodes),
            site_state=np.flatnonzero(site[first.family] >= 0),
            choices=states.choices,
            site_columns=states.table.values,
            site_slots=states.choices.slots.reshape(-1, LAYOUT_WIDTH),
            rounds=rounds,
        )

    def _look(self, node: int) -> Hashable:
        """Nodes are one family only if all that the network will read of them is equal."""
        example, site = self.example, self._site_of[node]
        own = example.node_columns[node].tobytes(), self._other_inputs[node].tobytes()
        return own if site < 0 else (own, self._site_looks[site])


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
    return [
        Planner(unlinked, features, rounds, np.sort(heard).tolist()),
        Planner(example, features, 0, sites.tolist()),
    ]
