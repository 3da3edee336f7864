"""Making the GNN's batches (batch.py) from deduplication indexes (dedup.py), within a budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from pipeline.features.copies import find_copy_edges
from pipeline.features.example import Example
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import BYTES_PER_MESSAGE, ROLES, Budget, Layer, OverBudgetError, Round
from pipeline.models.dense_batch import collate_kernels, join_edges, node_starts
from pipeline.models.device import to_float_tensor, to_index_tensor
from pipeline.models.gnn.attention import StateMean
from pipeline.models.gnn.batch import (
    CopyStates,
    FirstStates,
    NodeInputs,
    StateBatch,
    States,
    TileBatch,
)
from pipeline.models.gnn.dedup import (
    CopyIndex,
    Indexer,
    StateIndex,
    index_copies,
    index_copies_in_blocks,
)
from pipeline.models.gnn.prior import BRANCHES, OUTPUTS
from pipeline.models.gnn.readout import build_readout, copy_terms, node_terms
from pipeline.models.gnn.settings import Settings
from pipeline.models.network import Collator
from pipeline.models.sparse import SparseMatrix, SparseRows
from pipeline.support.arrays import Ints, distinct_rows, starts

# How many vectors per state are alive at once.
_VECTORS_IN_TRAINING = 14
_VECTORS_FOR_ATTENTION = 4  # more in training: the tensors that autograd keeps for `attend`
_VECTORS_WITH_CHECKPOINTING = 8
_VECTORS_IN_SCORING = 7
_MIN_BUDGETED_WIDTH = 48  # a state's terms and indices take room at any width


@dataclass(frozen=True)
class GraphIndex:
    """What a batch computes of one graph: all of it, or one block of a branch or of the copies."""

    example: Example
    branches: Mapping[int, StateIndex]
    copies: CopyIndex | None = None


class _Branch(NamedTuple):
    """One branch of one of a batch's graphs."""

    graph: int
    branch: int
    state_index: StateIndex


