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
from pipeline.features.tensors import Tensors, take_axes, tensors_of, tile_padding
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import SLOTS, Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph, Kind
from pipeline.support.arrays import Bools, Floats, Ints, distinct_rows, ranges

Columns = dict[str, Floats]  # by name: one column (rows,), or a block of them (rows, k)
Hooks = Mapping[str, Callable[[Any], Columns]]  # a feature group's, by "node", "layout" or "tile"

# Seen as a matrix product, an axis is a batch, a row (m), a column (n) or contracted (k).
AXIS_ROLES = ("other", "batch", "row", "column", "contracted")
BATCH = AXIS_ROLES.index("batch")
ROW = AXIS_ROLES.index("row")
COLUMN = AXIS_ROLES.index("column")
CONTRACTED = AXIS_ROLES.index("contracted")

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
    kind: Ints  # among PRODUCER_KINDS
    group: Ints  # the producer's tied group; -1 unless it is configurable
    distance: Ints  # the number of operations in between
    nearer: Ints  # how many of this operand's producers are nearer
    source: Ints  # the producer's `identity`; -1 unless it is configurable
    axes: Ints  # (rows, 6) the operand's number for each of the producer's axes
    identity: Ints  # (sites,) equal for sites that count as one producer


@dataclass(frozen=True)
class Sites:
    """The configurable nodes of a layout graph, or the two nodes that a kernel's tiles divide."""

    tensors: Tensors  # (sites, 3) output, first operand, second operand
    role: Ints  # (sites, 3, 6) of each axis, among AXIS_ROLES
    opcode: Ints  # (sites,)
    signature: Ints  # (sites,) a hash of the surroundings; see graph/signatures.py
    producers: Producers | None = None
    executions: Floats | None = None  # (sites,) None if each runs once

    @cached_property
    def bytes_moved(self) -> Floats:
        """(sites, 3) Each tensor moves this many bytes in one run of the program."""
        return self.tensors.nbytes * (1 if self.executions is None else self.executions[:, None])


