"""The GNN's batches: deduplication indexes as tensors.

Most graphs have only a few hundred states, and then each of torch's operations costs more to start
than to run. So a batch joins both branches and the copy edges, of any number of graphs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
from torch import Tensor

from pipeline.features.copies import copy_edges
from pipeline.features.example import Example
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import BYTES_PER_MESSAGE, ROLES, Budget, Layer, OverBudgetError, Round
from pipeline.models.dense_batch import Kernels, collate_kernels, joined_edges
from pipeline.models.device import floats, indices
from pipeline.models.gnn.attention import StateMean
from pipeline.models.gnn.dedup import CopyIndex, Indexer, StateIndex, copy_blocks, index_copies
from pipeline.models.gnn.prior import BRANCHES, OUTPUTS
from pipeline.models.gnn.readout import Readout, copy_terms, node_terms, readout_of
from pipeline.models.gnn.settings import Settings
from pipeline.models.network import Collator
from pipeline.models.sparse import SparseMatrix, SparseRows
from pipeline.support.arrays import Ints, distinct_rows, starts

# Vectors per state that are alive at once: for the backward pass, with checkpointing, in scoring.
_KEPT, _RECOMPUTED, _SCORING = 14, 8, 7
_KEPT_FOR_ATTENTION = 4  # beside _KEPT; measure it again after a change to `attend`
_NARROWEST = 48  # a state's terms and indices take room at any width


@dataclass(frozen=True)
class GraphIndex:
    """What a batch computes of one graph: all of it, or one block of a branch or of the copies."""

    example: Example
    branches: Mapping[int, StateIndex]
    copies: CopyIndex | None = None


@dataclass(frozen=True)
class States:
    """How the rows of one layer relate to each other and to those of the layer below."""

    state_class: Tensor  # (states,)
    config_mean: StateMean | None  # for attention only
    own: Tensor | None  # (states,) own state in the layer below, unless that has the same rows
    messages: SparseMatrix | SparseRows | None  # (states, states below x ROLES); not in the first


@dataclass(frozen=True)
class NodeInputs:
    opcode: Tensor  # (nodes,)
    columns: Tensor  # (nodes, columns)
    layout: Tensor  # (nodes, 6)


@dataclass(frozen=True)
class FirstStates:
    """The inputs of the first layer."""

    nodes: NodeInputs  # the distinct ones
    node: Tensor  # (states,) among those
    site_state: Tensor  # (k,)
    site_columns: Tensor  # (k, columns)
    site_slots: Tensor  # (k,) a row of `slots`
    slots: Tensor  # (distinct options, 18)
    states: States
    by_branch: list[int]  # how many of the states each has; they come in that order


@dataclass(frozen=True)
class CopyStates:
    """The inputs of the copy edges."""

    sites: NodeInputs  # the distinct ones
    consumer: Tensor  # (states,) among those
    mean: SparseMatrix  # (producers, distinct sites); tied sites count as one producer
    producer: Tensor  # (states,)
    columns: Tensor  # (states, COPY_WIDTH)
    layouts: Tensor  # (states, 4)


@dataclass(frozen=True)
class StateBatch:
    first: FirstStates | None  # a block of copy edges has none
    rounds: Sequence[States]  # of the branch with messages
    copies: CopyStates | None
    readout: Readout
    shares: Sequence[Tensor]  # per graph, (configs, 1) of its candidates
    examples: Sequence[Example]  # for shrinkage. Training keeps none: all that it sees is familiar


@dataclass(frozen=True)
class StateCollator(Collator[StateBatch]):
    joins_layouts: ClassVar[bool] = True

    options: Settings
    checkpointing: bool
    indexers: Callable[[Example], Sequence[Indexer]]  # gives one for each branch

    def collate(self, examples: Sequence[Example], memory: float) -> StateBatch:
        kept = _KEPT + _KEPT_FOR_ATTENTION if self.options.attention else _KEPT
        budget = Budget(memory, self._bytes_per_state(_RECOMPUTED if self.checkpointing else kept))
        batch = self.batch([self._index(each, self.indexers(each), budget) for each in examples])
        return replace(batch, examples=())

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, StateBatch]]:
        return ((slice(None), self.batch([each], memory)) for each in self.blocks(example, memory))

    def blocks(self, example: Example, memory: float) -> Iterator[GraphIndex]:
        """For scoring: the whole graph if it fits."""
        branches = self.indexers(example)
        budget = partial(Budget, memory, self._bytes_per_state(_SCORING), keeps_messages=False)
        try:
            whole = self._index(example, branches, budget())
        except OverBudgetError:
            pass
        else:
            yield whole
            return
        for branch, indexer in enumerate(branches):
            yield from (GraphIndex(example, {branch: each}) for each in indexer.blocks(budget()))
        yield from (GraphIndex(example, {}, each) for each in copy_blocks(example, memory))

    def batch(self, graphs: Sequence[GraphIndex], memory: float = np.inf) -> StateBatch:
        """With less than infinite `memory`, many messages are made a few at a time."""
        indexes = [
            (number, branch, graph.branches[branch])
            for branch in BRANCHES
            for number, graph in enumerate(graphs)
            if branch in graph.branches
        ]
        copies = [(number, graph.copies) for number, graph in enumerate(graphs) if graph.copies]
        terms = [
            (n, node_terms(graphs[n].example, b, each, self.options)) for n, b, each in indexes
        ]
        terms += [(n, copy_terms(graphs[n].example, each, self.options)) for n, each in copies]
        rounds = [index.rounds for _, branch, index in indexes if branch == OUTPUTS]
        examples = [graph.example for graph in graphs]
        counts = [example.frequencies.configs.counts for example in examples]
        return StateBatch(
            first=self._first_states(examples, indexes) if indexes else None,
            rounds=[self._round(steps, memory) for steps in zip(*rounds, strict=True)],
            copies=self._copy_states(examples, copies) if copies else None,
            readout=readout_of(terms, _first_nodes(examples), self.device),
            shares=[floats(each[:, None] / each.sum(), self.device) for each in counts],
            examples=examples,
        )

    def _index(self, example: Example, branches: Sequence[Indexer], budget: Budget) -> GraphIndex:
        indexes = {branch: indexer.index(budget) for branch, indexer in enumerate(branches)}
        if len(edges := copy_edges(example)):
            return GraphIndex(example, indexes, index_copies(example, edges, budget))
        return GraphIndex(example, indexes)

    def _bytes_per_state(self, vectors: int) -> int:
        return 4 * vectors * max(self.options.width, _NARROWEST)

    def _first_states(
        self, examples: Sequence[Example], indexes: Sequence[tuple[int, int, StateIndex]]
    ) -> FirstStates:
        first_node, device = _first_nodes(examples), self.device
        nodes = [first_node[n] + each.nodes[each.first.state_class] for n, _, each in indexes]
        used, node = np.unique(np.concatenate(nodes), return_inverse=True)
        listed = [index for *_, index in indexes]
        sizes = [each.first.size for each in listed]
        slots = np.concatenate([each.choices.slots for each in listed]).reshape(-1, LAYOUT_WIDTH)
        distinct, option = distinct_rows(slots)
        return FirstStates(
            nodes=self._node_inputs(examples, used),
            node=indices(node, device),
            site_state=indices(_joined([each.site_state for each in listed], sizes), device),
            site_columns=floats(np.concatenate([e.site_columns.values for e in listed]), device),
            site_slots=indices(option, device),
            slots=indices(slots[distinct], device),
            states=self._states([each.first for each in listed], None, None),
            by_branch=[sum(e.first.size for _, own, e in indexes if own == b) for b in BRANCHES],
        )

    def _copy_states(
        self, examples: Sequence[Example], copies: Sequence[tuple[int, CopyIndex]]
    ) -> CopyStates:
        first_node, device = _first_nodes(examples), self.device
        graphs, states = [examples[n] for n, _ in copies], [each for _, each in copies]
        nodes = [
            first_node[n] + examples[n].first_alike[examples[n].layouts.nodes] for n, _ in copies
        ]
        used, node = np.unique(np.concatenate(nodes), return_inverse=True)  # by site
        ends = [
            (graph.producers, each.state_edge) for graph, each in zip(graphs, states, strict=True)
        ]
        sites, counts = list(map(len, nodes)), [of.identity.max() + 1 for of, _ in ends]
        identity = _joined([of.identity for of, _ in ends], counts)
        return CopyStates(
            sites=self._node_inputs(examples, used),
            consumer=indices(node[_joined([of.site[edge] for of, edge in ends], sites)], device),
            mean=SparseMatrix.mean(identity, node, (sum(counts), len(used)), device),
            producer=indices(_joined([of.source[edge] for of, edge in ends], counts), device),
            columns=floats(np.concatenate([each.columns for each in states]), device),
            layouts=indices(np.concatenate([each.layouts for each in states]), device),
        )

    def _node_inputs(self, examples: Sequence[Example], nodes: Ints) -> NodeInputs:
        """`nodes` ascend among all the examples' nodes."""
        first = _first_nodes(examples)
        parts = zip(examples, np.split(nodes, nodes.searchsorted(first[1:-1])), first, strict=False)
        rows = [(e.opcode[n - a], e.node_columns[n - a], e.node_layout[n - a]) for e, n, a in parts]
        opcode, columns, layout = map(np.concatenate, zip(*rows, strict=True))
        device = self.device
        return NodeInputs(indices(opcode, device), floats(columns, device), indices(layout, device))

    def _round(self, steps: Sequence[Round], memory: float) -> States:
        below = [step.below.size for step in steps]

        def matrix(states: slice) -> SparseMatrix:
            lengths, columns, weights = zip(*(step.messages(states) for step in steps), strict=True)
            return SparseMatrix(
                starts(np.concatenate(lengths)),
                _joined(columns, [ROLES * size for size in below]),
                np.concatenate(weights),
                ROLES * sum(below),
                self.device,
            )

        most = max(memory / 4 / BYTES_PER_MESSAGE, 1)
        messages: SparseMatrix | SparseRows
        if len(steps) > 1 or steps[0].received.sum() <= most:
            messages = matrix(slice(None))
        else:
            cuts = np.flatnonzero(np.diff(np.cumsum(steps[0].received) // most)) + 1
            messages = SparseRows(matrix, [slice(*ends) for ends in pairwise([0, *cuts, None])])
        own = indices(_joined([step.own for step in steps], below), self.device)
        return self._states([step.layer for step in steps], own, messages)

    def _states(
        self,
        layers: Sequence[Layer],
        own: Tensor | None,
        messages: SparseMatrix | SparseRows | None,
    ) -> States:
        classes = _joined([each.state_class for each in layers], [len(e.partition) for e in layers])
        on_device, config_mean = indices(classes, self.device), None
        if self.options.attention:
            share, size = np.concatenate([each.share for each in layers]), len(classes)
            rows = starts(np.bincount(classes))
            mean = SparseMatrix(rows, np.arange(size), share, size, self.device)
            config_mean = StateMean(mean, on_device)
        return States(on_device, config_mean, own, messages)


def _first_nodes(examples: Sequence[Example]) -> Ints:
    return starts(np.array([len(example.opcode) for example in examples]))


def _joined(numbers: Sequence[Ints], sizes: Sequence[int]) -> Ints:
    """Numbers that are each below their own size, as numbers below the sum of the sizes."""
    firsts = starts(np.array(sizes))
    return np.concatenate([each + first for each, first in zip(numbers, firsts, strict=False)])


@dataclass(frozen=True)
class TileBatch:
    kernels: Kernels
    layers: Sequence[States]


@dataclass(frozen=True)
class TileCollator(Collator[TileBatch]):
    rounds: int

    def collate(self, examples: Sequence[Example], memory: float) -> TileBatch:
        edges = joined_edges(examples)
        nodes = np.arange(sum(len(example.opcode) for example in examples))
        by_role = [np.stack([nodes, nodes]), edges.T, edges.T[::-1]]  # (receiver, sender)
        messages = SparseMatrix.from_entries(
            np.concatenate([receiver for receiver, _ in by_role]),
            np.concatenate([sender * ROLES + role for role, (_, sender) in enumerate(by_role)]),
            np.concatenate([1 / np.bincount(receiver)[receiver] for receiver, _ in by_role]),
            (len(nodes), len(nodes) * ROLES),
            self.device,
        )
        state_class = indices(nodes, self.device)
        rounds = [States(state_class, None, None, messages)] * self.rounds
        layers = [States(state_class, None, None, None), *rounds]
        return TileBatch(collate_kernels(self.device, examples), layers)
