"""Dense batches, with a row for every node under every config. The layout GNN has its own.

Identical nodes may share a row. Nodes with the same inputs, whose neighbours are (recursively) the
same too, have the same vector under every config. Norms, means and pools then weigh a row by the
number of its nodes, so the scores and gradients are those of the plain form. Only dropout differs:
the nodes of a row share their mask.

On the model-labelled transformers, a tgraph of width 64 scored 0.646 with shared rows and 0.650
without (500 steps, three seeds; the 95 % interval of the gap is -0.06 to +0.07), in a ninth of the
time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pipeline.features.example import Choices, Example
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.models.device import to_float_tensor, to_index_tensor
from pipeline.models.layers import unsqueeze_to
from pipeline.models.network import Collator
from pipeline.models.sparse import SparseMatrix
from pipeline.support.arrays import Bools, Floats, Ints, distinct_rows, distinct_runs, starts

Messages = Literal["from_operands", "from_consumers", "from_neighbours", "smoothing"]
MICROBATCH_BYTES = 2**26


@dataclass(frozen=True)
class ReceptiveField:
    """It says what a network lets a node see, and so what identical nodes must have in common."""

    messages: Messages
    rounds: int


@dataclass(frozen=True)
class Graphs:
    """One or more graphs side by side."""

    opcode: Tensor  # (rows,)
    node_columns: Tensor  # (rows, columns)
    node_layout: Tensor  # (rows, 6)
    graph: Tensor  # (rows,) the graph that each is in
    pool: SparseMatrix  # (graphs, rows) it takes the mean over each graph's nodes
    sizes: Tensor  # (graphs,) in nodes
    edges: Ints  # (edges, 2) between nodes
    row: Ints  # (nodes,) the row of each
    first_node: Ints  # (rows,) the first node of each

    @cached_property
    def from_operands(self) -> SparseMatrix:
        return self._message_matrix("from_operands")

    @cached_property
    def from_consumers(self) -> SparseMatrix:
        return self._message_matrix("from_consumers")

    @cached_property
    def from_neighbours(self) -> SparseMatrix:
        return self._message_matrix("from_neighbours")

    @cached_property
    def smoothing(self) -> SparseMatrix:
        return self._message_matrix("smoothing")

    @cached_property
    def shares(self) -> Tensor:
        """Return (rows,) each one's share of all nodes."""
        return to_float_tensor(np.bincount(self.row) / len(self.row), self.graph.device)

    def _message_matrix(self, messages: Messages) -> SparseMatrix:
        """Return a (rows, rows) matrix, in which a row receives what its first node does."""
        receiver, sender, weight = _list_messages(messages, self.edges, len(self.row))
        kept = self.first_node[self.row[receiver]] == receiver
        row_count = len(self.first_node)
        return SparseMatrix.from_entries(
            row=self.row[receiver[kept]],
            column=self.row[sender[kept]],
            weight=weight[kept],
            shape=(row_count, row_count),
            device=self.graph.device,
        )

    def on_rows(self, values: Tensor) -> Tensor:
        """Give each row its graph's `values` (graphs, ...). The result broadcasts to the rows."""
        if len(values) == 1:
            return values
        # The gradient of `values[self.graph]` would add equal indices one by one on a GPU.
        return values.index_select(0, self.graph)

    def mean(self, x: Tensor) -> Tensor:
        """Pool `x` (rows, ...) into (graphs, ...). So do `sum` and `max`."""
        return self.pool @ x

    def sum(self, x: Tensor) -> Tensor:
        return self.mean(x) * unsqueeze_to(self.sizes, x.ndim)

    def max(self, x: Tensor) -> Tensor:
        index = unsqueeze_to(self.graph, x.ndim).expand_as(x)
        empty = x.new_zeros(len(self.sizes), *x.shape[1:])
        return empty.scatter_reduce(0, index, x, "amax", include_self=False)


@dataclass(frozen=True)
class Kernels:
    """Tile kernels, and their configs one kernel's after another."""

    graphs: Graphs
    config_columns: Tensor  # (configs, columns)
    kernel: Tensor  # (configs,) the kernel that each is for

    @cached_property
    def place(self) -> Tensor:
        """Return (configs,) each one's place among its kernel's configs."""
        first = torch.searchsorted(self.kernel, self.kernel)
        return torch.arange(len(first), device=first.device) - first

    def on_nodes(self, values: Tensor) -> Tensor:
        """Spread `values` (configs, k) to (nodes, longest, k), with 0 after a kernel's configs."""
        longest = int(self.place.max()) + 1
        by_kernel = values.new_zeros(len(self.graphs.sizes), longest, values.shape[1])
        return by_kernel.index_put((self.kernel, self.place), values).index_select(
            0, self.graphs.graph
        )


