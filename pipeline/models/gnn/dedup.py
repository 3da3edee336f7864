"""The deduplication index of a layout graph: the distinct states of its nodes and its copy edges.

graph/states.py explains states and classes. A *partition* splits the configs into *parts*, whose
configs make the same choices in the groups that a class can see. A class has one state per part.

An index needs no weights, so it serves many training steps, or all of a model's networks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.features.copies import describe_copies, edge_ends, find_copy_edges
from pipeline.features.example import Choices, Example
from pipeline.features.featurizer import Table, site_states
from pipeline.graph.configs import SLOTS, LayoutConfigs, Partition, partition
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

# What the copy edges between one pair of groups take.
_BYTES_PER_PAIR = 2**15
_BYTES_PER_PAIR_AND_CONFIG = 64  # its labels, and its states if all configs differ


@dataclass(frozen=True)
class StateIndex:
    """The states of one branch, layer by layer. A *site state* is a site's first state."""

    targets: Ints  # the nodes whose last states are computed
    first: Layer
    nodes: Ints  # (first classes,) a node with the class's columns; the same one in every index
    site_state: Ints  # (site states,) their places in the first layer
    choices: Choices  # (site states,) what they choose
    site_columns: Table  # (site states, columns)
    rounds: Sequence[Round]

    @property
    def last(self) -> Layer:
        return self.rounds[-1].layer if self.rounds else self.first


