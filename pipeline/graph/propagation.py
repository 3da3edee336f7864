"""Layout propagation: which nodes' layouts reach an operand, through operations that keep them."""

from collections.abc import Callable

import numpy as np

from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Bools, Ints, ranges, starts


def propagate(
    edges: Ints,
    targets: Ints,
    sources: Ints,
    labels: Ints,
    *,
    depth: int | None,
    nearest: float = np.inf,
    most: float = np.inf,
    relabel: Callable[[Ints, Ints], Ints] = lambda nodes, labels: labels,
) -> tuple[Ints, Ints, Ints]:
    """Send each source's label along at most `depth` of `edges`, from operand to consumer.

    `relabel` changes the labels that arrive at nodes. A node that holds `nearest` labels takes no
    farther ones, nor any from a distance that would give it more than `most`.
    Returns a row for each label that reaches a target: the target's index, the distance, the label.
    """
    node_count = 1 + max(nodes.max(initial=0) for nodes in (edges, targets, sources))
    if depth is None:
        depth = node_count
    reaches_target, edges = _find_paths_to(targets, edges, node_count, depth)
    consumer_count = np.bincount(edges[:, 1], minlength=node_count)
    first_edge = starts(consumer_count)

    # The frontier is the (node, label) pairs that arrived at the latest distance.
    useful = reaches_target[sources]
    node = sources[useful]
    label = labels[useful]
    nodes_by_distance = [node]
    labels_by_distance = [label]
    labels_held = np.zeros(node_count, np.int64)
    visited: set[int] = set()
    while len(node) and len(nodes_by_distance) <= depth:
        fan_out = consumer_count[node]
        node = edges[ranges(first_edge[node], fan_out), 0]
        label = relabel(node, label.repeat(fan_out))

        has_room = labels_held[node] < nearest
        new_pairs = set((label * node_count + node)[has_room].tolist()) - visited
        visited |= new_pairs
        label, node = np.divmod(np.fromiter(new_pairs, np.int64, len(new_pairs)), node_count)

        np.add.at(labels_held, node, 1)
        # A node takes all of a distance's labels or none: choosing some would go by row numbers.
        accepted = labels_held[node] <= most
        node = node[accepted]
        label = label[accepted]
        nodes_by_distance.append(node)
        labels_by_distance.append(label)

    distance = np.arange(len(nodes_by_distance)).repeat([len(nodes) for nodes in nodes_by_distance])
    target, rows = _find_occurrences(targets, np.concatenate(nodes_by_distance), node_count)
    return target, distance[rows], np.concatenate(labels_by_distance)[rows]


def _find_paths_to(targets: Ints, edges: Ints, node_count: int, depth: int) -> tuple[Bools, Ints]:
    """Return which nodes can reach a target, and the edges on the way, sorted by operand."""
    operand_count = np.bincount(edges[:, 0], minlength=node_count)
    first_edge = starts(operand_count)
    reaches_target = np.zeros(node_count, bool)
    frontier = targets
    for _ in range(depth + 1):
        new = np.unique(frontier[~reaches_target[frontier]])
        if not len(new):
            break
        reaches_target[new] = True
        frontier = edges[ranges(first_edge[new], operand_count[new]), 1]
    on_the_way = edges[reaches_target[edges[:, 0]]]
    return reaches_target, on_the_way[np.argsort(on_the_way[:, 1], kind="stable")]


def _find_occurrences(targets: Ints, nodes: Ints, node_count: int) -> tuple[Ints, Ints]:
    """Return every pair (i, j) with `targets[i] == nodes[j]`, in order, as two arrays."""
    count = np.bincount(nodes, minlength=node_count)
    by_node = nodes.argsort(kind="stable")
    rows = by_node[ranges(starts(count)[targets], count[targets])]
    return np.arange(len(targets)).repeat(count[targets]), rows


def feeding_sites(graph: Graph, depth: int) -> Ints:
    """Return (links, 3) a site, its operand, and a site whose layout reaches that unchanged."""
    assert isinstance(graph.configs, LayoutConfigs)
    sites = graph.configs.nodes
    consumer = graph.edges[:, 0]
    enters_site = np.isin(consumer, sites)
    carrying_edges = graph.edges[opcodes.PRESERVES_LAYOUT[graph.opcode[consumer]] & ~enters_site]
    site_edges = graph.edges[enters_site]
    edge, _, source = propagate(
        carrying_edges, targets=site_edges[:, 1], sources=sites, labels=sites, depth=depth
    )
    return np.column_stack([site_edges[edge], source])