@dataclass(frozen=True)
class StateCollator(Collator[StateBatch]):
    joins_layouts: ClassVar[bool] = True

    settings: Settings
    checkpointing: bool
    make_indexers: Callable[[Example], Sequence[Indexer]]  # gives one for each branch

    def collate(self, examples: Sequence[Example], memory: float) -> StateBatch:
        budget = self._training_budget(memory)
        graphs = [
            _index_graph(example, self.make_indexers(example), budget) for example in examples
        ]
        return replace(self.build_batch(graphs), examples=())

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, StateBatch]]:
        for block in self.index_in_blocks(example, memory):
            yield slice(None), self.build_batch([block], memory)

    def index_in_blocks(self, example: Example, memory: float) -> Iterator[GraphIndex]:
        """Yield the whole graph if it can be scored in `memory`, and otherwise blocks that can."""
        indexers = self.make_indexers(example)
        try:
            whole_graph = _index_graph(example, indexers, self._scoring_budget(memory))
        except OverBudgetError:
            pass  # the blocks come after the handler, whose traceback keeps the failed index alive
        else:
            yield whole_graph
            return
        for branch, indexer in enumerate(indexers):
            for index in indexer.index_in_blocks(self._scoring_budget(memory)):
                yield GraphIndex(example, {branch: index})
        for copies in index_copies_in_blocks(example, memory):
            yield GraphIndex(example, {}, copies)

    def build_batch(self, graphs: Sequence[GraphIndex], memory: float = np.inf) -> StateBatch:
        """Join the indexes as tensors. Messages too many for `memory` are made a few at a time."""
        examples = [graph.example for graph in graphs]
        branches = _list_branches(graphs)
        copies = {number: graph.copies for number, graph in enumerate(graphs) if graph.copies}

        terms = []
        for graph, branch, index in branches:
            terms.append((graph, node_terms(examples[graph], branch, index, self.settings.prior)))
        for graph, copy_index in copies.items():
            terms.append((graph, copy_terms(examples[graph], copy_index, self.settings.prior)))

        rounds_by_graph = [index.rounds for _, branch, index in branches if branch == OUTPUTS]
        config_counts = [example.frequencies.configs.counts for example in examples]
        return StateBatch(
            first=self._build_first_states(examples, branches) if branches else None,
            rounds=[
                self._build_round(rounds, memory) for rounds in zip(*rounds_by_graph, strict=True)
            ],
            copies=self._build_copy_states(examples, copies) if copies else None,
            readout=build_readout(terms, node_starts(examples), self.device),
            config_shares=[
                to_float_tensor(counts[:, None] / counts.sum(), self.device)
                for counts in config_counts
            ],
            examples=examples,
        )

    def _training_budget(self, memory: float) -> Budget:
        if self.checkpointing:
            vectors = _VECTORS_WITH_CHECKPOINTING
        elif self.settings.attention:
            vectors = _VECTORS_IN_TRAINING + _VECTORS_FOR_ATTENTION
        else:
            vectors = _VECTORS_IN_TRAINING
        return Budget(memory, vectors * self._bytes_per_vector)

    def _scoring_budget(self, memory: float) -> Budget:
        return Budget(memory, _VECTORS_IN_SCORING * self._bytes_per_vector, keeps_messages=False)

    @property
    def _bytes_per_vector(self) -> int:
        return 4 * max(self.settings.width, _MIN_BUDGETED_WIDTH)

    def _build_first_states(
        self, examples: Sequence[Example], branches: Sequence[_Branch]
    ) -> FirstStates:
        node_start = node_starts(examples)
        state_nodes = []
        branch_sizes = [0 for _ in BRANCHES]
        for graph, branch, index in branches:
            state_nodes.append(node_start[graph] + index.nodes[index.first.state_class])
            branch_sizes[branch] += index.first.size
        distinct_nodes, node = np.unique(np.concatenate(state_nodes), return_inverse=True)

        indexes = [branch.state_index for branch in branches]
        layers = [index.first for index in indexes]
        site_state = _join_indices(
            [index.site_state for index in indexes], [layer.size for layer in layers]
        )
        site_columns = np.concatenate([index.site_columns.values for index in indexes])
        options = np.concatenate([index.choices.slots for index in indexes])
        options = options.reshape(-1, LAYOUT_WIDTH)
        distinct_options, site_option = distinct_rows(options)
        return FirstStates(
            nodes=self._build_node_inputs(examples, distinct_nodes),
            node=to_index_tensor(node, self.device),
            site_state=to_index_tensor(site_state, self.device),
            site_columns=to_float_tensor(site_columns, self.device),
            site_option=to_index_tensor(site_option, self.device),
            options=to_index_tensor(options[distinct_options], self.device),
            states=self._build_states(layers),
            branch_sizes=branch_sizes,
        )

    def _build_copy_states(
        self, examples: Sequence[Example], copies: Mapping[int, CopyIndex]
    ) -> CopyStates:
        """Join the copy edges of several graphs. `copies` is keyed by the graph's number."""
        node_start = node_starts(examples)
        site_nodes, site_producers, state_consumers, state_producers = [], [], [], []
        for graph, index in copies.items():
            example = examples[graph]
            site_nodes.append(node_start[graph] + example.first_alike[example.layouts.nodes])
            site_producers.append(example.producers.identity)
            state_consumers.append(example.producers.site[index.state_edge])
            state_producers.append(example.producers.source[index.state_edge])
        site_counts = [len(nodes) for nodes in site_nodes]
        producer_counts = [producers.max() + 1 for producers in site_producers]

        distinct_nodes, site_row = np.unique(np.concatenate(site_nodes), return_inverse=True)
        producer_mean = SparseMatrix.mean(
            row=_join_indices(site_producers, producer_counts),
            column=site_row,
            shape=(sum(producer_counts), len(distinct_nodes)),
            device=self.device,
        )
        columns = np.concatenate([index.columns for index in copies.values()])
        layouts = np.concatenate([index.layouts for index in copies.values()])
        return CopyStates(
            sites=self._build_node_inputs(examples, distinct_nodes),
            consumer=to_index_tensor(
                site_row[_join_indices(state_consumers, site_counts)], self.device
            ),
            producer_mean=producer_mean,
            producer=to_index_tensor(_join_indices(state_producers, producer_counts), self.device),
            columns=to_float_tensor(columns, self.device),
            layouts=to_index_tensor(layouts, self.device),
        )

    def _build_node_inputs(self, examples: Sequence[Example], nodes: Ints) -> NodeInputs:
        """Gather the features of `nodes`, which ascend and are numbered across all the examples."""
        node_start = node_starts(examples)
        nodes_by_graph = np.split(nodes, nodes.searchsorted(node_start[1:-1]))
        opcode, columns, layout = [], [], []
        for graph, example in enumerate(examples):
            rows = nodes_by_graph[graph] - node_start[graph]
            opcode.append(example.opcode[rows])
            columns.append(example.node_columns[rows])
            layout.append(example.node_layout[rows])
        return NodeInputs(
            opcode=to_index_tensor(np.concatenate(opcode), self.device),
            columns=to_float_tensor(np.concatenate(columns), self.device),
            layout=to_index_tensor(np.concatenate(layout), self.device),
        )

    def _build_round(self, rounds: Sequence[Round], memory: float) -> States:
        """Join the same round of messages of several graphs."""
        messages = self._build_messages(rounds, memory)
        previous = _join_indices(
            [round_.own for round_ in rounds], [round_.below.size for round_ in rounds]
        )
        states = self._build_states([round_.layer for round_ in rounds])
        return replace(states, previous=to_index_tensor(previous, self.device), messages=messages)

    def _build_messages(self, rounds: Sequence[Round], memory: float) -> SparseMatrix | SparseRows:
        """Return the whole matrix, or blocks of rows that each take a quarter of `memory`."""
        max_messages = max(memory / 4 / BYTES_PER_MESSAGE, 1)
        if len(rounds) > 1 or rounds[0].received.sum() <= max_messages:
            return self._build_message_rows(rounds, slice(None))
        state_block = np.cumsum(rounds[0].received) // max_messages
        cuts = np.flatnonzero(np.diff(state_block)) + 1
        blocks = [slice(start, stop) for start, stop in pairwise([0, *cuts, None])]
        return SparseRows(partial(self._build_message_rows, rounds), blocks)

    def _build_message_rows(self, rounds: Sequence[Round], states: slice) -> SparseMatrix:
        by_graph = [round_.messages(states) for round_ in rounds]
        row_lengths, columns, weights = zip(*by_graph, strict=True)
        widths = [ROLES * round_.below.size for round_ in rounds]
        return SparseMatrix(
            row_start=starts(np.concatenate(row_lengths)),
            column=_join_indices(columns, widths),
            weight=np.concatenate(weights),
            width=sum(widths),
            device=self.device,
        )

    def _build_states(self, layers: Sequence[Layer]) -> States:
        classes = _join_indices(
            [layer.state_class for layer in layers], [len(layer.partition) for layer in layers]
        )
        state_class = to_index_tensor(classes, self.device)
        if not self.settings.attention:
            return States(state_class)
        shares = SparseMatrix(
            row_start=starts(np.bincount(classes)),  # a class's states are consecutive
            column=np.arange(len(classes)),
            weight=np.concatenate([layer.share for layer in layers]),
            width=len(classes),
            device=self.device,
        )
        return States(state_class, config_mean=StateMean(shares, state_class))


