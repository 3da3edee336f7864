"""Cutting a graph into segments of bounded size, for Graph Segment Training."""

from typing import Literal

import numpy as np

from pipeline.arrays import Ints
from pipeline.errors import InputError
from pipeline.graph.graph import distinct_edges

Partitioner = Literal["contiguous", "metis"]


def segment(nodes: int, edges: Ints, size: int, partitioner: Partitioner) -> Ints:
    """Each node's segment, from 0 without gaps. There are at most nodes // size + 1."""
    count = min(nodes // size + 1, nodes)
    if partitioner == "contiguous" or count < 2:
        return np.arange(nodes) * count // max(nodes, 1)
    try:
        import pymetis
    except ImportError:
        raise InputError(
            "model.partitioner=metis needs pymetis: run `pip install '.[metis]'` in the "
            "checkout, or use model.partitioner=contiguous"
        ) from None
    edges = edges[edges[:, 0] != edges[:, 1]]
    both_ways = distinct_edges(np.concatenate([edges, edges[:, ::-1]]), nodes)
    first_edge = np.searchsorted(both_ways[:, 0], np.arange(nodes + 1))
    adjacency = pymetis.CSRAdjacency(first_edge, both_ways[:, 1].copy())
    parts = pymetis.part_graph(count, adjacency, options=pymetis.Options(seed=0)).vertex_part
    return np.unique(parts, return_inverse=True)[1]