@dataclass(frozen=True)
class Indexer:
    """An indexer finds the states of `targets` after `rounds` rounds of messages."""

    example: Example
    rounds: int
    targets: Ints
    neighbours: Neighbours
    representative: Ints  # (nodes,) the first node with the same columns
    site_class: Ints  # (sites,) equal for sites with equal columns under every config

    def index(self, budget: Budget) -> StateIndex:
        return self._index(self.targets, budget)

    def index_in_blocks(self, budget: Budget) -> Iterator[StateIndex]:
        """Yield indexes that each fit in `budget`, and together cover every target once.

        Attention runs over one node's states, so scoring a block of nodes with its surroundings is
        exact, where scoring a chunk of the configs would not be. One node is never split.
        """
        pending = self.targets
        block_size = len(pending)
        limit = budget.limit
        while len(pending):
            block_budget = replace(budget, limit=limit if block_size > 1 else np.inf)
            try:
                index = self._index(pending[:block_size], block_budget)
            except OverBudgetError:
                is_first_try = pending is self.targets
                if is_first_try and self.rounds:  # a block's nodes should share their surroundings
                    order = self.neighbours.order_by_locality()
                    pending = order[np.isin(order, pending)]
                block_size = max(min(block_size, len(pending)) // 2, 1)
                continue
            yield index
            pending = pending[block_size:]
            if block_size == 1 and block_budget.spent > limit / 2:
                # One node's surroundings fill the budget. Blocks that small would compute those
                # again for every node, and save no memory.
                limit = max(limit, 2 * block_budget.spent)
                block_size = len(pending)
            elif block_budget.spent < limit / 3:
                block_size *= 2

    def _index(self, targets: Ints, budget: Budget) -> StateIndex:
        partitions = Partitions(self.example.frequencies.configs, budget)
        first_nodes, *receivers_by_round = self.neighbours.needed(targets, self.rounds)
        class_of, class_node, class_site = self._classify(first_nodes)

        is_site = class_site >= 0
        sites = site_states(self.example, class_site[is_site], partitions)
        group_sets = [0] * len(class_node)  # before any message, other nodes see no choice
        for node_class, group_set in zip(np.flatnonzero(is_site), sites.group_sets, strict=True):
            group_sets[node_class] = group_set
        first = Layer(class_of, group_sets, partitions)

        rounds: list[Round] = []
        for receivers in receivers_by_round:
            below = rounds[-1].layer if rounds else first
            rounds.append(index_round(below, receivers, self.neighbours, partitions))
        return StateIndex(
            targets=targets,
            first=first,
            nodes=self.representative[class_node],
            site_state=np.flatnonzero(is_site[first.state_class]),
            choices=sites.choices,
            site_columns=sites.table,
            rounds=rounds,
        )

    def _classify(self, nodes: Ints) -> tuple[Ints, Ints, Ints]:
        """Put `nodes` in one class only if all that the network reads of them is equal.

        Return the class of every node of the graph, one node of each class, and that node's site.
        A node that is not among `nodes` has the class -1, and one that is no site has the site -1.
        """
        node_count = len(self.representative)
        site_nodes = self.example.layouts.nodes
        node_site = np.full(node_count, -1)
        node_site[site_nodes] = np.arange(len(site_nodes))
        site_key = np.zeros(node_count, np.int64)
        site_key[site_nodes] = self.site_class + 1

        key = self.representative[nodes] + node_count * site_key[nodes]
        _, first_of_class, node_class = np.unique(key, return_index=True, return_inverse=True)
        class_node = nodes[first_of_class]
        return classes_by_node(node_count, nodes, node_class), class_node, node_site[class_node]


def make_indexers(settings: Settings, example: Example) -> list[Indexer]:
    """Return an indexer for each branch: every site with messages, and every site alone."""
    isolated = example.isolate_sites()
    for_messages = isolated
    if not settings.operand_messages:
        for_messages = for_messages.without_operand_slots()
    sites_by_group = example.layouts.nodes[np.argsort(example.layouts.group, kind="stable")]
    with_messages = Indexer(
        example=for_messages,
        rounds=settings.rounds,
        targets=np.sort(sites_by_group),
        neighbours=Neighbours(len(example.opcode), example.edges),
        representative=example.first_alike,
        site_class=_classify_sites(for_messages),
    )
    alone = replace(with_messages, example=example, rounds=0, targets=sites_by_group)
    if isolated is not example:
        alone = replace(alone, site_class=_classify_sites(example))
    return [with_messages, alone]


def _classify_sites(example: Example) -> Ints:
    """Return (sites,) classes, by all that a feature may read of a site."""
    facts = example.site_inputs()
    count = len(example.layouts.group)
    # The width is written out, as numpy cannot infer it for a graph without sites.
    columns = [fact.reshape(count, fact.size // max(count, 1)) for fact in facts]
    _, site_class = distinct_rows(np.concatenate(columns, axis=1))
    return site_class


@dataclass(frozen=True)
class CopyIndex:
    """A copy edge's states are the pairs of layouts at its ends. Like edges are one class.

    So edges add to the work, where states of whole sites would multiply it.
    """

    edges: Ints  # rows of the example's producers
    edge_class: Ints  # (edges,)
    state_edge: Ints  # (states,) one edge of each state's class
    partition: Ints  # (classes,) classes whose edges have the same ends share a partition
    start: Ints  # (classes + 1,) the first state of each
    part: Ints  # (states,) among all partitions' parts
    part_start: Ints  # (partitions + 1,) the first part of each
    labels: Ints  # (partitions, configs) each config's part
    columns: Floats  # (states, COPY_WIDTH)
    layouts: Ints  # (states, 4) the two minor axes that the producer makes, and the consumer wants
    terms: Floats  # (states, COPY_TERMS) for one edge

    @property
    def edge_counts(self) -> Ints:
        """Return (states,) how many edges each state stands for."""
        return np.bincount(self.edge_class).repeat(np.diff(self.start))


def index_copies_in_blocks(example: Example, memory: float) -> Iterator[CopyIndex]:
    """Yield indexes that each fit in about `memory`, and together cover every copy edge once."""
    edges = find_copy_edges(example)
    if not len(edges):
        return
    pair_start, _ = distinct_rows(edge_ends(example, edges))  # a pair's edges are consecutive
    bytes_per_pair = _BYTES_PER_PAIR_AND_CONFIG * len(example.configs) + _BYTES_PER_PAIR
    pairs_per_block = int(np.clip(memory / bytes_per_pair, 1, 2**31))
    for block in np.split(edges, pair_start[pairs_per_block::pairs_per_block]):
        yield index_copies(example, block, Budget())


def index_copies(example: Example, edges: Ints, budget: Budget) -> CopyIndex:
    ends = edge_ends(example, edges)
    first_of_class, edge_class = distinct_rows(_edge_facts(example, edges, ends))
    class_ends = ends[first_of_class]
    first_of_partition, class_partition = distinct_rows(class_ends)
    budget.spend(labels=len(first_of_partition) * len(example.layouts))
    partitions = _partition_by_layouts(example.layouts, class_ends[first_of_partition])

    part_counts = np.array([len(split.example) for split in partitions])
    part_start = starts(part_counts)
    states_per_class = part_counts[class_partition]
    state_part = ranges(part_start[class_partition], states_per_class)
    budget.spend(choices=len(state_part))

    state_config = np.concatenate([split.example for split in partitions])[state_part]
    state_edge = np.repeat(edges[first_of_class], states_per_class)
    columns, layouts, terms = describe_copies(example, state_edge, state_config)
    return CopyIndex(
        edges=edges,
        edge_class=edge_class,
        state_edge=state_edge,
        partition=class_partition,
        start=starts(states_per_class),
        part=state_part,
        part_start=part_start,
        labels=np.array([split.label for split in partitions]),
        columns=columns,
        layouts=layouts,
        terms=terms,
    )


def _edge_facts(example: Example, edges: Ints, ends: Ints) -> Floats:
    """Return (edges, facts) all that the network and the cost terms may read of each edge."""
    producers = example.producers
    site = producers.site[edges]
    slot = producers.slot[edges]
    operand = example.sites.tensors[site, slot]
    return np.column_stack(
        [
            ends,
            operand.shape,
            operand.layout,
            example.sites.bytes_moved[site, slot],
            example.sites.signature[site],
            example.first_alike[example.layouts.nodes[site]],
            producers.kind[edges],
            producers.distance[edges],
            producers.nearer[edges],
            producers.axes[edges],
            producers.source[edges],
        ]
    )


def _partition_by_layouts(configs: LayoutConfigs, ends: Ints) -> list[Partition]:
    """For each row of `edge_ends`, split the configs by the layouts that they give its two ends."""
    option_start = configs.option_start
    # (slots, options) each option's layout in that slot, numbered from 0 within its group
    layouts = configs.option_classes[:SLOTS]
    group_minimum = np.minimum.reduceat(layouts, option_start[:-1], axis=1)
    layouts = layouts - group_minimum[:, configs.option_group]
    partitions = []
    for consumer, slot, producer in ends.tolist():
        wanted = layouts[slot, option_start[consumer] :].take(configs.choices[consumer])
        made = layouts[0, option_start[producer] :].take(configs.choices[producer])
        option_counts = configs.option_counts[[consumer, producer]]
        partitions.append(partition([wanted, made], option_counts, len(configs)))
    return partitions
