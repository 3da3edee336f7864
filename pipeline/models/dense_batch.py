"""Dense batches, with a row for every node under every config. The layout GNN has its own.

Identical nodes may share a row. Nodes with the same inputs, whose neighbours are (recursively) the
same too, have the same vector under every config. Norms, means and pools then weigh a row by the
number of its nodes, so the scores and gradients are those of the plain form. Only dropout differs:
the nodes of a row share their mask.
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
from pipeline.models.device import floats, indices
from pipeline.models.network import Collator
from pipeline.models.sparse import SparseMatrix
from pipeline.support.arrays import Floats, Ints, distinct_rows, distinct_runs, starts

Messages = Literal["from_operands", "from_consumers", "from_neighbours", "smoothing"]
MICROBATCH_BYTES = 2**26


@dataclass(frozen=True)
class ReceptiveField:
    """What a network lets a node see, and so what identical nodes must have in common."""

    messages: Messages
    rounds: int


@dataclass(frozen=True)
class Graphs:
    """One or more graphs side by side."""

    opcode: Tensor  # (rows,)
    node_columns: Tensor  # (rows, columns)
    node_layout: Tensor  # (rows, 6)
    graph: Tensor  # (rows,) the graph that each is in
    pool: SparseMatrix  # (graphs, rows) means over the nodes
    sizes: Tensor  # (graphs,) in nodes
    edges: Ints  # (edges, 2) between nodes
    row: Ints  # (nodes,)
    first: Ints  # (rows,) the first node of each

    @cached_property
    def from_operands(self) -> SparseMatrix:
        return self._matrix("from_operands")

    @cached_property
    def from_consumers(self) -> SparseMatrix:
        return self._matrix("from_consumers")

    @cached_property
    def from_neighbours(self) -> SparseMatrix:
        return self._matrix("from_neighbours")

    @cached_property
    def smoothing(self) -> SparseMatrix:
        return self._matrix("smoothing")

    @cached_property
    def shares(self) -> Tensor:
        """(rows,) of all nodes."""
        return floats(np.bincount(self.row) / len(self.row), self.graph.device)

    def _matrix(self, messages: Messages) -> SparseMatrix:
        """(rows, rows). A row receives what its first node does."""
        receiver, sender, weight = _entries(messages, self.edges, len(self.row))
        kept, shape = self.first[self.row[receiver]] == receiver, (len(self.first),) * 2
        return SparseMatrix.from_entries(
            self.row[receiver[kept]], self.row[sender[kept]], weight[kept], shape, self.graph.device
        )

    def mean(self, x: Tensor) -> Tensor:
        """(graphs, ...) from (rows, ...)."""
        return self.pool @ x

    def sum(self, x: Tensor) -> Tensor:
        return self.mean(x) * self.sizes.view(-1, *[1] * (x.ndim - 1))

    def max(self, x: Tensor) -> Tensor:
        index = self.graph.view(-1, *[1] * (x.ndim - 1)).expand_as(x)
        empty = x.new_zeros(len(self.sizes), *x.shape[1:])
        return empty.scatter_reduce(0, index, x, "amax", include_self=False)


@dataclass(frozen=True)
class Kernels:
    """Tile kernels, and their configs one kernel's after another."""

    graphs: Graphs
    config_columns: Tensor  # (configs, columns)
    kernel: Tensor  # (configs,)

    @cached_property
    def place(self) -> Tensor:
        """(configs,) among its kernel's."""
        first = torch.searchsorted(self.kernel, self.kernel)
        return torch.arange(len(first), device=first.device) - first

    def on_nodes(self, values: Tensor) -> Tensor:
        """(nodes, most configs, k) from (configs, k). Kernels with fewer configs are padded."""
        padded = values.new_zeros(
            len(self.graphs.sizes), int(self.place.max()) + 1, values.shape[1]
        )
        return padded.index_put((self.kernel, self.place), values)[self.graphs.graph]


@dataclass(frozen=True)
class Layouts:
    """One layout graph under some configs."""

    graphs: Graphs
    sites: Tensor  # (sites,) the rows that are configurable
    site_columns: Tensor  # (sites, configs, columns)
    site_slots: Tensor  # (sites, configs, 18)

    def on_nodes(self, values: Tensor, elsewhere: float) -> Tensor:
        """(rows, configs, k) from (sites, configs, k)."""
        filled = values.new_full((len(self.graphs.opcode), *values.shape[1:]), elsewhere)
        return filled.index_copy(0, self.sites, values)

    def take(self, configs: slice) -> Self:
        columns, slots = self.site_columns[:, configs], self.site_slots[:, configs]
        return replace(self, site_columns=columns, site_slots=slots)


def joined_edges(examples: Sequence[Example]) -> Ints:
    """The edges of the examples' graphs, with their nodes numbered one graph's after another."""
    first = starts(np.array([len(example.opcode) for example in examples]))
    return np.concatenate([each.edges + at for each, at in zip(examples, first, strict=False)])


def collate_graphs(
    device: torch.device,
    examples: Sequence[Example],
    part: Ints | None = None,
    row: Ints | None = None,
) -> Graphs:
    """`part` gives each node a graph number in place of its example's, or -1 to leave it out.

    `row` numbers the classes of the nodes that are left. Without it each has a row of its own.
    """
    sizes = np.array([len(example.opcode) for example in examples])
    part = np.repeat(np.arange(len(sizes)), sizes) if part is None else part
    nodes = np.flatnonzero(part >= 0)
    row = np.arange(len(nodes)) if row is None else row
    _, first, counts = np.unique(row, return_index=True, return_counts=True)
    graph, sizes = part[nodes[first]], np.bincount(part[nodes])

    def by_row(field: str) -> Floats:
        arrays = [getattr(each, field) for each in examples]
        return (np.concatenate(arrays) if len(arrays) > 1 else arrays[0])[nodes[first]]

    shares, shape = counts / sizes[graph], (len(sizes), len(first))
    return Graphs(
        opcode=indices(by_row("opcode"), device),
        node_columns=floats(by_row("node_columns"), device),
        node_layout=indices(by_row("node_layout"), device),
        graph=indices(graph, device),
        pool=SparseMatrix.from_entries(graph, np.arange(len(first)), shares, shape, device),
        sizes=floats(sizes, device),
        edges=_edges_within(joined_edges(examples), part),
        row=row,
        first=first,
    )


