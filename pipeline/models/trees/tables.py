"""A graph as the tables that trees read: a row per part of a config, and a row per config.

A layout config's *parts* are the option that it gives each tied group, and the pair of layouts at
the ends of each copy edge. A few hundred parts make up all of a graph's configs. The columns are
those of the competition's 11th place: operation types, layouts, minor sizes, padding, implied
copies and option frequencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from pipeline.features.copies import COPY_COLUMNS, edge_ends
from pipeline.features.example import PRODUCER_KINDS, Choices, Example, option_means
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.features.moments import sample_columns
from pipeline.features.tile_sizes import KERNEL_COLUMNS, covers, kernel_columns, tile_costs
from pipeline.graph import opcodes
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.effects import over_the_best, standardised_effects
from pipeline.graph.graph import Kind
from pipeline.models.gnn.dedup import copy_blocks
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import option_terms, prior_costs
from pipeline.models.trees.lightgbm_process import rounded
from pipeline.support.arrays import Floats, Ints, score_ranks, starts

_SLOTS = ("output", "lhs", "rhs")
_TYPES = {"convolution": opcodes.CONVOLUTION, "dot": opcodes.DOT, "reshape": opcodes.RESHAPE}
_GROUP = (
    *("site_share", "byte_share", "multiply_add_share", *(f"is_{name}" for name in _TYPES)),
    *(f"{slot}_{fact}" for fact in ("rank", "bytes") for slot in _SLOTS),
    *(f"{slot}_size_{axis}" for slot in _SLOTS for axis in range(MAX_RANK)),
    *(f"{slot}_from_{kind}" for slot in _SLOTS[1:] for kind in PRODUCER_KINDS),
)
_AXES = tuple(f"{slot}_{axis}_axis" for slot in _SLOTS for axis in ("minor", "second"))
_COSTS = ("prior_cost", "output_prior_cost", "operand_prior_cost")
_COPY = (
    *COPY_COLUMNS,
    *(f"{end}_{axis}_axis" for end in ("made", "wanted") for axis in ("minor", "second")),
    *("copied_bytes", "bytes", "edges"),
    *(f"{end}.{name}" for end in ("consumer", "producer") for name in _GROUP),
)
_POOLS = ("products", "products_by_work", "reshapes_by_work")
_SMALL_COST, _TINY = 3e-4, 1e-7  # shares of the runtime, and of a graph's work
_COPY_MEMORY = 2**26


def part_names(config_columns: Sequence[str]) -> list[str]:
    costs = [*_COSTS, *(f"{name}.standardised" for name in _COSTS)]
    return [*config_columns, *_AXES, *costs, "options", *_GROUP, *(f"copy.{n}" for n in _COPY)]


def config_names(kind: Kind, config_columns: Sequence[str]) -> list[str]:
    if kind == "tile":
        return ["prior", *config_columns, *KERNEL_COLUMNS]
    pooled = [f"{column}.{pool}" for pool in _POOLS for column in config_columns]
    return ["prior", *pooled, "copied_bytes", "copies"]


@dataclass(frozen=True)
class Parts:
    """Of a layout graph. Each config has one part from each of its *places*: groups, then edges."""

    columns: Floats  # (parts, part_names) an option's copy columns are NaN, and the reverse
    totals: Floats  # (parts, config_names - 1) what each adds to the columns of its configs
    is_copy: Floats  # (parts,)
    share: Floats  # (parts,) of the file's rows that have it
    first: Ints  # (places,) each one's first part
    labels: Ints  # (places, configs) each config's part among those of the place

    def take(self, rows: Ints) -> Self:
        return replace(self, labels=self.labels[:, rows])

    @cached_property
    def of_configs(self) -> csr_array:
        """(configs, parts) 1 where a config has the part."""
        places, configs = self.labels.shape
        entries = (self.labels.T + self.first).ravel().astype(np.int32)
        ones, row_start = np.ones(len(entries), np.float32), places * np.arange(configs + 1)
        return csr_array((ones, entries, row_start), (configs, len(self.share)))

    def summed(self, values: Floats) -> Floats:
        """(configs, k) the sums of (parts, k) values, less their mean over the whole file."""
        return self.of_configs @ values - self.share @ values


@dataclass(frozen=True)
class Tables:
    """Some configs of a graph. The columns know all its candidates, whichever are taken."""

    prior: Floats  # (configs,) layout: the untrained model's rank; tile: the rule's log time
    parts: Parts | None = None
    tiles: Floats | None = None  # (configs, columns) of a kernel

    def take(self, rows: Ints) -> Self:
        tiles = None if self.tiles is None else self.tiles[rows]
        return replace(
            self, prior=self.prior[rows], parts=self.parts and self.parts.take(rows), tiles=tiles
        )

    @property
    def configs(self) -> Floats:
        """(configs, config_names)."""
        own = self.parts.summed(self.parts.totals) if self.parts else self.tiles
        assert own is not None
        return rounded(np.column_stack([self.prior, own]))


def tables_of(example: Example, prior: Prior) -> Tables:
    if example.kind == "tile":
        rule = tile_costs(example, *covers(example))
        tiles = np.hstack([tile_columns(example).values, kernel_columns(example)])
        return Tables(rule.log_time - np.log(rule.bytes_moved / rule.rereading), tiles=tiles)
    configs, groups = example.layouts, _group_columns(example)
    costs = prior_costs(option_terms(example, prior), prior)  # (branches, options)
    options, pooled = _option_rows(example, groups, np.vstack([costs.sum(axis=0), costs]))
    copies, copied, sizes, of_edges = _copy_rows(example, groups)
    sizes, labels = np.r_[configs.option_counts, sizes], np.vstack([configs.choices, *of_edges])
    mass = [np.bincount(row, configs.counts, size) for row, size in zip(labels, sizes, strict=True)]
    parts = Parts(
        columns=rounded(_block_diagonal(options, copies, np.nan)),
        totals=_block_diagonal(pooled, copied, 0),
        is_copy=np.arange(sizes.sum()) >= len(options),
        share=np.concatenate(mass) / configs.counts.sum(),
        first=starts(sizes)[:-1],
        labels=labels,
    )
    untrained = configs.summed(costs.sum(axis=0))
    return Tables(score_ranks(untrained, configs.counts) - 0.5, parts)


def _group_columns(example: Example) -> Floats:
    """(groups, _GROUP) in the mean over a group's sites, except for its shares."""
    group, tensors = example.layouts.group, example.sites.tensors
    sites, fed = np.bincount(group), np.zeros((len(group), 2, len(PRODUCER_KINDS)))
    if producers := example.sites.producers:
        at = producers.site, producers.slot - 1, producers.kind
        np.maximum.at(fed, at, producers.nearer == 0)
    by_site = [
        example.sites.opcode[:, None] == list(_TYPES.values()),
        *((tensors.layout >= 0).sum(axis=-1), np.log1p(tensors.nbytes)),
        *(each.reshape(len(group), -1) for each in (np.log1p(tensors.shape), fed)),
    ]
    sums = np.zeros((len(sites), len(_GROUP) - 1))
    np.add.at(sums, group, np.hstack([example.work[example.layouts.nodes], *by_site]))
    shares = np.column_stack([sites / len(group), sums[:, :2]])
    return np.hstack([np.log(shares + _TINY), sums[:, 2:] / sites[:, None]])


