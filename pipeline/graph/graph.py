"""An XLA computation graph with its candidate configs and, where measured, their runtimes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from pipeline.graph.configs import Configs, LayoutConfigs
from pipeline.graph.opcodes import IS_CONFIGURABLE
from pipeline.support.arrays import Floats, Ints, fixed_sample

Kind = Literal["layout", "tile"]


class Origin(NamedTuple):
    source: str | None  # as in "model.py:12"
    scopes: str  # as in "jit(f)/while/body/dot_general"


@dataclass(frozen=True)
class ExactDimensions:
    """What a protobuf says of each node and an npz file does not. Unused places hold -1.

    The four axis lists are, for a dot: lhs contracting, rhs contracting, lhs batch, rhs batch.
    For a gather or scatter: window axes, collapsed axes, index map, and the index vector's axis.
    """

    operands: Ints  # (nodes, 2) rows of the first two operands
    axes: Ints  # (nodes, 4, 6)
    names: Sequence[str]  # the instructions' names
    unlisted_bytes: Floats  # (nodes,) the size of an element whose type has no column
    origins: Mapping[int, Origin]  # by row, of the nodes that can be configured


@dataclass(frozen=True)
class Graph:
    node_feat: Floats  # (nodes, 140)
    opcode: Ints  # (nodes,)
    edges: Ints  # (edges, 2) distinct and sorted; [u, v] means that u consumes v
    configs: Configs
    runtime: Floats  # (configs,) float64, NaN if not measured; for tile, over the normaliser
    exact: ExactDimensions | None = None
    executions: Floats | None = None  # (nodes,) how often loops run each; the dataset has none

    @property
    def kind(self) -> Kind:
        return "layout" if isinstance(self.configs, LayoutConfigs) else "tile"

    @property
    def labelled(self) -> bool:
        return not np.isnan(self.runtime).all()

    @property
    def has_a_choice(self) -> bool:
        """Whether it has configs, or an operation to which `candidates` may give some."""
        return bool(len(self.configs) or IS_CONFIGURABLE[self.opcode].any())

    @property
    def names(self) -> Sequence[str] | None:
        return self.exact.names if self.exact else None

    @property
    def origins(self) -> Mapping[int, Origin]:
        return self.exact.origins if self.exact else {}

    def fingerprint(self) -> str:
        """Return a hash of the nodes and edges, which a graph's default and random files share."""
        digest = hashlib.sha256()
        for values in (self.node_feat, self.opcode, self.edges):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:12]

    def sample_configs(self, configs: int) -> Self:
        """Return the graph with at most that many of its configs, always the same ones."""
        rows = fixed_sample(len(self.configs), configs)
        return replace(self, configs=self.configs.take(rows), runtime=self.runtime[rows])


def distinct_edges(edges: Ints, nodes: int) -> Ints:
    """Return `edges` sorted and without duplicates. `nodes` is the number of nodes."""
    key = edges[:, 0].astype(np.int64) * nodes + edges[:, 1].astype(np.int64)
    if (np.diff(key) <= 0).any():
        key = np.unique(key)
    return np.column_stack(np.divmod(key, nodes))
