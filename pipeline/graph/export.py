"""Handing a graph to networkx."""

import networkx as nx
import numpy as np
from pydantic import NonNegativeInt

from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.prune import PruneSettings, prune
from pipeline.support.settings import argument


def to_networkx(graph: Graph, hops: int | None, link: bool) -> nx.DiGraph:
    """The pruned graph. Nodes are the file's row numbers, and edges follow the data.

    Each node has `opcode`, `shape` and `group`: its tied group, or -1 if not configurable.
    """
    hops, link = argument("hops", hops, NonNegativeInt | None), argument("link", link, bool)
    pruned = prune(graph, PruneSettings(hops=hops, link=link, link_depth=8))
    group = np.full(len(graph.opcode), -1)
    if isinstance(graph.configs, LayoutConfigs):
        group[graph.configs.nodes] = graph.configs.group
    exported = nx.DiGraph()
    for row in pruned.nodes.tolist():
        shape = np.trim_zeros(graph.node_feat[row, columns.SHAPE], "b")
        exported.add_node(
            row,
            opcode=opcodes.NAMES[graph.opcode[row]],
            shape=tuple(int(size) for size in shape),
            group=int(group[row]),
        )
    exported.add_edges_from(pruned.nodes[pruned.edges[:, ::-1]].tolist())
    return exported
