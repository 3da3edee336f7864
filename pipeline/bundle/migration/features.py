"""The columns that bundles of format 1 read. They must never change."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from pipeline.features.example import Choices, Columns, Example, Hooks, Nodes, Sites
from pipeline.features.featurizer import build_example, describe_nodes
from pipeline.features.physical import split_by_slot
from pipeline.features.settings import FeatureSettings, Tpu
from pipeline.features.tensors import Tensors, full_tile_padding, take_axes
from pipeline.features.tile_sizes import (
    KERNEL_BOUNDS,
    OUTPUT_BOUNDS,
    minor_first,
    result_and_product,
)
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import SLOTS, LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.propagation import feeding_sites
from pipeline.graph.prune import PruneSettings, prune
from pipeline.support.arrays import Floats, Ints, distinct_runs, ranges

_RAREST = 1e-3  # one config in a test file; longer files must not reach values never trained on
_LAYOUT_KEYS = 7**MAX_RANK
_SMALLEST_SHARE = 1e-7


@dataclass(frozen=True)
class Feeders:
    """The other sites whose choices a site's columns read."""

    links: Ints  # (links, 3) a site, its operand slot, and a site that feeds that slot; sorted
    signature: Ints  # (sites,) equal for sites that are fed alike


@dataclass(frozen=True)
class Format1Sites(Sites):
    feeders: Feeders | None = None


@dataclass(frozen=True)
class Format1Example(Example):
    """It has no copy edges. In their place, a site's columns read the sites that feed it."""

    @classmethod
    def choose_hooks(cls, built_in: Mapping[str, Hooks]) -> Mapping[str, Hooks]:
        return {
            **built_in,
            "frequency": {"layout": _frequency_columns},
            "physical": {"node": _node_columns, "layout": _physical_columns},
            "tiling": {"tile": _tile_columns},
        }

    def site_inputs(self) -> list[Floats]:
        inputs = super().site_inputs()
        if feeders := _feeders_of(self):
            inputs.append(feeders.signature)
        return inputs

    def group_sets(self, sites: Ints) -> list[int]:
        by_site = dict(zip(sites.tolist(), super().group_sets(sites), strict=True))
        links = _links_of(self)
        site, _, source = links[np.isin(links[:, 0], sites)].T
        for fed_site, source_set in zip(site.tolist(), super().group_sets(source), strict=True):
            by_site[fed_site] |= source_set
        return list(by_site.values())

    def isolate_sites(self) -> Self:
        assert isinstance(self.sites, Format1Sites)
        return replace(self, sites=replace(self.sites, feeders=None))

    def operand_sources(self) -> tuple[Ints, Ints, Ints]:
        site, slot, source = _links_of(self).T
        return site, slot, self.layouts.group[source]


def _feeders_of(example: Example) -> Feeders | None:
    return example.sites.feeders if isinstance(example.sites, Format1Sites) else None


def _links_of(example: Example) -> Ints:
    feeders = _feeders_of(example)
    return feeders.links if feeders else np.zeros((0, 3), np.int64)


def build_format_1_example(
    graph: Graph, pruning: PruneSettings, features: FeatureSettings
) -> Example:
    """Prune and featurize a graph as bundles of format 1 expect."""
    pruned = prune(graph, pruning)
    nodes = replace(describe_nodes(graph, pruned, features), producers=None)
    if isinstance(graph.configs, LayoutConfigs):
        sites = _layout_sites(nodes, graph.configs, pruning.link_depth)
    else:
        sites = nodes.sites(result_and_product(nodes))
    return build_example(nodes, pruned.edges, sites, features, Format1Example)


def _layout_sites(nodes: Nodes, configs: LayoutConfigs, link_depth: int) -> Sites:
    sites = nodes.sites(np.searchsorted(nodes.rows, configs.nodes))
    links = _find_links(nodes, configs, link_depth)
    site, slot, source = links.T

    # Two links are the same if their slots agree, and their sources' groups and minor axes.
    minor_axes = sites.tensors.layout[source, 0, :2].astype(np.int64) + 1
    source_key = (configs.group[source] * 8 + minor_axes[:, 0]) * 8 + minor_axes[:, 1]
    link_key = source_key * SLOTS + slot
    bounds = np.searchsorted(site, np.arange(len(configs.nodes) + 1))
    _, signature = distinct_runs(link_key[np.lexsort((link_key, site))], bounds)

    values = {field.name: getattr(sites, field.name) for field in fields(sites)}
    return replace(Format1Sites(**values), feeders=Feeders(links, signature))


def _find_links(nodes: Nodes, configs: LayoutConfigs, link_depth: int) -> Ints:
    """Return the sorted links of `Feeders`. Interchangeable operands feed both slots."""
    operands = nodes.operands
    consumer, operand, source = feeding_sites(nodes.graph, link_depth).T
    is_in_slot = operands.rows[consumer] == operand[:, None]  # (links, 2)
    link, operand_number = np.nonzero(is_in_slot | operands.interchangeable[consumer, None])
    site_of = np.full(len(nodes.rank), -1)
    site_of[configs.nodes] = np.arange(len(configs.nodes))
    links = np.column_stack([site_of[consumer[link]], operand_number + 1, site_of[source[link]]])
    return links[np.lexsort(links.T[::-1])]


