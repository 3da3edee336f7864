"""Whom each node hears in a round of messages."""

import numpy as np

from pipeline.arrays import Ints, ranges, starts

ROLES = 3  # what a node hears: itself, the mean of its operands, the mean of its consumers


class Neighbours:
    """One entry per listener, role and speaker, in that order."""

    def __init__(self, nodes: int, edges: Ints) -> None:
        itself, (consumer, operand) = np.arange(nodes), edges.T
        listener = np.concatenate([itself, consumer, operand])
        order = listener.argsort(kind="stable")
        self.speaker = np.concatenate([itself, operand, consumer])[order]
        self.role = np.arange(ROLES).repeat([nodes, len(edges), len(edges)])[order]
        self.count = np.bincount(listener, minlength=nodes)  # (nodes,) of their entries
        self._start = starts(self.count)

    def entries(self, listeners: Ints) -> Ints:
        return ranges(self._start[listeners], self.count[listeners])

    def needed(self, targets: Ints, rounds: int) -> list[Ints]:
        """The nodes whose vectors are needed after 0, 1, ... `rounds` rounds."""
        layers = [targets]
        for _ in range(rounds):
            heard = np.zeros(len(self.count), bool)
            heard[self.speaker[self.entries(layers[0])]] = True
            layers.insert(0, np.flatnonzero(heard))
        return layers

    def clustered(self) -> Ints:
        """All nodes, in an order where a run of them shares most of its surroundings."""
        from scipy.sparse import csgraph, csr_array  # slow to import, and seldom needed

        matrix = csr_array((np.ones(len(self.speaker)), self.speaker, self._start))
        return np.asarray(csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True))
