"""A graph as the tables that trees read: a row per part of a config, and a row per config.

A layout config's *parts* are the option that it gives each tied group, and the pair of layouts at
the ends of each copy edge. A few hundred parts make up all of a graph's configs. The columns are
those of the competition's 11th place: operation types, layouts, minor sizes, padding, implied
copies and option frequencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from pipeline.features.copies import COPY_COLUMNS, edge_ends
from pipeline.features.example import PRODUCER_KINDS, Choices, Example, option_means
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.features.moments import sample_columns
from pipeline.features.tile_sizes import KERNEL_COLUMNS, compute_covers, kernel_columns, tile_costs
from pipeline.graph import opcodes
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.effects import standardised_effects, subtract_best_option
from pipeline.graph.graph import Kind
from pipeline.models.gnn.dedup import index_copies_in_blocks
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import option_terms, prior_costs
from pipeline.models.trees.lightgbm_process import round_columns
from pipeline.support.arrays import Floats, Ints, score_ranks, starts

_SLOTS = ("output", "lhs", "rhs")
_MINOR_AXES = ("minor", "second")
_SITE_TYPES = {"convolution": opcodes.CONVOLUTION, "dot": opcodes.DOT, "reshape": opcodes.RESHAPE}
_GROUP_COLUMNS = (
    "site_share",
    "byte_share",
    "multiply_add_share",
    *(f"is_{name}" for name in _SITE_TYPES),
    *(f"{slot}_rank" for slot in _SLOTS),
    *(f"{slot}_bytes" for slot in _SLOTS),
    *(f"{slot}_size_{axis}" for slot, axis in product(_SLOTS, range(MAX_RANK))),
    *(f"{slot}_from_{kind}" for slot, kind in product(_SLOTS[1:], PRODUCER_KINDS)),
)
_AXIS_COLUMNS = tuple(f"{slot}_{axis}_axis" for slot, axis in product(_SLOTS, _MINOR_AXES))
_COST_COLUMNS = ("prior_cost", "output_prior_cost", "operand_prior_cost")
_COPY_PART_COLUMNS = (
    *COPY_COLUMNS,
    *(f"made_{axis}_axis" for axis in _MINOR_AXES),
    *(f"wanted_{axis}_axis" for axis in _MINOR_AXES),
    "copied_bytes",
    "bytes",
    "edges",
    *(f"consumer.{name}" for name in _GROUP_COLUMNS),
    *(f"producer.{name}" for name in _GROUP_COLUMNS),
)
_POOLS = ("products", "products_by_work", "reshapes_by_work")
_SMALL_COST = 3e-4  # as a share of the runtime
_TINY_SHARE = 1e-7  # of a graph's work; it keeps logs finite
_COPY_MEMORY = 2**26


def part_names(config_columns: Sequence[str]) -> list[str]:
    """Return the names of the columns of the table of parts."""
    return [
        *config_columns,
        *_AXIS_COLUMNS,
        *_COST_COLUMNS,
        *(f"{name}.standardised" for name in _COST_COLUMNS),
        "options",
        *_GROUP_COLUMNS,
        *(f"copy.{name}" for name in _COPY_PART_COLUMNS),
    ]


def config_names(kind: Kind, config_columns: Sequence[str]) -> list[str]:
    """Return the names of the columns of the table of configs."""
    if kind == "tile":
        return ["prior", *config_columns, *KERNEL_COLUMNS]
    pooled = [f"{column}.{pool}" for pool, column in product(_POOLS, config_columns)]
    return ["prior", *pooled, "copied_bytes", "copies"]


@dataclass(frozen=True)
class Parts:
    """The table of a layout graph's parts.

    A config has one part at each *place*. The places are the groups, and then the copy edges.
    """

    columns: Floats  # (parts, part_names) an option's copy columns are NaN, and the reverse
    totals: Floats  # (parts, config_names - 1) what each adds to the columns of its configs
    is_copy: Floats  # (parts,)
    share: Floats  # (parts,) of the file's rows that have it
    first_part: Ints  # (places,)
    labels: Ints  # (places, configs) each config's part among those of the place

    @property
    def count(self) -> int:
        return len(self.share)

    def take(self, rows: Ints) -> Self:
        return replace(self, labels=self.labels[:, rows])

    @cached_property
    def by_config(self) -> csr_array:
        """Return the (configs, parts) matrix that has 1 where a config has the part."""
        place_count, config_count = self.labels.shape
        column = (self.labels.T + self.first_part).ravel().astype(np.int32)
        row_start = place_count * np.arange(config_count + 1)
        ones = np.ones(len(column), np.float32)
        return csr_array((ones, column, row_start), (config_count, self.count))

    def sum_by_config(self, values: Floats) -> Floats:
        """Return (configs, k) the sums of (parts, k) values, less their mean over the file."""
        return self.by_config @ values - self.share @ values


@dataclass(frozen=True)
class Tables:
    """The tables for some configs of a graph. Their columns know all its candidates."""

    prior: Floats  # (configs,) layout: the untrained model's rank; tile: the rule's log time
    parts: Parts | None = None  # of a layout graph
    tiles: Floats | None = None  # (configs, columns) of a kernel

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            prior=self.prior[rows],
            parts=None if self.parts is None else self.parts.take(rows),
            tiles=None if self.tiles is None else self.tiles[rows],
        )

    @property
    def configs(self) -> Floats:
        """Return the (configs, config_names) table."""
        columns = self.parts.sum_by_config(self.parts.totals) if self.parts else self.tiles
        assert columns is not None
        return round_columns(np.column_stack([self.prior, columns]))


class _PartRows(NamedTuple):
    """The parts of one kind, options or copies. `Parts` explains the fields."""

    columns: Floats
    totals: Floats
    part_counts: Ints  # (places,)
    labels: list[Ints]  # blocks of (places, configs)


def build_tables(example: Example, prior: Prior) -> Tables:
    if example.kind == "tile":
        return _build_tile_tables(example)
    return _build_layout_tables(example, prior)


def _build_tile_tables(example: Example) -> Tables:
    rule = tile_costs(example, *compute_covers(example))
    tiles = np.hstack([tile_columns(example).values, kernel_columns(example)])
    return Tables(prior=rule.log_time - np.log(rule.bytes_moved / rule.rereading), tiles=tiles)


def _build_layout_tables(example: Example, prior: Prior) -> Tables:
    configs = example.layouts
    group_columns = _group_columns(example)
    branch_costs = prior_costs(option_terms(example, prior), prior)  # (branches, options)
    option_costs = branch_costs.sum(axis=0)
    options = _option_rows(example, group_columns, np.vstack([option_costs, branch_costs]))
    copies = _copy_rows(example, group_columns)

    part_counts = np.concatenate([options.part_counts, copies.part_counts])
    labels = np.vstack(options.labels + copies.labels)
    occurrences = [
        np.bincount(place_labels, configs.counts, minlength=count)
        for place_labels, count in zip(labels, part_counts, strict=True)
    ]
    parts = Parts(
        columns=round_columns(_block_diagonal(options.columns, copies.columns, np.nan)),
        totals=_block_diagonal(options.totals, copies.totals, 0),
        is_copy=np.arange(part_counts.sum()) >= len(options.columns),
        share=np.concatenate(occurrences) / configs.counts.sum(),
        first_part=starts(part_counts)[:-1],
        labels=labels,
    )
    untrained_rank = score_ranks(configs.sum_by_config(option_costs), configs.counts)
    return Tables(prior=untrained_rank - 0.5, parts=parts)


def _group_columns(example: Example) -> Floats:
    """Return (groups, _GROUP_COLUMNS) the logs of a group's shares, then means over its sites."""
    group = example.layouts.group
    site_counts = np.bincount(group)
    sums = np.zeros((len(site_counts), len(_GROUP_COLUMNS) - 1))
    np.add.at(sums, group, _site_facts(example))
    shares = np.column_stack([site_counts / len(group), sums[:, :2]])
    means = sums[:, 2:] / site_counts[:, None]
    return np.hstack([np.log(shares + _TINY_SHARE), means])


