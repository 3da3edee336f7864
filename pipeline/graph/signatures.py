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

RELATED_FROM = 0.5  # the Jaccard index of two graphs' signatures


def compute_signatures(graph: Graph, rank: Ints, hops: int) -> Ints:
    """Return (nodes,) uint32 signatures. Bundles store these, so the hash must never change."""
    opcode = np.where(opcodes.PRESERVES_LAYOUT[graph.opcode], opcodes.ID["add"], graph.opcode)
    hashes = mix_bits(opcode.astype(np.uint64) * 8 + rank.astype(np.uint64))
    consumer, operand = _skip_unary_chains(graph).T
    for _ in range(hops):
        total = hashes * 3
        for role, receiver, sender in [(1, consumer, operand), (2, operand, consumer)]:
            # A message has its receiver in the high 32 bits and its sender's hash in the low ones.
            messages = np.unique(receiver.astype(np.uint64) << 32 | hashes[sender])
            sender_hashes = messages & 0xFFFFFFFF
            np.add.at(total, messages >> 32, mix_bits(sender_hashes + (role << 32)))
        hashes = mix_bits(total)
    return hashes.astype(np.uint32)


def _skip_unary_chains(graph: Graph) -> Ints:
    """Return (edges, 2) a consumer, and what it reads through operations such as tanh."""
    consumer, operand = graph.edges.T
    operand_count = np.bincount(consumer, minlength=len(graph.opcode))
    is_unary = opcodes.PRESERVES_LAYOUT[graph.opcode] & (operand_count == 1)
    skipped = is_unary[consumer]
    source = np.arange(len(graph.opcode))
    source[consumer[skipped]] = operand[skipped]
    for _ in range(len(source).bit_length()):  # each round doubles the distance
        source = source[source]
    return np.column_stack([consumer, source[operand]])[~skipped]


def mix_bits(values: Ints) -> Ints:
    """Return 32 bits that depend on all 64 of each value, by SplitMix64's finaliser."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return values >> 32


def jaccard(sets: Sequence[Ints]) -> Floats:
    """Return (sets, sets) the number of values that two sets share, over those that either has."""
    from scipy.sparse import csr_array  # slow to import

    sizes = np.array([len(members) for members in sets], int)
    values, column = np.unique(np.concatenate([[], *sets]), return_inverse=True)
    row = np.arange(len(sets)).repeat(sizes)
    membership = csr_array((np.ones(len(row)), (row, column)), (len(sets), len(values)))
    intersection = (membership @ membership.T).toarray()
    union = sizes + sizes[:, None] - intersection
    return np.asarray(intersection / np.maximum(union, 1))


def label_relatives(graphs: Sequence[Ints]) -> Ints:
    """Return (graphs,) labels that are equal for graphs that a chain of relatives joins.

    Each graph is given by its distinct signatures.
    """
    from scipy.sparse import csgraph

    are_related = jaccard(graphs) >= RELATED_FROM
    _, labels = csgraph.connected_components(are_related, directed=False)
    return labels