def _index_graph(example: Example, indexers: Sequence[Indexer], budget: Budget) -> GraphIndex:
    branches = {branch: indexer.index(budget) for branch, indexer in enumerate(indexers)}
    edges = find_copy_edges(example)
    copies = index_copies(example, edges, budget) if len(edges) else None
    return GraphIndex(example, branches, copies)


def _list_branches(graphs: Sequence[GraphIndex]) -> list[_Branch]:
    """List them in the order of a batch's states: by branch, and within a branch by graph."""
    branches = []
    for branch in BRANCHES:
        for number, graph in enumerate(graphs):
            if branch in graph.branches:
                branches.append(_Branch(number, branch, graph.branches[branch]))
    return branches


def _join_indices(index_arrays: Sequence[Ints], sizes: Sequence[int]) -> Ints:
    """Turn indices into several arrays of those `sizes` into indices into their concatenation."""
    offsets = starts(np.array(sizes))[:-1]
    return np.concatenate(
        [array + offset for array, offset in zip(index_arrays, offsets, strict=True)]
    )


@dataclass(frozen=True)
class TileCollator(Collator[TileBatch]):
    rounds: int

    def collate(self, examples: Sequence[Example], memory: float) -> TileBatch:
        nodes = np.arange(node_starts(examples)[-1])
        state_class = to_index_tensor(nodes, self.device)
        first_layer = States(state_class)
        later_layer = States(state_class, messages=self._build_messages(nodes, examples))
        layers = [first_layer] + [later_layer] * self.rounds
        return TileBatch(collate_kernels(self.device, examples), layers)

    def _build_messages(self, nodes: Ints, examples: Sequence[Example]) -> SparseMatrix:
        """Return the (nodes, nodes x ROLES) matrix that averages the messages of each role."""
        consumer, operand = join_edges(examples).T
        receivers_and_senders = [(nodes, nodes), (consumer, operand), (operand, consumer)]
        rows, columns, weights = [], [], []
        for role, (receiver, sender) in enumerate(receivers_and_senders):
            rows.append(receiver)
            columns.append(sender * ROLES + role)
            weights.append(1 / np.bincount(receiver)[receiver])
        return SparseMatrix.from_entries(
            row=np.concatenate(rows),
            column=np.concatenate(columns),
            weight=np.concatenate(weights),
            shape=(len(nodes), len(nodes) * ROLES),
            device=self.device,
        )