def _frequency_columns(choices: Choices) -> Columns:
    configs = (choices.example.counted_in or choices.example).layouts
    option_group = configs.option_group
    share = np.zeros(len(option_group))
    for group in np.unique(configs.group[choices.site]).tolist():
        first, last = configs.option_start[group : group + 2]
        share[first:last] = np.bincount(configs.choices[group], configs.counts, last - first)
    share /= configs.counts.sum()

    digits = configs.options.reshape(-1, SLOTS, MAX_RANK).astype(np.int64) + 1
    slot_key = option_group[:, None] * _LAYOUT_KEYS + digits @ 7 ** np.arange(MAX_RANK)
    blocks: Columns = {}
    for name, key in [
        ("output", slot_key[:, 0]),
        ("operand_lhs", slot_key[:, 1]),
        ("operand_rhs", slot_key[:, 2]),
        ("operand_option", np.arange(len(option_group))),
    ]:
        for measure, values in _popularity(key, option_group, share).items():
            blocks[f"{name}_{measure}"] = values[choices.option]
    return blocks


def _popularity(key: Ints, group: Ints, share: Floats) -> Columns:
    """Return how common each option's `key` is, in itself and beside its group's commonest."""
    _, label = np.unique(key, return_inverse=True)
    key_share = np.bincount(label, share)[label]
    commonest = np.zeros(group.max(initial=0) + 1)
    np.maximum.at(commonest, group, key_share)
    log_share = np.log(key_share + _RAREST)
    return {
        "frequency": log_share,
        "rarity": np.log(commonest[group] + _RAREST) - log_share,
        "is_commonest": key_share >= commonest[group] - 1e-12,
    }


def _node_columns(nodes: Nodes) -> Columns:
    output = nodes.tensors[:, 0]
    sizes = take_axes(output.shape, output.layout[:, :2], 1)
    return {
        "bytes": np.log1p(output.nbytes),
        "multiply_adds": np.log1p(nodes.multiply_adds),
        "work_share": np.log(nodes.work + _SMALLEST_SHARE),
        "minor_sizes": np.log(sizes),
        "padding": np.log(full_tile_padding(sizes[:, 0], sizes[:, 1], nodes.tpu)),
    }


def _physical_columns(choices: Choices) -> Columns:
    tensors = choices.tensors
    axes = choices.minor_axes
    minor = choices.minor_sizes[..., 0]
    second = choices.minor_sizes[..., 1]
    padding = np.log(full_tile_padding(minor, second, choices.tpu))
    # A convolution or dot can only swap two axes, so this is the padding of its alternative.
    swapped = np.log(full_tile_padding(second, minor, choices.tpu))
    by_slot = {  # each (rows, 3)
        "given": choices.given,
        "minor_size": np.log(minor),
        "second_size": np.log(second),
        "padding": padding,
        "padded_bytes": np.log1p(tensors.nbytes) + padding,
        "padding_over_swapped": (padding - swapped) * (axes[..., 1] >= 0),
        "minor_moved": axes[..., 0] != tensors.layout[..., 0],
        "second_moved": axes[..., 1] != tensors.layout[..., 1],
    }
    return split_by_slot(by_slot) | split_by_slot({"mismatch": _mismatch(choices)})


def _mismatch(choices: Choices) -> Floats:
    """Return (rows, 3) the share of the sites feeding a slot whose output has another minor axis.

    The output slot is compared with whatever feeds the first operand.
    """
    links = _links_of(choices.example)
    row_count = len(choices.site)
    first_link = np.searchsorted(links[:, 0], choices.site)
    link_counts = np.searchsorted(links[:, 0], choices.site, side="right") - first_link

    # These have an entry for each link of each row.
    row = np.repeat(np.arange(row_count), link_counts)
    _, slot, source = links[ranges(first_link, link_counts)].T
    source_minor = Choices(choices.example, source, choices.config[row]).minor_axes[:, 0, 0]

    shares = []
    for compared_slot, fed_slot in enumerate([1, 1, 2]):
        feeds = slot == fed_slot
        fed_row = row[feeds]
        differs = choices.minor_axes[fed_row, compared_slot, 0] != source_minor[feeds]
        feeder_counts = np.bincount(fed_row, minlength=row_count)
        shares.append(np.bincount(fed_row, differs, row_count) / feeder_counts.clip(min=1))
    return np.column_stack(shares)


def _tile_columns(example: Example) -> Columns:
    bounds = example.tiles.bounds
    tensors = example.sites.tensors
    tpu = example.features.tpu
    output = _cover_columns("output", bounds[:, OUTPUT_BOUNDS], tensors[0, 0], tpu)
    kernel = _cover_columns("kernel", bounds[:, KERNEL_BOUNDS], tensors[-1, 2], tpu)
    return {**output, **kernel, "all_tiles": output["output_tiles"] + kernel["kernel_tiles"]}


def _cover_columns(prefix: str, bounds: Floats, tensor: Tensors, tpu: Tpu) -> Columns:
    block = [tpu.lanes, tpu.sublanes, 1, 1, 1, 1]
    extent = np.ceil(take_axes(tensor.shape, tensor.layout, 1) / block).astype(np.float32)  # (6,)
    tile = minor_first(bounds)  # (configs, 6)
    tile = np.where(tile >= 1, tile, extent)  # an axis without a bound is covered whole
    count = np.ceil(extent / tile)
    log_tile = np.log(tile)
    log_count = np.log(count)
    return {
        f"{prefix}_tile": log_tile,
        f"{prefix}_count": log_count,
        f"{prefix}_remainder": count - extent / tile,  # the empty part of the last tile
        f"{prefix}_volume": log_tile.sum(axis=1),
        f"{prefix}_tiles": log_count.sum(axis=1),
        f"{prefix}_waste": (log_tile + log_count - np.log(extent)).sum(axis=1),
    }
