"""Graph pruning: keeping the configurable nodes (*sites*) and their surroundings.

What that hides, where each operand's layout comes from, is traced on the whole graph by
features/copies.py.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph, distinct_edges
from pipeline.graph.propagation import feeding_sites
from pipeline.support.arrays import Bools, Ints
from pipeline.support.settings import Count, settings


@settings
class PruneSettings:
    hops: Count | None
    link: bool
    link_depth: Count


@dataclass(frozen=True)
class Pruned:
    nodes: Ints  # (kept,) ascending rows of the whole graph
    edges: Ints  # (edges, 2) positions in `nodes`, consumer first


def prune(graph: Graph, options: PruneSettings) -> Pruned:
    """Keep the nodes within `hops` of a configurable one, and the edges walked to reach them.

    With `hops=0` the edges between configurable nodes stay. Tile kernels are kept whole.
    `options.link` also joins each site to those that feed it.
    """
    size = len(graph.opcode)
    if not isinstance(graph.configs, LayoutConfigs):
        return Pruned(np.arange(size), graph.edges)
    is_site = np.zeros(size, bool)
    is_site[graph.configs.nodes] = True
    kept, walked = _within(graph.edges, is_site, options.hops)
    edges = graph.edges[walked]
    if options.link:
        edges = np.concatenate([edges, feeding_sites(graph, options.link_depth)[:, [0, 2]]])
    edges = distinct_edges(edges, size)
    return Pruned(np.flatnonzero(kept), (np.cumsum(kept) - 1)[edges])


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
