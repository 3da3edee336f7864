"""Telling architectures apart from the graphs themselves, whatever their sizes and names.

A node's *signature* is a Weisfeiler-Leman hash of its surroundings: the operations and ranks within
a few hops. It reads no size, and counts equal neighbours once, so a wider, deeper or larger-batch
version of a model has the same signatures. Operations that pass a layout on count as one, and those
with one operand are skipped, so another activation or precision makes no new architecture either.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.graph import opcodes
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Floats, Ints

_RELATED_FROM = 0.5  # the Jaccard index of two graphs' signatures


def signatures(graph: Graph, rank: Ints, hops: int) -> Ints:
    """(nodes,) uint32. Bundles store these, so the hash must never change."""
    opcode = np.where(opcodes.PRESERVES_LAYOUT[graph.opcode], opcodes.ID["add"], graph.opcode)
    hashes = _mixed(opcode.astype(np.uint64) * 8 + rank.astype(np.uint64))
    edges = _without_unary_chains(graph).T
    for _ in range(hops):
        total = hashes * 3
        for role, (receiver, sender) in enumerate([edges, edges[::-1]], start=1):
            distinct = np.unique(receiver.astype(np.uint64) << 32 | hashes[sender])
            np.add.at(total, distinct >> 32, _mixed((distinct & 0xFFFFFFFF) + (role << 32)))
        hashes = _mixed(total)
    return hashes.astype(np.uint32)


def _without_unary_chains(graph: Graph) -> Ints:
    """(edges, 2) a consumer, and what it reads through any operations such as convert and tanh."""
    consumer, operand = graph.edges.T
    operands = np.bincount(consumer, minlength=len(graph.opcode))
    skipped = (opcodes.PRESERVES_LAYOUT[graph.opcode] & (operands == 1))[consumer]
    source = np.arange(len(graph.opcode))
    source[consumer[skipped]] = operand[skipped]
    for _ in range(len(source).bit_length()):  # each round doubles the distance
        source = source[source]
    return np.column_stack([consumer, source[operand]])[~skipped]


def _mixed(values: Ints) -> Ints:
    """32 bits that depend on all 64 of each value, by SplitMix64's finaliser."""
    values = (values ^ values >> 30) * 0xBF58476D1CE4E5B9
    return (values ^ values >> 27) * 0x94D049BB133111EB >> 32


def jaccard(sets: Sequence[Ints]) -> Floats:
    """(sets, sets) the values that each two share, over those that either has."""
    from scipy.sparse import csr_array  # slow to import

    sizes = np.array([len(each) for each in sets], int)
    values, column = np.unique(np.concatenate([[], *sets]), return_inverse=True)
    row = np.arange(len(sets)).repeat(sizes)
    has = csr_array((np.ones(len(row)), (row, column)), (len(sets), len(values)))
    both = (has @ has.T).toarray()
    return np.asarray(both / np.maximum(sizes + sizes[:, None] - both, 1))


def relatives(graphs: Sequence[Ints]) -> Ints:
    """(graphs,) from each one's distinct signatures: equal for relatives, and for theirs."""
    from scipy.sparse import csgraph

    return csgraph.connected_components(jaccard(graphs) >= _RELATED_FROM, directed=False)[1]
