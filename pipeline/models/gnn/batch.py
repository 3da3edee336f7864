"""The tensors that the GNN reads. collators.py makes them.

Most graphs have only a few hundred states, and then each of torch's operations costs more to start
than to run. So a batch joins both branches and the copy edges, of any number of graphs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from pipeline.features.example import Example
from pipeline.models.dense_batch import Kernels
from pipeline.models.gnn.attention import StateMean
from pipeline.models.gnn.readout import Readout
from pipeline.models.sparse import SparseMatrix, SparseRows


@dataclass(frozen=True)
class States:
    """How the rows of one layer relate to each other and to those of the layer below."""

    state_class: Tensor  # (states,) the class of nodes that each belongs to
    config_mean: StateMean | None = None  # only the attention needs it
    # (states,) the same node's state in the layer below, unless that layer has the same rows
    previous: Tensor | None = None
    # (states, states below x ROLES); the first layer gets no messages
    messages: SparseMatrix | SparseRows | None = None


@dataclass(frozen=True)
class NodeInputs:
    """The features of some nodes, which no config changes."""

    opcode: Tensor  # (nodes,)
    columns: Tensor  # (nodes, columns)
    layout: Tensor  # (nodes, 6)


@dataclass(frozen=True)
class FirstStates:
    """The inputs of the first layer. A *site state* is a state of a configurable node."""

    nodes: NodeInputs  # the distinct nodes
    node: Tensor  # (states,) a row of `nodes`
    site_state: Tensor  # (site states,) their places among the states
    site_columns: Tensor  # (site states, columns)
    site_option: Tensor  # (site states,) a row of `options`
    options: Tensor  # (distinct options, 18)
    states: States
    branch_sizes: list[int]  # in states; one branch's states follow another's


@dataclass(frozen=True)
class CopyStates:
    """The inputs of the copy edges."""

    sites: NodeInputs  # the distinct sites
    consumer: Tensor  # (states,) a row of `sites`
    producer_mean: SparseMatrix  # (producers, distinct sites); tied sites count as one producer
    producer: Tensor  # (states,) a row of `producer_mean`
    columns: Tensor  # (states, COPY_WIDTH)
    layouts: Tensor  # (states, 4)


@dataclass(frozen=True)
class StateBatch:
    """A batch of layout graphs, or one block of a graph that is too large to score whole."""

    first: FirstStates | None  # a block of copy edges has none
    rounds: Sequence[States]  # of the branch with messages
    copies: CopyStates | None
    readout: Readout
    config_shares: Sequence[Tensor]  # per graph, (configs, 1) each one's share of the candidates
    examples: Sequence[Example]  # for shrinkage. Training keeps none: all that it sees is familiar


@dataclass(frozen=True)
class TileBatch:
    """A batch of kernels. Configs join after the graph layers, so each node has one state."""

    kernels: Kernels
    layers: Sequence[States]
