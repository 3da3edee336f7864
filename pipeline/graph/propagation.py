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
    size = 1 + max(each.max(initial=0) for each in (edges, targets, sources))
    depth = size if depth is None else depth
    needed, edges = _leading_to(targets, edges, size, depth)
    leaving = np.bincount(edges[:, 1], minlength=size)
    first_edge, held = starts(leaving), np.zeros(size, np.int64)

    node, label = sources[needed[sources]], labels[needed[sources]]
    levels, seen = [(node, label)], set[int]()
    while len(node) and len(levels) <= depth:
        fan_out = leaving[node]
        node = edges[ranges(first_edge[node], fan_out), 0]
        label = relabel(node, label.repeat(fan_out))
        keys = set((label * size + node)[held[node] < nearest].tolist()) - seen
        seen |= keys
        label, node = np.divmod(np.fromiter(keys, np.int64, len(keys)), size)
        np.add.at(held, node, 1)
        few = held[node] <= most  # all or none: choosing some would go by row numbers
        levels.append((node := node[few], label := label[few]))

    distance = np.arange(len(levels)).repeat([len(nodes) for nodes, _ in levels])
    node, label = map(np.concatenate, zip(*levels, strict=True))
    count = np.bincount(node, minlength=size)
    rows = node.argsort(kind="stable")[ranges(starts(count)[targets], count[targets])]
    return np.arange(len(targets)).repeat(count[targets]), distance[rows], label[rows]


def feeding_sites(graph: Graph, depth: int) -> Ints:
    """(links, 3) a site, its operand, and a site whose layout reaches that operand unchanged."""
    assert isinstance(graph.configs, LayoutConfigs)
    sites, consumer = graph.configs.nodes, graph.edges[:, 0]
    into_site = np.isin(consumer, sites)
    carrying = graph.edges[opcodes.PRESERVES_LAYOUT[graph.opcode[consumer]] & ~into_site]
    fed = graph.edges[into_site]
    edge, _, source = propagate(carrying, fed[:, 1], sites, sites, depth=depth)
    return np.column_stack([fed[edge], source])


def _leading_to(targets: Ints, edges: Ints, size: int, depth: int) -> tuple[Bools, Ints]:
    """The nodes that can reach a target, and the edges on the way, sorted by operand."""
    entering = np.bincount(edges[:, 0], minlength=size)
    first_edge, needed, reached = starts(entering), np.zeros(size, bool), targets
    for _ in range(depth + 1):
        if not len(new := np.unique(reached[~needed[reached]])):
            break
        needed[new] = True
        reached = edges[ranges(first_edge[new], entering[new]), 1]
    edges = edges[needed[edges[:, 0]]]
    return needed, edges[np.argsort(edges[:, 1], kind="stable")]