@dataclass(frozen=True)
class Example:
    """A pruned and featurized graph, with its configs and their runtimes."""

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
    history: bool | None = None  # whether a search found the configs; None: judge from them
    searched: "Example | None" = None  # the same graph with the candidates of a search
    with_operands: "Example | None" = None  # what `without_operand_slots` made this from
    counted_in: "Example | None" = None  # what `take_part` made this from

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
        if self.counted_in:
            return self.counted_in.frequencies
        if self.with_operands:
            return self.with_operands.frequencies.of_outputs(self.layouts)
        settings = self.features.frequency
        configs = replace(self.layouts, counts=robust_counts(self.layouts, settings))
        return OptionFrequencies(configs, settings, self.history)

    @property
    def reads_frequencies(self) -> bool:
        return self.kind == "layout" and self.features.uses("frequency")

    @property
    def search_evidence(self) -> float:
        """The evidence that a search found the candidates, or 0 if the features may not look."""
        return self.frequencies.evidence if self.reads_frequencies else 0

    @cached_property
    def paired(self) -> Columns | None:
        """The frequency columns of `searched`, by this example's options.

        This is None unless `searched` looks searched and this example's own candidates do not.
        An option that the search left at its floor was measured as slow. No label is read.
        """
        searched = self.searched
        if searched is None or self.search_evidence or not searched.search_evidence:
            return None
        searched_numbers, numbers = _number_options_jointly(searched.layouts, self.layouts)
        size = len(searched_numbers) + len(numbers)
        # An option that the search never tried gets 0.
        return {
            name: np.bincount(searched_numbers, values, size)[numbers]
            for name, values in searched.frequencies.columns.items()
        }

    def without_operand_slots(self) -> Self:
        searched = self.searched.without_operand_slots() if self.searched else None
        configs = self.layouts.without_operand_slots()
        return replace(self, configs=configs, searched=searched, with_operands=self)

    def take(self, rows: Ints) -> Self:
        """Return the same graph with only those of its configs."""
        return replace(self, configs=self.configs.take(rows), runtime=self.runtime[rows])

    def take_part(self, rows: Ints) -> Self:
        """Return those configs as `take` does, but with the option frequencies of all of them."""
        return replace(self.take(rows), counted_in=self)

    def merge_duplicates(self) -> tuple[Self, Ints]:
        """Return the same graph with duplicates merged, and each config's number in it.

        A merged config has the summed count and the mean runtime of those it stands for.
        """
        configs, number = self.configs.merge_duplicates()
        weight = self.configs.counts * ~np.isnan(self.runtime)
        total = np.bincount(number, np.nan_to_num(self.runtime) * weight)
        with np.errstate(invalid="ignore"):
            runtime = total / np.bincount(number, weight)
        return replace(self, configs=configs, runtime=runtime), number

    def as_model_reads(self) -> tuple[Self, Ints]:
        """Hide the operands' layouts if `featurize.operand_slots` is off, then merge duplicates."""
        if self.kind == "tile" or self.features.operand_slots:
            return self.merge_duplicates()
        return replace(self, configs=self.layouts.without_operand_slots()).merge_duplicates()

    def draw_rows(self, rows: Ints) -> tuple[Self, Ints]:
        """Return the graph with one candidate per entry of `rows`, and each entry's number in it.

        Entries that repeat a row are merged and counted.
        """
        used, number, counts = np.unique(rows, return_inverse=True, return_counts=True)
        configs = replace(self.configs.take(used), counts=counts)
        return replace(self, configs=configs, runtime=self.runtime[used]), number

    # The methods below say what the columns are computed from. A subclass with other columns
    # overrides them.

    @classmethod
    def choose_hooks(cls, built_in: Mapping[str, Hooks]) -> Mapping[str, Hooks]:
        """Return the hooks that compute the built-in feature groups, given the usual ones."""
        return built_in

    def site_inputs(self) -> list[Floats]:
        """Return arrays (sites, ...) that agree for sites with equal columns under every config."""
        sites = self.sites
        return [
            sites.tensors.shape,
            sites.tensors.layout,
            sites.bytes_moved,
            sites.role,
            sites.opcode,
            sites.signature,
            self.layouts.group,
        ]

    def group_sets(self, sites: Ints) -> list[int]:
        """Return for each site, as a bit mask, the groups whose choices change its columns."""
        has_a_choice = (self.layouts.option_counts > 1).tolist()
        groups = self.layouts.group[sites].tolist()
        return [1 << group if has_a_choice[group] else 0 for group in groups]

    def isolate_sites(self) -> Self:
        """Return the example in a form where no site's columns read another site's choice."""
        return self

    def operand_sources(self) -> tuple[Ints, Ints, Ints]:
        """Return rows of a site, an operand slot, and a group whose layout reaches it, or -1."""
        producers = self.sites.producers
        if producers is None:
            empty = np.zeros(0, np.int64)
            return empty, empty, empty
        return producers.site, producers.slot, producers.group


def _number_options_jointly(first: LayoutConfigs, second: LayoutConfigs) -> tuple[Ints, Ints]:
    """Number the options of two files of one graph, so that the same option has one number.

    The files may tie the sites differently, so a group of `second` is matched by its first site.
    """
    _, first_site = np.unique(second.group, return_index=True)
    matching_group = first.group[first_site][second.option_group]
    keys = np.vstack(
        [
            np.column_stack([first.option_group, first.options]),
            np.column_stack([matching_group, second.options]),
        ]
    )
    _, numbers = distinct_rows(keys)
    return numbers[: len(first.options)], numbers[len(first.options) :]


@dataclass(frozen=True)
class Nodes:
    """The kept nodes, with the whole graph behind them: an operand may have been pruned away."""

    graph: Graph
    rows: Ints  # (kept,) rows of the graph
    rank: Ints  # for every node of the graph
    operands: Operands  # for every node of the graph
    signature: Ints  # for every node of the graph
    producers: Producers | None
    tpu: Tpu

    @cached_property
    def tensors(self) -> Tensors:
        """(kept, 3) These are each node's output, first operand and second operand."""
        slots = np.column_stack([self.rows, self.operands.rows[self.rows]])
        return tensors_of(self.graph, self.rank, slots)

    @cached_property
    def multiply_adds(self) -> Floats:
        return self.tensors.shape[:, 0].prod(axis=1) * self.operands.contracted[self.rows]

    @cached_property
    def work(self) -> Floats:
        """(kept, 2) Each node has this share of the kept nodes' bytes and multiply-adds."""
        work = np.column_stack([self.tensors.nbytes.sum(axis=1), self.multiply_adds])
        if self.graph.executions is not None:
            work *= self.graph.executions[self.rows, None]
        return work / work.sum(axis=0).clip(min=1)

    def sites(self, positions: Ints) -> Sites:
        """Return the kept nodes at `positions` as sites."""
        rows = self.rows[positions]
        executions = self.graph.executions
        return Sites(
            tensors=self.tensors[positions],
            role=self.operands.role[rows],
            opcode=self.graph.opcode[rows],
            signature=self.signature[rows],
            producers=self.producers,
            executions=None if executions is None else executions[rows],
        )


