"""A featurized graph, and the inputs that feature groups compute their columns from.

Columns that depend on the config are not stored: configs x nodes of them would not fit in memory.
An example keeps the few facts that they are computed from, on demand, for the rows in use.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pipeline.features.frequency import OptionFrequencies, robust_counts
from pipeline.features.settings import FeatureSettings, Tpu
from pipeline.features.tensors import Tensors, along, tensors_of, tile_padding
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS, Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph, Kind
from pipeline.support.arrays import Bools, Floats, Ints, distinct_rows, ranges

Columns = dict[str, Floats]  # by name: one column (rows,), or a block of them (rows, k)
Hooks = Mapping[str, Callable[[Any], Columns]]  # a feature group's, by "node", "layout" or "tile"

# Seen as a matrix product, an axis is a batch, a row (m), a column (n) or contracted (k).
AXIS_ROLES = ("other", "batch", "row", "column", "contracted")
_, BATCH, ROW, COLUMN, CONTRACTED = range(len(AXIS_ROLES))

PRODUCER_KINDS = ("product", "reshape", "parameter", "other")
PRODUCT, RESHAPE, PARAMETER, OTHER = range(len(PRODUCER_KINDS))

_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Operands:
    """One entry per node of a graph. Only convolutions, dots and reshapes have operands here."""

    rows: Ints  # (nodes, 2) first and second operand, -1 if absent
    role: Ints  # (nodes, 3, 6) of each axis of the output and of the two operands
    contracted: Floats  # (nodes,) multiply-adds per output element
    ambiguous: Bools  # (nodes,) the shapes allow another reading
    interchangeable: Bools  # (nodes,) the operands look the same, so their order is arbitrary


@dataclass(frozen=True)
class Producers:
    """One row per producer of the layout of an operand of a site. See features/copies.py."""

    site: Ints
    slot: Ints  # 1 or 2
    kind: Ints
    group: Ints  # -1 unless it is configurable
    distance: Ints  # the operations in between
    nearer: Ints  # how many of this operand's producers are
    source: Ints  # its `identity`; -1 unless it is configurable
    axes: Ints  # (rows, 6) the operand's number for each of the producer's axes
    identity: Ints  # (sites,) equal for sites that count as one producer


@dataclass(frozen=True)
class Feeders:
    """The other sites whose choices a site's columns read, if a feature group looks that far."""

    links: Ints  # (links, 3) a site, its operand slot, and a site that feeds that slot; sorted
    signature: Ints  # (sites,) equal for sites that are fed alike


@dataclass(frozen=True)
class Sites:
    """The configurable nodes of a layout graph. For a kernel, see `tiled_nodes`."""

    tensors: Tensors  # (sites, 3) output, first operand, second operand
    role: Ints  # (sites, 3, 6) of each axis, among AXIS_ROLES
    opcode: Ints  # (sites,)
    signature: Ints  # (sites,) of their surroundings; see graph/signatures.py
    producers: Producers | None = None
    feeders: Feeders | None = None
    executions: Floats | None = None  # (sites,) None if each runs once

    @cached_property
    def bytes_moved(self) -> Floats:
        """(sites, 3) in one run of the program."""
        return self.tensors.nbytes * (1 if self.executions is None else self.executions[:, None])


@dataclass(frozen=True)
class Example:
    opcode: Ints  # (nodes,)
    edges: Ints  # (edges, 2) consumer first
    node_columns: Floats  # (nodes, columns)
    node_layout: Ints  # (nodes, 6) published columns 134-139, for embedding
    first_alike: Ints  # (nodes,) the first node with the same opcode, columns and layout
    work: Floats  # (nodes, 2) each node's share of the bytes moved and of the multiply-adds
    rows: Ints  # (nodes,) each node's row in the file
    sites: Sites
    configs: Configs  # its `nodes` are positions in this example
    runtime: Floats  # (configs,)
    features: FeatureSettings = field(metadata={"stored": False})
    # Feature groups that take the place of the built-in ones of the same names.
    groups: Mapping[str, Hooks] = field(default_factory=dict, metadata={"stored": False})
    history: bool | None = None  # whether a search found the configs; None: judge from them
    searched: "Example | None" = None  # the same graph with the candidates of a search
    with_operands: "Example | None" = None  # what `without_operand_slots` made this from

    @property
    def kind(self) -> Kind:
        return "layout" if isinstance(self.configs, LayoutConfigs) else "tile"

    @property
    def layouts(self) -> LayoutConfigs:
        assert isinstance(self.configs, LayoutConfigs)
        return self.configs

    @property
    def tiles(self) -> TileConfigs:
        assert isinstance(self.configs, TileConfigs)
        return self.configs

    @property
    def producers(self) -> Producers:
        assert self.sites.producers is not None
        return self.sites.producers

    @cached_property
    def frequencies(self) -> OptionFrequencies:
        if self.with_operands:
            return self.with_operands.frequencies.of_outputs(self.layouts)
        options = self.features.frequency
        counted = replace(self.layouts, counts=robust_counts(self.layouts, options))
        return OptionFrequencies(counted, options, self.history)

    @property
    def reads_frequencies(self) -> bool:
        return self.kind == "layout" and self.features.uses("frequency")

    @property
    def search_evidence(self) -> float:
        """That a search found the candidates, if the features may look at that."""
        return self.frequencies.evidence if self.reads_frequencies else 0

    @cached_property
    def paired(self) -> Columns | None:
        """By option: the frequency columns of `searched`, if its own candidates say nothing.

        An option that the search left at its floor was measured as slow. No label is read.
        """
        if not (searched := self.searched) or self.search_evidence or not searched.search_evidence:
            return None
        own, other = self.layouts, searched.layouts
        group = other.group[np.unique(own.group, return_index=True)[1]][own.option_group]
        keys = np.r_[np.c_[other.option_group, other.options], np.c_[group, own.options]]
        known, wanted = np.split(distinct_rows(keys)[1], [len(other.options)])
        columns = searched.frequencies.columns.items()
        return {name: np.bincount(known, each, len(keys))[wanted] for name, each in columns}

    def without_operand_slots(self) -> Self:
        searched = self.searched and self.searched.without_operand_slots()
        configs = self.layouts.without_operand_slots()
        return replace(self, configs=configs, searched=searched, with_operands=self)

    def take(self, rows: Ints) -> Self:
        """The same graph with some of its configs."""
        return replace(self, configs=self.configs.take(rows), runtime=self.runtime[rows])

    def distinct(self) -> tuple[Self, Ints]:
        """The same graph with duplicates merged, and each config's number in it.

        A merged config has the summed count and the mean runtime of those it stands for.
        """
        configs, number = self.configs.merged()
        weight = self.configs.counts * ~np.isnan(self.runtime)
        total = np.bincount(number, np.nan_to_num(self.runtime) * weight)
        with np.errstate(invalid="ignore"):
            runtime = total / np.bincount(number, weight)
        return replace(self, configs=configs, runtime=runtime), number

    def visible(self) -> tuple[Self, Ints]:
        """As `distinct`, after hiding the operands' layouts if `featurize.operand_slots` is off."""
        if self.kind == "tile" or self.features.operand_slots:
            return self.distinct()
        return replace(self, configs=self.layouts.without_operand_slots()).distinct()

    def drawn(self, rows: Ints) -> tuple[Self, Ints]:
        """The candidate set that has one config per entry of `rows`, merged as by `distinct`."""
        used, number, counts = np.unique(rows, return_inverse=True, return_counts=True)
        configs = replace(self.configs.take(used), counts=counts)
        return replace(self, configs=configs, runtime=self.runtime[used]), number


