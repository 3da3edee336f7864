"""The deduplication index of a layout graph: the distinct states of its nodes and its copy edges.

graph/states.py has the method. An index needs no weights, so it serves many training steps, or
all of a model's networks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.features.copies import copy_edges, copy_rows, edge_ends
from pipeline.features.example import Choices, Example
from pipeline.features.featurizer import Table, site_states
from pipeline.graph.configs import SLOTS, partition
from pipeline.graph.states import (
    Budget,
    Layer,
    Neighbours,
    OverBudgetError,
    Partitions,
    Round,
    classes_by_node,
    index_round,
)
from pipeline.models.gnn.settings import Settings
from pipeline.support.arrays import Floats, Ints, distinct_rows, ranges, starts

_BYTES_PER_CONFIG = 64  # of one pair of groups: its labels, and its states if all configs differ


@dataclass(frozen=True)
class StateIndex:
    """Of one branch."""

    targets: Ints  # the nodes whose last states are computed
    first: Layer
    nodes: Ints  # (first classes,) a node with the class's columns; the same one in every index
    site_state: Ints  # (k,) the first states that belong to configurable nodes
    choices: Choices  # (k,) what those states choose
    site_columns: Table  # (k, columns)
    rounds: Sequence[Round]

    @property
    def last(self) -> Layer:
        return self.rounds[-1].layer if self.rounds else self.first


@dataclass(frozen=True)
class Indexer:
    """Finds the states of `targets` after `rounds` rounds of messages."""

    example: Example
    rounds: int
    targets: Ints
    neighbours: Neighbours
    representative: Ints  # (nodes,) the first node with the same columns
    site_class: Ints  # (sites,)

    def index(self, budget: Budget) -> StateIndex:
        return self._index(self.targets, budget)

    def blocks(self, budget: Budget) -> Iterator[StateIndex]:
        """Indexes that each fit in `budget`, and together cover every target once.

        Attention runs over one node's states, so scoring a block of nodes with its surroundings is
        exact, where scoring a chunk of the configs would not be. One node is never split.
        """
        pending = self.targets
        size, limit = len(pending), budget.limit
        while len(pending):
            tried = replace(budget, limit=limit if size > 1 else np.inf)
            try:
                index = self._index(pending[:size], tried)
            except OverBudgetError:
                if pending is self.targets and self.rounds:
                    order = self.neighbours.clustered()
                    pending = order[np.isin(order, pending)]
                size = min(size, len(pending)) // 2 or 1
                continue
            yield index
            pending = pending[size:]
            # Where one node's surroundings fill the budget, blocks that small would compute those
            # again for every node, and save no memory.
            crowded = size == 1 and tried.spent > limit / 2
            limit = max(limit, 2 * tried.spent) if crowded else limit
            if crowded or tried.spent < limit / 3:
                size = len(pending) if crowded else 2 * size

    def _index(self, targets: Ints, budget: Budget) -> StateIndex:
        example, size = self.example, len(self.representative)
        partitions = Partitions(example.frequencies.configs, budget)
        nodes, *later = self.neighbours.needed(targets, self.rounds)
        site_of = np.full(size, -1)
        site_of[example.layouts.nodes] = np.arange(len(self.site_class))
        # Nodes are one class only if all that the network will read of them is equal.
        key = self.representative[nodes] + size * np.append(self.site_class + 1, 0)[site_of[nodes]]
        _, one, node_class = np.unique(key, return_index=True, return_inverse=True)
        site = site_of[nodes[one]]
        states = site_states(example, site[site >= 0], partitions)
        of_sites = iter(states.group_sets)
        group_sets = [next(of_sites) if i >= 0 else 0 for i in site.tolist()]
        layer = first = Layer(classes_by_node(size, nodes, node_class), group_sets, partitions)
        rounds = []
        for receivers in later:
            rounds.append(index_round(layer, receivers, self.neighbours, partitions))
            layer = rounds[-1].layer
        return StateIndex(
            targets=targets,
            first=first,
            nodes=self.representative[nodes[one]],
            site_state=np.flatnonzero(site[first.state_class] >= 0),
            choices=states.choices,
            site_columns=states.table,
            rounds=rounds,
        )


def indexers(options: Settings, example: Example) -> list[Indexer]:
    """One for each branch: every site with messages, and every site alone."""
    sending = replace(example, sites=replace(example.sites, feeders=None))
    if not options.operand_messages:
        sending = sending.without_operand_slots()
    sites = example.layouts.nodes[np.argsort(example.layouts.group, kind="stable")]
    shared = Neighbours(len(example.opcode), example.edges), example.first_alike
    classes = _site_classes(sending)
    with_feeders = _site_classes(example) if example.sites.feeders else classes
    return [
        Indexer(sending, options.rounds, np.sort(sites), *shared, classes),
        Indexer(example, 0, sites, *shared, with_feeders),
    ]


def _site_classes(example: Example) -> Ints:
    """(sites,) equal for sites with equal columns under every config: all a feature may read."""
    sites, group = example.sites, example.layouts.group
    facts = [sites.tensors.shape, sites.tensors.layout, sites.bytes_moved, sites.role]
    facts += [sites.opcode, sites.signature, group]
    facts += [sites.feeders.signature] if sites.feeders else []
    blocks = [each.reshape(len(group), each.size // max(len(group), 1)) for each in facts]
    return distinct_rows(np.concatenate(blocks, axis=1))[1]


@dataclass(frozen=True)
class CopyIndex:
    """A copy edge's states are the pairs of layouts at its ends. Like edges are one class.

    So edges add to the work, where states of whole sites would multiply it.
    """

    edges: Ints  # rows of the example's producers
    edge_class: Ints  # (edges,)
    state_edge: Ints  # (states,) one edge of each state's class
    partition: Ints  # (classes,) those with the same ends partition the configs alike
    start: Ints  # (classes + 1,) of their states
    part: Ints  # (states,) among all partitions' parts
    part_start: Ints  # (partitions + 1,)
    labels: Ints  # (partitions, configs) each config's part
    columns: Floats  # (states, COPY_WIDTH)
    layouts: Ints  # (states, 4) the two minor axes that the producer makes, and the consumer wants
    terms: Floats  # (states, COPY_TERMS) for one edge


def copy_blocks(example: Example, memory: float) -> Iterator[CopyIndex]:
    """Indexes that each fit in about `memory`, and together cover every copy edge once."""
    if len(edges := copy_edges(example)):
        first, _ = distinct_rows(edge_ends(example, edges))
        step = int(np.clip(memory / (_BYTES_PER_CONFIG * len(example.configs) + 2**15), 1, 2**31))
        for block in np.split(edges, first[step::step]):
            yield index_copies(example, block, Budget())


def index_copies(example: Example, edges: Ints, budget: Budget) -> CopyIndex:
    producers, configs, tensors = example.producers, example.layouts, example.sites.tensors
    site, ends = producers.site[edges], edge_ends(example, edges)
    operand = tensors[site, producers.slot[edges]]
    facts = [producers.kind, producers.distance, producers.nearer, producers.axes, producers.source]
    moved = example.sites.bytes_moved[site, producers.slot[edges]]
    own = [operand.shape, operand.layout, moved, example.sites.signature[site]]
    own.append(example.first_alike[configs.nodes[site]])
    one, edge_class = distinct_rows(np.column_stack([ends, *own, *(each[edges] for each in facts)]))
    first, number = distinct_rows(ends[one])
    budget.spend(labels=len(first) * len(configs))

    layouts, start = configs.option_classes[:SLOTS], configs.option_start
    layouts = layouts - np.minimum.reduceat(layouts, start[:-1], axis=1)[:, configs.option_group]
    partitions = []
    for group, slot, source in ends[one[first]].tolist():
        wanted = layouts[slot, start[group] :].take(configs.choices[group])
        made = layouts[0, start[source] :].take(configs.choices[source])
        counts = configs.option_counts[[group, source]]
        partitions.append(partition([wanted, made], counts, len(configs)))
    parts = np.array([len(each.example) for each in partitions])
    part_start, sizes = starts(parts), parts[number]
    part = ranges(part_start[number], sizes)
    budget.spend(choices=len(part))
    config = np.concatenate([each.example for each in partitions])[part]
    labels = np.array([each.label for each in partitions])
    state_edge = np.repeat(edges[one], sizes)
    rows = copy_rows(example, state_edge, config)
    return CopyIndex(
        edges, edge_class, state_edge, number, starts(sizes), part, part_start, labels, *rows
    )