@dataclass(frozen=True)
class Choices:
    """Rows of (site, config): one configurable node under one config's layouts.

    In the shapes below, 3 stands for the slots: the output and the two operands.
    """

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
        """(rows, 3, 6) These are the chosen layouts, as published."""
        return self.example.layouts.options[self.option].reshape(-1, SLOTS, columns.MAX_RANK)

    @cached_property
    def tensors(self) -> Tensors:
        return self.example.sites.tensors[self.site]

    @cached_property
    def given(self) -> Bools:
        """(rows, 3) The config names a layout, and does not leave it to the compiler."""
        return np.asarray(self.slots[..., 0] >= 0)

    @cached_property
    def minor_axes(self) -> Ints:
        """(rows, 3, 2) These axes are the most minor. An empty slot has the graph's layout."""
        return np.where(self.given[..., None], self.slots[..., :2], self.tensors.layout[..., :2])

    @cached_property
    def minor_sizes(self) -> Floats:
        """(rows, 3, 2) The two most minor axes have these sizes."""
        return take_axes(self.tensors.shape, self.minor_axes, 1)

    @cached_property
    def padding(self) -> Floats:
        """(rows, 3) This is the padded size over the true size."""
        return self.padding_with(self.minor_sizes[..., 0], self.minor_sizes[..., 1])

    def padding_with(self, minor: Floats, second: Floats) -> Floats:
        """Return (rows, 3) the padding if axes of those sizes were the most minor."""
        return tile_padding(minor, second, self.tensors.itemsize, self.tpu)

    @cached_property
    def least_padding(self) -> Floats:
        """(rows, 3) No layout pads less. A convolution or dot can only swap its two axes."""
        sites = self.example.sites
        if_swapped = self.padding_with(self.minor_sizes[..., 1], self.minor_sizes[..., 0])
        distinct_sites, number = np.unique(self.site, return_inverse=True)
        with_any_axes = sites.tensors[distinct_sites].least_padding(self.tpu)[number]
        is_product = opcodes.IS_PRODUCT[sites.opcode[self.site], None]
        can_only_swap = is_product & (self.minor_axes[..., 1] >= 0)
        return np.minimum(self.padding, np.where(can_only_swap, if_swapped, with_any_axes))

    @cached_property
    def pads_less(self) -> Bools:
        """(rows, 3) The layout pads least, and less than one with the graph's own minor axis."""
        graph_minor_size = take_axes(self.tensors.shape, self.tensors.layout[..., :1], 1)[..., 0]
        usual = self.padding_with(graph_minor_size, self.minor_sizes[..., 0])
        return np.asarray((self.padding <= self.least_padding) & (self.padding < usual * 0.999))

    @cached_property
    def work(self) -> Floats:
        """(rows, 2) The site has this share of the bytes and of the multiply-adds."""
        return self.example.work[self.example.layouts.nodes[self.site]]

    @cached_property
    def byte_share(self) -> Floats:
        """(rows, 3) The tensor has this share of the bytes of all sites' tensors."""
        bytes_moved = self.example.sites.bytes_moved
        return bytes_moved[self.site] / max(bytes_moved.sum(), 1)


def option_choices(example: Example) -> Iterator[Choices]:
    """Yield every site under each option that its group chooses, a bounded number at a time."""
    configs = example.layouts
    option_counts = configs.option_counts[configs.group]  # (sites,)
    config = configs.option_example[ranges(configs.option_start[configs.group], option_counts)]
    occurs = config >= 0
    site = np.arange(len(option_counts)).repeat(option_counts)[occurs]
    config = config[occurs]
    for first in range(0, len(site), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        yield Choices(example, site[rows], config[rows])


def option_means(example: Example, columns_of: Callable[[Choices], Floats], width: int) -> Floats:
    """Return (options, width) the mean over each option's sites, or 0 if it does not occur."""
    configs = example.layouts
    sums = np.zeros((len(configs.options), width))
    for choices in option_choices(example):
        np.add.at(sums, choices.option, columns_of(choices))
    group_sizes = np.bincount(configs.group)
    return sums / group_sizes[configs.option_group, None]
