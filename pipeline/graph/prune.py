"""Graph pruning: keeping the configurable nodes (*sites*) and their surroundings.

Pruning hides where each operand's layout comes from, so features/copies.py traces that on the
whole graph.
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


def prune(graph: Graph, settings: PruneSettings) -> Pruned:
    """Keep the nodes within `hops` of a configurable one, and the edges walked to reach them.

    With `hops=0` the edges between configurable nodes stay. Tile kernels are kept whole.
    `settings.link` also joins each site to those that feed it.
    """
    node_count = len(graph.opcode)
    if not isinstance(graph.configs, LayoutConfigs):
        return Pruned(np.arange(node_count), graph.edges)
    is_site = np.zeros(node_count, bool)
    is_site[graph.configs.nodes] = True
    kept, walked = _walk_from_sites(graph.edges, is_site, settings.hops)
    edges = graph.edges[walked]
    if settings.link:
        site_and_source = feeding_sites(graph, settings.link_depth)[:, [0, 2]]
        edges = np.concatenate([edges, site_and_source])
    position = np.cumsum(kept) - 1
    return Pruned(np.flatnonzero(kept), position[distinct_edges(edges, node_count)])


def _walk_from_sites(edges: Ints, is_site: Bools, hops: int | None) -> tuple[Bools, Bools]:
    """Return which nodes are reached within `hops`, and which edges are walked."""
    if hops is None:
        return np.ones_like(is_site), np.ones(len(edges), bool)
    consumer, operand = edges.T
    reached = is_site.copy()
    walked = reached[consumer] & reached[operand]
    for _ in range(min(hops, len(reached))):
        walked = reached[consumer] | reached[operand]
        reached[edges[walked]] = True
    return reached, walked