@dataclass(frozen=True)
class Nodes:
    """The kept nodes, with the whole graph behind them: an operand may have been pruned away."""

    graph: Graph
    rows: Ints
    rank: Ints  # of every node of the graph
    operands: Operands  # likewise
    signature: Ints  # likewise
    producers: Producers | None
    tpu: Tpu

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
        work = np.column_stack([self.tensors.nbytes.sum(axis=1), self.multiply_adds])
        if self.graph.executions is not None:
            work *= self.graph.executions[self.rows, None]
        return work / work.sum(axis=0).clip(min=1)

    def sites(self, positions: Ints) -> Sites:
        rows = self.rows[positions]
        role, opcode = self.operands.role[rows], self.graph.opcode[rows]
        facts = self.tensors[positions], role, opcode, self.signature[rows], self.producers
        counts = self.graph.executions
        return Sites(*facts, executions=None if counts is None else counts[rows])


@dataclass(frozen=True)
class Choices:
    """Rows of (site, config): one configurable node under one config's layouts."""

    example: Example
    site: Ints
    config: Ints

    @property
    def tpu(self) -> Tpu:
        return self.example.features.tpu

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
        return self.padding_with(self.minor_sizes[..., 0], self.minor_sizes[..., 1])

    def padding_with(self, minor: Floats, second: Floats) -> Floats:
        """(rows, 3) if axes of those sizes were the most minor."""
        return tile_padding(minor, second, self.tensors.itemsize, self.tpu)

    @cached_property
    def least_padding(self) -> Floats:
        """(rows, 3) of any layout. A convolution or dot can only swap its two axes."""
        swapped = self.padding_with(self.minor_sizes[..., 1], self.minor_sizes[..., 0])
        sites, row = np.unique(self.site, return_inverse=True)
        any_two = self.example.sites.tensors[sites].least_padding(self.tpu)[row]
        product = opcodes.IS_PRODUCT[self.example.sites.opcode[self.site], None]
        other = np.where(product & (self.minor_axes[..., 1] >= 0), swapped, any_two)
        return np.minimum(self.padding, other)

    @cached_property
    def pads_less(self) -> Bools:
        """(rows, 3) it is the best layout, and better than one with the graph's own minor axis."""
        own = along(self.tensors.shape, self.tensors.layout[..., :1], 1)[..., 0]
        usual = self.padding_with(own, self.minor_sizes[..., 0])
        return np.asarray((self.padding <= self.least_padding) & (self.padding < usual * 0.999))

    @cached_property
    def work(self) -> Floats:
        """(rows, 2) the site's share of the bytes and of the multiply-adds."""
        return self.example.work[self.example.layouts.nodes[self.site]]

    @cached_property
    def byte_share(self) -> Floats:
        """(rows, 3) of the bytes of all sites' tensors."""
        moved = self.example.sites.bytes_moved
        return moved[self.site] / max(moved.sum(), 1)


def option_choices(example: Example) -> Iterator[Choices]:
    """Every site under each of its group's options that occurs, a bounded number at a time."""
    configs = example.layouts
    counts = configs.option_counts[configs.group]
    config = configs.option_example[ranges(configs.option_start[configs.group], counts)]
    site, config = np.arange(len(counts)).repeat(counts)[config >= 0], config[config >= 0]
    for first in range(0, len(site), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        yield Choices(example, site[rows], config[rows])


def option_means(example: Example, columns_of: Callable[[Choices], Floats], width: int) -> Floats:
    """(options, width) the mean over each option's sites; 0 for one that does not occur."""
    configs = example.layouts
    sums = np.zeros((len(configs.options), width))
    for choices in option_choices(example):
        np.add.at(sums, choices.option, columns_of(choices))
    return sums / np.bincount(configs.group)[configs.option_group, None]
