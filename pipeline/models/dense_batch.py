"""Dense batches, with a row for every node under every config. The layout GNN has its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pipeline.features.example import Choices, Example
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.models.device import floats, indices
from pipeline.models.network import Collator
from pipeline.models.sparse import SparseMatrix
from pipeline.support.arrays import Floats, Ints, starts


@dataclass(frozen=True)
class Graphs:
    """One or more graphs side by side."""

    opcode: Tensor  # (nodes,)
    node_columns: Tensor  # (nodes, columns)
    node_layout: Tensor  # (nodes, 6)
    graph: Tensor  # (nodes,) the graph that each node is in
    from_operands: SparseMatrix  # (nodes, nodes) means
    from_consumers: SparseMatrix  # (nodes, nodes) means
    pool: SparseMatrix  # (graphs, nodes) means
    sizes: Tensor  # (graphs,)
    edges: Ints  # (edges, 2)

    @cached_property
    def from_neighbours(self) -> SparseMatrix:
        """(nodes, nodes) sums, in both directions: A + A'."""
        nodes, (row, column) = len(self.opcode), np.hstack([self.edges.T, self.edges.T[::-1]])
        ones = np.ones(len(row))
        return SparseMatrix.from_entries(row, column, ones, (nodes, nodes), self.opcode.device)

    @cached_property
    def smoothing(self) -> SparseMatrix:
        """(nodes, nodes) A + A' + I, over the square roots of its row and column sums."""
        nodes = len(self.opcode)
        row, column = np.hstack([self.edges.T, self.edges.T[::-1], [np.arange(nodes)] * 2])
        degree = np.bincount(row)
        weight = (degree[row] * degree[column]) ** -0.5
        return SparseMatrix.from_entries(row, column, weight, (nodes, nodes), self.opcode.device)

    def mean(self, x: Tensor) -> Tensor:
        """(graphs, ...) from (nodes, ...)."""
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
    sites: Tensor  # (sites,)
    site_columns: Tensor  # (sites, configs, columns)
    site_slots: Tensor  # (sites, configs, 18)

    def on_nodes(self, values: Tensor, elsewhere: float) -> Tensor:
        """(nodes, configs, k) from (sites, configs, k)."""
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
    device: torch.device, examples: Sequence[Example], part: Ints | None = None
) -> Graphs:
    """`part` gives each node a graph number in place of its example's, or -1 to leave it out."""
    sizes = np.array([len(example.opcode) for example in examples])
    edges = joined_edges(examples)
    part = np.repeat(np.arange(len(sizes)), sizes) if part is None else part
    kept = part >= 0
    edges = edges[(part[edges[:, 0]] == part[edges[:, 1]]) & kept[edges[:, 0]]]
    consumer, operand = (np.cumsum(kept) - 1)[edges].T
    graph = part[kept]
    nodes, sizes = len(graph), np.bincount(graph)

    def of_kept(field: str) -> Floats:
        arrays = [getattr(each, field) for each in examples]
        return (np.concatenate(arrays) if len(arrays) > 1 else arrays[0])[kept]

    return Graphs(
        opcode=indices(of_kept("opcode"), device),
        node_columns=floats(of_kept("node_columns"), device),
        node_layout=indices(of_kept("node_layout"), device),
        graph=indices(graph, device),
        from_operands=SparseMatrix.mean(consumer, operand, (nodes, nodes), device),
        from_consumers=SparseMatrix.mean(operand, consumer, (nodes, nodes), device),
        pool=SparseMatrix.mean(graph, np.arange(nodes), (len(sizes), nodes), device),
        sizes=floats(sizes, device),
        edges=np.column_stack([consumer, operand]),
    )


def collate_kernels(device: torch.device, examples: Sequence[Example]) -> Kernels:
    tables = [tile_columns(example).values for example in examples]
    kernel = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return Kernels(
        collate_graphs(device, examples),
        floats(np.concatenate(tables), device),
        indices(kernel, device),
    )


def collate_layouts(device: torch.device, example: Example, part: Ints | None = None) -> Layouts:
    configs = example.layouts
    nodes = np.arange(len(example.opcode)) if part is None else np.flatnonzero(part >= 0)
    sites = np.flatnonzero(np.isin(configs.nodes, nodes))
    rows = (len(sites), len(configs))
    choices = Choices(example, np.repeat(sites, rows[1]), np.tile(np.arange(rows[1]), rows[0]))
    columns = layout_columns(choices).values
    return Layouts(
        graphs=collate_graphs(device, [example], part),
        sites=indices(np.searchsorted(nodes, configs.nodes[sites]), device),
        site_columns=floats(columns.reshape(*rows, columns.shape[1]), device),
        site_slots=indices(configs.options[choices.option], device).view(
            *rows, configs.options.shape[1]
        ),
    )


class KernelCollator(Collator[Kernels]):
    def collate(self, examples: Sequence[Example], memory: float) -> Kernels:
        return collate_kernels(self.device, examples)


class LayoutCollator(Collator[Layouts]):
    def collate(self, examples: Sequence[Example], memory: float) -> Layouts:
        (example,) = examples
        return collate_layouts(self.device, example)