@dataclass(frozen=True)
class Layouts:
    """One layout graph under some configs."""

    graphs: Graphs
    sites: Tensor  # (sites,) the rows that are configurable
    site_columns: Tensor  # (sites, configs, columns)
    site_slots: Tensor  # (sites, configs, 18)

    def on_nodes(self, values: Tensor, elsewhere: float) -> Tensor:
        """Spread `values` (sites, configs, k) to (rows, configs, k), with `elsewhere` between."""
        filled = values.new_full((len(self.graphs.opcode), *values.shape[1:]), elsewhere)
        return filled.index_copy(0, self.sites, values)

    def take(self, configs: slice) -> Self:
        return replace(
            self, site_columns=self.site_columns[:, configs], site_slots=self.site_slots[:, configs]
        )


def node_starts(examples: Sequence[Example]) -> Ints:
    """Return (graphs + 1,) each graph's first node, when one graph's nodes follow another's."""
    return starts(np.array([len(example.opcode) for example in examples]))


def join_edges(examples: Sequence[Example]) -> Ints:
    """Return the edges of all the graphs, with their nodes numbered as in `node_starts`."""
    node_start = node_starts(examples)
    return np.concatenate([example.edges + node_start[i] for i, example in enumerate(examples)])


def collate_graphs(
    device: torch.device,
    examples: Sequence[Example],
    node_graph: Ints | None = None,
    row: Ints | None = None,
) -> Graphs:
    """Put the examples' graphs side by side.

    `node_graph` gives each node a graph number in place of its example's, or -1 to leave it out.
    `row` numbers the classes of the nodes that are left. Without it each has a row of its own.
    """
    if node_graph is None:
        node_graph = np.repeat(np.arange(len(examples)), np.diff(node_starts(examples)))
    nodes = np.flatnonzero(node_graph >= 0)
    if row is None:
        row = np.arange(len(nodes))
    _, first_node, row_sizes = np.unique(row, return_index=True, return_counts=True)
    row_graph = node_graph[nodes[first_node]]
    graph_sizes = np.bincount(node_graph[nodes])

    def take_rows(arrays: Sequence[Floats]) -> Floats:
        joined = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]  # one needs no copy
        return joined[nodes[first_node]]

    pool = SparseMatrix.from_entries(
        row=row_graph,
        column=np.arange(len(first_node)),
        weight=row_sizes / graph_sizes[row_graph],
        shape=(len(graph_sizes), len(first_node)),
        device=device,
    )
    return Graphs(
        opcode=to_index_tensor(take_rows([example.opcode for example in examples]), device),
        node_columns=to_float_tensor(
            take_rows([example.node_columns for example in examples]), device
        ),
        node_layout=to_index_tensor(
            take_rows([example.node_layout for example in examples]), device
        ),
        graph=to_index_tensor(row_graph, device),
        pool=pool,
        sizes=to_float_tensor(graph_sizes, device),
        edges=_edges_within(join_edges(examples), node_graph),
        row=row,
        first_node=first_node,
    )


def collate_kernels(device: torch.device, examples: Sequence[Example]) -> Kernels:
    tables = [tile_columns(example).values for example in examples]
    kernel = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return Kernels(
        graphs=collate_graphs(device, examples),
        config_columns=to_float_tensor(np.concatenate(tables), device),
        kernel=to_index_tensor(kernel, device),
    )


def collate_layouts(
    device: torch.device,
    example: Example,
    included: Bools | None = None,
    field: ReceptiveField | None = None,
) -> Layouts:
    """Collate a layout graph, or only its `included` nodes and the edges between them.

    With a `field`, nodes that are identical in it share a row.
    """
    if included is None:
        included = np.ones(len(example.opcode), bool)
    node_graph = np.where(included, 0, -1)
    nodes = np.flatnonzero(included)
    sites = np.flatnonzero(included[example.layouts.nodes])
    site_node = np.searchsorted(nodes, example.layouts.nodes[sites])  # among the included nodes
    option, columns = _choices_at(example, sites)

    row = np.arange(len(nodes))
    if field:
        choice_classes = np.zeros((len(nodes), 2), np.int64)  # 0 for a node that is no site
        flat_columns = columns.reshape(len(sites), columns.shape[1] * columns.shape[2])
        choice_classes[site_node, 0] = 1 + distinct_rows(option)[1]
        choice_classes[site_node, 1] = 1 + distinct_rows(flat_columns)[1]
        _, classes = distinct_rows(np.column_stack([example.first_alike[nodes], choice_classes]))
        row = _refine_classes(classes, _edges_within(example.edges, node_graph), field)

    _, first_of_row = np.unique(row[site_node], return_index=True)
    kept = np.sort(first_of_row)  # one site for each row
    return Layouts(
        graphs=collate_graphs(device, [example], node_graph, row),
        sites=to_index_tensor(row[site_node[kept]], device),
        site_columns=to_float_tensor(columns[kept], device),
        site_slots=to_index_tensor(example.layouts.options[option[kept]], device),
    )


