"""What a feature group is given to compute its columns from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.arrays import Bools, Floats, Ints
from pipeline.features.example import Example
from pipeline.features.operands import Operands, read_operands
from pipeline.features.padding import ranks
from pipeline.features.tensors import Tensors, tensors_of
from pipeline.graph import columns
from pipeline.graph.configs import SLOTS
from pipeline.graph.graph import Graph

Columns = dict[str, Floats]  # by name: one column (rows,), or a block of them (rows, k)


@dataclass(frozen=True)
class Nodes:
    """The kept nodes, with the whole graph behind them: an operand may have been pruned away."""

    graph: Graph
    rows: Ints

    @cached_property
    def rank(self) -> Ints:
        """Of every node of the graph."""
        return ranks(self.graph.node_feat)

    @cached_property
    def operands(self) -> Operands:
        """Of every node of the graph."""
        return read_operands(self.graph, self.rank)

    @cached_property
    def tensors(self) -> Tensors:
        """(kept, 3) output, first operand, second operand."""
        slots = np.column_stack([self.rows, self.operands.rows[self.rows]])
        return tensors_of(self.graph.node_feat, self.rank, slots)

    @cached_property
    def multiply_adds(self) -> Floats:
        return self.tensors.shape[:, 0].prod(axis=1) * self.operands.contracted[self.rows]

    @cached_property
    def work(self) -> Floats:
        """(kept, 2) each node's share of the kept nodes' bytes and multiply-adds."""
        amounts = np.column_stack([self.tensors.nbytes.sum(axis=1), self.multiply_adds])
        return amounts / amounts.sum(axis=0).clip(min=1)


@dataclass(frozen=True)
class Choices:
    """Rows of (site, config): one configurable node under one config's layouts."""

    example: Example
    site: Ints
    config: Ints

    @cached_property
    def option(self) -> Ints:
        return self.example.layouts.option_of(self.site, self.config)

    @cached_property
    def slots(self) -> Ints:
        """(rows, 3, 6) as published."""
        return self.example.layouts.options[self.option].reshape(-1, SLOTS, columns.MAX_RANK)

    @cached_property
    def tensors(self) -> Tensors:
        return self.example.sites.tensors[self.site]

    @cached_property
    def given(self) -> Bools:
        """(rows, 3) the config names a layout, and does not leave it to the compiler."""
        return np.asarray(self.slots[..., 0] >= 0)

    @cached_property
    def minor_axes(self) -> Ints:
        """(rows, 3, 2) the two most minor axes. An empty slot stands for the graph's layout."""
        return np.where(self.given[..., None], self.slots[..., :2], self.tensors.layout[..., :2])
