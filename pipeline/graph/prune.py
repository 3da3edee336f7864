"""Graph pruning: keeping the part of a layout graph that its configs can affect."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Bools, Ints, ranges
from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph, distinct_edges
from pipeline.settings import Count, settings


@settings
class PruneSettings:
    hops: Count | None
    link: bool
    link_depth: Count


@dataclass(frozen=True)
class Pruned:
    nodes: Ints  # (kept,) ascending rows of the whole graph
    edges: Ints  # (edges, 2) positions in `nodes`, consumer first
    link_depth: Ints  # (1,) for the features of revision 1


def prune(graph: Graph, options: PruneSettings) -> Pruned:
    """Keep the nodes within `hops` of a configurable one, and the edges walked to reach them.

    With `hops=0` the edges between configurable nodes stay. Tile kernels are kept whole.
    `options.link` also joins each site to those that feed it.
    """
    size, depth = len(graph.opcode), np.array([options.link_depth])
    if not isinstance(graph.configs, LayoutConfigs):
        return Pruned(np.arange(size), graph.edges, depth)
    is_site = np.zeros(size, bool)
    is_site[graph.configs.nodes] = True
    kept, walked = _within(graph.edges, is_site, options.hops)
    shortcuts = (
        trace_links(graph, options.link_depth)[:, [0, 2]] if options.link else graph.edges[:0]
    )
    edges = distinct_edges(np.concatenate([graph.edges[walked], shortcuts]), size)
    return Pruned(np.flatnonzero(kept), (np.cumsum(kept) - 1)[edges], depth)


def _within(edges: Ints, is_site: Bools, hops: int | None) -> tuple[Bools, Bools]:
    if hops is None:
        return np.ones_like(is_site), np.ones(len(edges), bool)
    consumer, producer = edges.T
    kept = is_site.copy()
    walked = kept[consumer] & kept[producer]
    for _ in range(min(hops, len(kept))):
        walked = kept[consumer] | kept[producer]
        kept[edges[walked]] = True
    return kept, walked


def trace_links(graph: Graph, depth: int) -> Ints:
    """(links, 3) a site, its operand, and a site that feeds that.

    Each operand is followed back through at most `depth` layout-preserving nodes.
    """
    assert isinstance(graph.configs, LayoutConfigs)
    size = len(graph.opcode)
    is_site = np.isin(np.arange(size), graph.configs.nodes)
    consumer, producer = graph.edges.T
    first_edge = np.searchsorted(consumer, np.arange(size + 1))
    passable = opcodes.PRESERVES_LAYOUT[graph.opcode] & ~is_site

    start = np.flatnonzero(is_site[consumer])
    trails = np.column_stack([start, producer[start]])  # the edge a trail began on, and its end
    found = [trails[is_site[trails[:, 1]]]]
    for _ in range(depth):
        edge, end = trails[passable[trails[:, 1]]].T
        fan_in = first_edge[end + 1] - first_edge[end]
        onward = producer[ranges(first_edge[end], fan_in)]
        trails = distinct_edges(np.column_stack([np.repeat(edge, fan_in), onward]), size)
        found.append(trails[is_site[trails[:, 1]]])
    edge, source = distinct_edges(np.concatenate(found), size).T
    return np.column_stack([graph.edges[edge], source])