def _site_facts(example: Example) -> Floats:
    """Return, for each site, the values behind all of _GROUP_COLUMNS but the first."""
    tensors = example.sites.tensors
    site_count = len(example.layouts.group)
    nearest_producers = np.zeros((site_count, 2, len(PRODUCER_KINDS)))  # by operand and kind
    if producers := example.sites.producers:
        place = (producers.site, producers.slot - 1, producers.kind)
        np.maximum.at(nearest_producers, place, producers.nearer == 0)
    return np.hstack(
        [
            example.work[example.layouts.nodes],
            example.sites.opcode[:, None] == list(_SITE_TYPES.values()),
            (tensors.layout >= 0).sum(axis=-1),
            np.log1p(tensors.nbytes),
            np.log1p(tensors.shape).reshape(site_count, -1),
            nearest_producers.reshape(site_count, -1),
        ]
    )


def _option_rows(example: Example, group_columns: Floats, costs: Floats) -> _PartRows:
    """Return the parts that are options. `costs` is (_COST_COLUMNS, options)."""
    configs = example.layouts
    group = configs.option_group

    def site_columns(choices: Choices) -> Floats:
        minor_axes = choices.minor_axes.reshape(-1, len(_AXIS_COLUMNS))
        return np.hstack([layout_columns(choices).values, minor_axes])

    feature_count = len(sample_columns(example.take(np.arange(1))).names)
    means = option_means(example, site_columns, feature_count + len(_AXIS_COLUMNS))
    excess_costs = [np.log1p(subtract_best_option(configs, cost) / _SMALL_COST) for cost in costs]
    standardised_costs = [standardised_effects(configs, cost) for cost in costs]
    columns = np.column_stack(
        [
            means,
            *excess_costs,
            *standardised_costs,
            configs.option_counts[group],
            group_columns[group],
        ]
    )
    totals = [
        np.bincount(configs.group, weights)[group, None] * means[:, :feature_count]
        for weights in _pool_weights(example)
    ]
    return _PartRows(columns, np.hstack(totals), configs.option_counts, [configs.choices])