def _choices_at(example: Example, sites: Ints) -> tuple[Ints, Floats]:
    """Return the sites' options (sites, configs) and their columns (sites, configs, columns)."""
    config_count = len(example.layouts)
    site = np.repeat(sites, config_count)
    config = np.tile(np.arange(config_count), len(sites))
    choices = Choices(example, site, config)
    columns = layout_columns(choices).values
    return (
        choices.option.reshape(len(sites), config_count),
        columns.reshape(len(sites), config_count, columns.shape[1]),
    )


def _edges_within(edges: Ints, node_graph: Ints) -> Ints:
    """Return the edges that stay inside one graph, with the nodes that are left numbered from 0."""
    consumer_graph, operand_graph = node_graph[edges.T]
    is_inside = (consumer_graph == operand_graph) & (consumer_graph >= 0)
    new_number = np.cumsum(node_graph >= 0) - 1
    return new_number[edges[is_inside]]


def _list_messages(messages: Messages, edges: Ints, node_count: int) -> tuple[Ints, Ints, Floats]:
    """Return the receivers, senders and weights of one round."""
    consumer, operand = edges.T
    if messages == "from_operands":
        return consumer, operand, 1 / np.bincount(consumer)[consumer]
    if messages == "from_consumers":
        return operand, consumer, 1 / np.bincount(operand)[operand]
    receiver = np.concatenate([consumer, operand])
    sender = np.concatenate([operand, consumer])
    if messages == "from_neighbours":  # A + A'
        return receiver, sender, np.ones(len(sender))
    # Smoothing is A + A' + I, over the square roots of its row and column sums.
    receiver = np.concatenate([receiver, np.arange(node_count)])
    sender = np.concatenate([sender, np.arange(node_count)])
    degree = np.bincount(receiver)
    return receiver, sender, (degree[receiver] * degree[sender]) ** -0.5


def _refine_classes(classes: Ints, edges: Ints, field: ReceptiveField) -> Ints:
    """Apply colour refinement: each round splits a class whose nodes receive different messages."""
    node_count = len(classes)
    receiver, sender, weight = _list_messages(field.messages, edges, node_count)
    for _ in range(field.rounds):
        # A node's inbox lists the classes that send to it, each with the sum of its weights.
        pairs, pair = np.unique(receiver * node_count + classes[sender], return_inverse=True)
        pair_receiver, pair_class = np.divmod(pairs, node_count)
        inboxes = np.column_stack([pair_class, np.bincount(pair, weight).astype(np.float32)])
        inbox_start = starts(np.bincount(pair_receiver, minlength=node_count))
        _, inbox_class = distinct_runs(inboxes, inbox_start)
        _, classes = np.unique(classes * node_count + inbox_class, return_inverse=True)
    return classes


class KernelCollator(Collator[Kernels]):
    def collate(self, examples: Sequence[Example], memory: float) -> Kernels:
        return collate_kernels(self.device, examples)


@dataclass(frozen=True)
class LayoutCollator(Collator[Layouts]):
    field: ReceptiveField | None

    def collate(self, examples: Sequence[Example], memory: float) -> Layouts:
        (example,) = examples
        return collate_layouts(self.device, example, field=self.field)


def run_in_microbatches(
    compute: Callable[[Layouts], Tensor],
    batch: Layouts,
    values: int,
    memory: float,
    *,
    always_recompute: bool = False,
) -> Tensor:
    """Return `compute(batch)` within a memory budget, for a network where no config sees another.

    `compute` gives (configs, ...), and keeps `values` floats for each node and config. The configs
    go through it a few at a time, and are computed again in the backward pass. On a CPU their
    number depends on the graph alone, so sums and dropout masks are the same under any budget. A
    GPU's sums vary anyway, and small batches leave it idle, so there they fill the budget.

    A batch that fits whole is computed only once, unless `always_recompute` is set.
    """
    config_count = batch.site_slots.shape[1]
    bytes_per_config = 4 * values * len(batch.graphs.opcode)
    room = memory if batch.sites.is_cuda else MICROBATCH_BYTES
    step = max(int(min(room / bytes_per_config, config_count)), 1)
    microbatches = [batch.take(slice(i, i + step)) for i in range(0, config_count, step)]
    recompute = torch.is_grad_enabled() and (len(microbatches) != 1 or always_recompute)
    if not recompute:
        return torch.cat([compute(microbatch) for microbatch in microbatches])
    # A checkpoint that is not reentrant keeps its graph, whose small nodes stop the heap from
    # reusing freed tensors. A reentrant one needs an input with a gradient, to find the GPU by.
    anchor = torch.zeros((), device=batch.sites.device, requires_grad=True)

    def compute_with_anchor(microbatch: Layouts, _: Tensor) -> Tensor:
        return compute(microbatch)

    outputs = [
        checkpoint(compute_with_anchor, microbatch, anchor, use_reentrant=True)
        for microbatch in microbatches
    ]
    return torch.cat(outputs)
