"""What a feature group is given to compute its columns from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.arrays import Bools, Floats, Ints, ranges
from pipeline.features.example import Example
from pipeline.features.operands import Operands, read_operands
from pipeline.features.origins import Origins, trace_origins
from pipeline.features.padding import ranks
from pipeline.features.tensors import Tensors, along, compact_padding, tensors_of
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS
from pipeline.graph.graph import Graph

Columns = dict[str, Floats]  # by name: one column (rows,), or a block of them (rows, k)

_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Nodes:
    """The kept nodes, with the whole graph behind them: an operand may have been pruned away."""

    graph: Graph
    rows: Ints
    reads_ties: bool = False  # without this, no column depends on the other candidates

    @cached_property
    def rank(self) -> Ints:
        """Of every node of the graph."""
        return ranks(self.graph.node_feat)

    @cached_property
    def operands(self) -> Operands:
        """Of every node of the graph."""
        return read_operands(self.graph, self.rank)

    @cached_property
    def origins(self) -> Origins | None:
        """Of a layout graph."""
        if self.graph.kind == "tile":
            return None
        return trace_origins(self.graph, self.rank, self.operands, tied=self.reads_ties)

    @cached_property
    def tensors(self) -> Tensors:
        """(kept, 3) output, first operand, second operand."""
        slots = np.column_stack([self.rows, self.operands.rows[self.rows]])
        return tensors_of(self.graph, self.rank, slots)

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

    @cached_property
    def minor_sizes(self) -> Floats:
        """(rows, 3, 2)."""
        return along(self.tensors.shape, self.minor_axes, 1)

    @cached_property
    def padding(self) -> Floats:
        """(rows, 3) padded size over true size."""
        return compact_padding(self.minor_sizes[..., 0], self.minor_sizes[..., 1])

    @cached_property
    def least_padding(self) -> Floats:
        """(rows, 3) of any layout. A convolution or dot can only swap its two axes."""
        swapped = compact_padding(self.minor_sizes[..., 1], self.minor_sizes[..., 0])
        sites, row = np.unique(self.site, return_inverse=True)
        any_two = self.example.sites.tensors[sites].least_padding()[row]
        product = opcodes.IS_PRODUCT[self.example.sites.opcode[self.site], None]
        other = np.where(product & (self.minor_axes[..., 1] >= 0), swapped, any_two)
        return np.minimum(self.padding, other)

    @cached_property
    def pads_less(self) -> Bools:
        """(rows, 3) it is the best layout, and better than one with the graph's own minor axis."""
        own = along(self.tensors.shape, self.tensors.layout[..., :1], 1)[..., 0]
        usual = compact_padding(own, self.minor_sizes[..., 0])
        return np.asarray((self.padding <= self.least_padding) & (self.padding < usual * 0.999))

    @cached_property
    def work(self) -> Floats:
        """(rows, 2) the site's share of the bytes and of the multiply-adds."""
        return self.example.work[self.example.layouts.nodes[self.site]]

    @cached_property
    def byte_share(self) -> Floats:
        """(rows, 3) of the bytes of all sites' tensors."""
        return self.tensors.nbytes / max(self.example.sites.tensors.nbytes.sum(), 1)


def option_choices(example: Example) -> Iterator[Choices]:
    """Every site under each of its group's options that occurs, a bounded number at a time."""
    configs = example.layouts
    counts = configs.option_counts[configs.group]
    config = configs.option_example[ranges(configs.option_start[configs.group], counts)]
    site, config = np.arange(len(counts)).repeat(counts)[config >= 0], config[config >= 0]
    for first in range(0, len(site), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        yield Choices(example, site[rows], config[rows])