def _pool_weights(example: Example) -> list[Floats]:
    """Return, for each of _POOLS, (sites,) the weights of a mean over a config's sites."""
    is_product = opcodes.IS_PRODUCT[example.sites.opcode]
    work = example.work[example.layouts.nodes].mean(axis=1)
    return [is_product / max(is_product.sum(), 1), work * is_product, work * ~is_product]


def _copy_rows(example: Example, group_columns: Floats) -> _PartRows:
    """Return the parts that are pairs of layouts at the ends of copy edges.

    The edges between two groups make one place, and the largest of them gives the columns.
    """
    columns = [np.zeros((0, len(_COPY_PART_COLUMNS)))]
    totals = [np.zeros((0, 2))]
    part_counts, labels = [], []
    for index in index_copies_in_blocks(example, _COPY_MEMORY):
        # These three are shares, by part.
        copied_bytes = np.bincount(index.part, index.edge_counts * index.terms[:, 0])
        all_bytes = np.bincount(index.part, index.edge_counts * index.terms[:, 1])
        edges = np.bincount(index.part, index.edge_counts) / len(example.sites.opcode)

        # Sort the states by part, then by falling bytes. The columns only break ties.
        order = np.lexsort([*index.columns.T, -index.terms[:, 1], index.part])
        largest = order[index.part[order].searchsorted(np.arange(len(edges)))]
        consumer, _, producer = edge_ends(example, index.state_edge[largest]).T
        block_columns = [
            index.columns[largest],
            index.layouts[largest],
            np.log(np.column_stack([copied_bytes, all_bytes, edges]) + _TINY_SHARE),
            group_columns[consumer],
            group_columns[producer],
        ]
        columns.append(np.hstack(block_columns))
        totals.append(np.column_stack([copied_bytes, edges * (copied_bytes > 0)]))
        part_counts += np.diff(index.part_start).tolist()
        labels.append(index.labels)
    return _PartRows(np.vstack(columns), np.vstack(totals), np.array(part_counts, np.int64), labels)


def _block_diagonal(upper: Floats, lower: Floats, elsewhere: float) -> Floats:
    height, width = upper.shape
    joined = np.full(np.add(upper.shape, lower.shape), elsewhere, np.float32)
    joined[:height, :width] = upper
    joined[height:, width:] = lower
    return joined
