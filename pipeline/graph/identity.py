"""Knowing a graph again, whatever the order of its nodes and edges."""

import hashlib
import zlib

import numpy as np

from pipeline.graph import opcodes
from pipeline.graph.graph import Graph
from pipeline.graph.signatures import mix_bits

_HOPS = 8


def hash_structure(graph: Graph) -> str:
    """Return a Weisfeiler-Leman hash of the nodes, with all their features, and the edges.

    Bundles store these, so the hash must never change.
    """
    rows = np.ascontiguousarray(graph.node_feat, "<f4")
    features = np.array([zlib.crc32(row.data) for row in rows], np.uint64)
    hashes = mix_bits(features + (graph.opcode.astype(np.uint64) << 32))
    consumer, operand = graph.edges.T
    for _ in range(_HOPS):
        total = hashes.copy()
        np.add.at(total, consumer, mix_bits(hashes + (1 << 32))[operand])
        np.add.at(total, operand, mix_bits(hashes + (2 << 32))[consumer])
        hashes = mix_bits(total)
    return hashlib.sha256(np.sort(hashes).astype("<u4").tobytes()).hexdigest()[:12]


def hash_operations(graph: Graph) -> str:
    """Return a hash of what the nodes compute, which is the same if another `jit` wraps a program.

    That only adds tuples, and moves the root. Saved layouts hold these, so it must never change.
    """
    is_tuple = np.isin(graph.opcode, [opcodes.ID["tuple"], opcodes.ID["get-tuple-element"]])
    features = graph.node_feat[:, 1:]  # column 0 marks a root
    rows = np.column_stack([graph.opcode, features])[~is_tuple].astype("<f4")
    return hashlib.sha256(b"".join(sorted(row.tobytes() for row in rows))).hexdigest()[:12]