def _option_rows(example: Example, groups: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """Each option's columns, and what it adds to the three weighted means over a config's sites."""
    configs = example.layouts

    def of_sites(choices: Choices) -> Floats:
        return np.hstack([layout_columns(choices).values, choices.minor_axes.reshape(-1, 6)])

    width = len(sample_columns(example.take(np.arange(1))).names) + len(_AXES)
    means, group = option_means(example, of_sites, width), configs.option_group
    scaled = [np.log1p(over_the_best(configs, cost) / _SMALL_COST) for cost in costs]
    scaled += [standardised_effects(configs, cost) for cost in costs]
    own = [means, *scaled, configs.option_counts[group], groups[group]]
    product, work = opcodes.IS_PRODUCT[example.sites.opcode], example.work[configs.nodes].mean(1)
    weights = [product / max(product.sum(), 1), work * product, work * ~product]
    pooled = [np.bincount(configs.group, w)[group, None] * means[:, : -len(_AXES)] for w in weights]
    return np.column_stack(own), np.hstack(pooled)


def _copy_rows(example: Example, groups: Floats) -> tuple[Floats, Floats, Ints, list[Ints]]:
    """The columns, and what each adds to the copied bytes and the copies; the places' parts.

    The edges between two groups make one place, and the largest of them gives the columns.
    """
    rows, totals, sizes, labels = [np.zeros((0, len(_COPY)))], [np.zeros((0, 2))], [], []
    for index in copy_blocks(example, _COPY_MEMORY):
        edges = np.bincount(index.edge_class).repeat(np.diff(index.start))  # by state
        copied, nbytes = (np.bincount(index.part, edges * each) for each in index.terms.T)
        count = np.bincount(index.part, edges) / len(example.sites.opcode)
        order = np.lexsort([*index.columns.T, -index.terms[:, 1], index.part])
        largest = order[index.part[order].searchsorted(np.arange(len(count)))]
        consumer, _, producer = edge_ends(example, index.state_edge[largest]).T
        shares = np.log(np.column_stack([copied, nbytes, count]) + _TINY)
        own = [index.columns[largest], index.layouts[largest], shares]
        rows.append(np.hstack([*own, groups[consumer], groups[producer]]))
        totals.append(np.column_stack([copied, count * (copied > 0)]))
        sizes += np.diff(index.part_start).tolist()
        labels.append(index.labels)
    return np.vstack(rows), np.vstack(totals), np.array(sizes, np.int64), labels


def _block_diagonal(upper: Floats, lower: Floats, elsewhere: float) -> Floats:
    joined = np.full(np.add(upper.shape, lower.shape), elsewhere, np.float32)
    joined[: len(upper), : upper.shape[1]], joined[len(upper) :, upper.shape[1] :] = upper, lower
    return joined