def collate_kernels(device: torch.device, examples: Sequence[Example]) -> Kernels:
    tables = [tile_columns(example).values for example in examples]
    kernel = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return Kernels(
        collate_graphs(device, examples),
        floats(np.concatenate(tables), device),
        indices(kernel, device),
    )


def collate_layouts(
    device: torch.device,
    example: Example,
    part: Ints | None = None,
    field: ReceptiveField | None = None,
) -> Layouts:
    """With a `field`, nodes that are identical in it share a row."""
    part = np.zeros(len(example.opcode), np.int64) if part is None else part
    configs, nodes = example.layouts, np.flatnonzero(part >= 0)
    sites = np.flatnonzero(part[configs.nodes] >= 0)
    site_node, shape = np.searchsorted(nodes, configs.nodes[sites]), (len(sites), len(configs))
    choices = Choices(example, np.repeat(sites, shape[1]), np.tile(np.arange(shape[1]), shape[0]))
    columns, option = layout_columns(choices).values, choices.option.reshape(shape)
    row = np.arange(len(nodes))
    if field:
        chooses = np.zeros((len(nodes), 2), np.int64)  # the sites' options and columns, numbered
        for i, each in enumerate([option, columns.reshape(shape[0], shape[1] * columns.shape[1])]):
            chooses[site_node, i] = 1 + distinct_rows(each)[1]
        row = distinct_rows(np.column_stack([example.first_alike[nodes], chooses]))[1]
        row = _refined(row, _edges_within(example.edges, part), field)
    kept = np.sort(np.unique(row[site_node], return_index=True)[1])
    return Layouts(
        graphs=collate_graphs(device, [example], part, row),
        sites=indices(row[site_node[kept]], device),
        site_columns=floats(columns.reshape(*shape, columns.shape[1])[kept], device),
        site_slots=indices(configs.options[option[kept]], device),
    )


def _edges_within(edges: Ints, part: Ints) -> Ints:
    """Those inside a part, with the nodes that are left numbered from 0."""
    consumer, operand = part[edges.T]
    return (np.cumsum(part >= 0) - 1)[edges[(consumer == operand) & (consumer >= 0)]]


def _entries(messages: Messages, edges: Ints, nodes: int) -> tuple[Ints, Ints, Floats]:
    """The receivers, senders and weights of one round."""
    if messages in ("from_operands", "from_consumers"):  # means
        receiver, sender = edges.T if messages == "from_operands" else edges.T[::-1]
        return receiver, sender, 1 / np.bincount(receiver)[receiver]
    receiver, sender = np.hstack([edges.T, edges.T[::-1]])
    if messages == "from_neighbours":  # A + A'
        return receiver, sender, np.ones(len(sender))
    # A + A' + I, over the square roots of its row and column sums.
    receiver, sender = np.hstack([[receiver, sender], [np.arange(nodes)] * 2])
    degree = np.bincount(receiver)
    return receiver, sender, (degree[receiver] * degree[sender]) ** -0.5


def _refined(classes: Ints, edges: Ints, field: ReceptiveField) -> Ints:
    """Colour refinement: each round splits a class whose nodes receive different messages."""
    nodes = len(classes)
    receiver, sender, weight = _entries(field.messages, edges, nodes)
    for _ in range(field.rounds):
        pairs, pair = np.unique(receiver * nodes + classes[sender], return_inverse=True)
        received = np.column_stack([pairs % nodes, np.bincount(pair, weight).astype(np.float32)])
        inbox = distinct_runs(received, starts(np.bincount(pairs // nodes, minlength=nodes)))[1]
        classes = np.unique(classes * nodes + inbox, return_inverse=True)[1]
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


def in_microbatches(
    compute: Callable[[Layouts], Tensor],
    batch: Layouts,
    values: int,
    memory: float,
    *,
    among_others: bool = False,
) -> Tensor:
    """`compute(batch)` within a memory budget, for a network in which no config sees another.

    `compute` gives (configs, ...), and keeps `values` floats for each node and config. The configs
    go through it a few at a time, and are computed again in the backward pass. On a CPU their
    number depends on the graph alone, so sums and dropout masks are the same under any budget. A
    GPU's sums vary anyway, and small batches leave it idle, so there they fill the budget.
    """
    nodes, configs = len(batch.graphs.opcode), batch.site_slots.shape[1]
    room = memory if batch.sites.is_cuda else MICROBATCH_BYTES
    step = max(int(min(room / (4 * values * nodes), configs)), 1)
    parts = [batch.take(slice(first, first + step)) for first in range(0, configs, step)]
    if not torch.is_grad_enabled() or (len(parts) == 1 and not among_others):
        return torch.cat([compute(part) for part in parts])
    # The other kind of checkpoint keeps its graph, whose small nodes stop the heap from reusing
    # freed tensors. This kind needs an input with a gradient, and finds the GPU by it.
    anchor = torch.zeros((), device=batch.sites.device, requires_grad=True)
    return torch.cat(
        [checkpoint(lambda p, _: compute(p), part, anchor, use_reentrant=True) for part in parts]
    )
