"""The columns that bundles of format 1 read. They must never change."""

from dataclasses import replace

import numpy as np

from pipeline.features.example import Choices, Columns, Example, Feeders, Hooks, Nodes, Sites
from pipeline.features.featurizer import example_of, kept_nodes
from pipeline.features.settings import FeatureSettings, Tpu
from pipeline.features.tensors import Tensors, along, full_tile_padding
from pipeline.features.tile_sizes import KERNEL_BOUNDS, OUTPUT_BOUNDS, result_and_product
from pipeline.graph import columns
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import SLOTS, LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.propagation import feeding_sites
from pipeline.graph.prune import PruneSettings, prune
from pipeline.support.arrays import Floats, Ints, distinct_runs, ranges

_RAREST = 1e-3  # one config in a test file; longer files must not reach values never trained on
_SLOT_KEYS = 7**columns.MAX_RANK
_SMALLEST_SHARE = 1e-7


def first_example(graph: Graph, pruning: PruneSettings, features: FeatureSettings) -> Example:
    """It has no copy edges. In their place, a site's columns read the sites that feed it."""
    pruned = prune(graph, pruning)
    nodes = replace(kept_nodes(graph, pruned, features), producers=None)
    return example_of(nodes, pruned.edges, _sites(nodes, pruning.link_depth), features, _GROUPS)


def _sites(nodes: Nodes, link_depth: int) -> Sites:
    graph, operands = nodes.graph, nodes.operands
    if not isinstance(configs := graph.configs, LayoutConfigs):
        return nodes.sites(result_and_product(nodes))
    sites, count = nodes.sites(np.searchsorted(nodes.rows, configs.nodes)), len(configs.nodes)
    site_of = np.full(len(nodes.rank), -1)
    site_of[configs.nodes] = np.arange(count)
    consumer, operand, source = feeding_sites(graph, link_depth).T
    feeds = (operands.rows[consumer] == operand[:, None]) | operands.interchangeable[consumer, None]
    link, slot = np.nonzero(feeds)
    links = np.column_stack([site_of[consumer[link]], slot + 1, site_of[source[link]]])
    site, slot, source = (links := links[np.lexsort(links.T[::-1])]).T

    minor = sites.tensors.layout[source, 0, :2].astype(np.int64) + 1
    fed = ((configs.group[source] * 8 + minor[:, 0]) * 8 + minor[:, 1]) * SLOTS + slot
    bounds = np.searchsorted(site, np.arange(count + 1))
    _, signature = distinct_runs(fed[np.lexsort((fed, site))], bounds)
    return replace(sites, feeders=Feeders(links, signature))


def _frequency_columns(choices: Choices) -> Columns:
    configs = choices.example.layouts
    group = configs.option_group
    share = np.zeros(len(group))
    for used in np.unique(configs.group[choices.site]).tolist():
        first, last = configs.option_start[used : used + 2]
        share[first:last] = np.bincount(configs.choices[used], configs.counts, last - first)
    share /= configs.counts.sum()

    slots = configs.options.reshape(-1, SLOTS, columns.MAX_RANK).astype(np.int64) + 1
    slot_key = group[:, None] * _SLOT_KEYS + slots @ 7 ** np.arange(columns.MAX_RANK)
    found: Columns = {}
    for name, key in [
        ("output", slot_key[:, 0]),
        ("operand_lhs", slot_key[:, 1]),
        ("operand_rhs", slot_key[:, 2]),
        ("operand_option", np.arange(len(group))),
    ]:
        for measure, values in _popularity(key, group, share).items():
            found[f"{name}_{measure}"] = values[choices.option]
    return found


def _popularity(key: Ints, group: Ints, share: Floats) -> Columns:
    """Per option: how common its `key` is, in itself and beside its group's commonest."""
    label = np.unique(key, return_inverse=True)[1]
    total = np.bincount(label, share)[label]
    commonest = np.zeros(group.max(initial=0) + 1)
    np.maximum.at(commonest, group, total)
    log_share = np.log(total + _RAREST)
    return {
        "frequency": log_share,
        "rarity": np.log(commonest[group] + _RAREST) - log_share,
        "is_commonest": total >= commonest[group] - 1e-12,
    }


def _node_columns(nodes: Nodes) -> Columns:
    output = nodes.tensors[:, 0]
    sizes = along(output.shape, output.layout[:, :2], 1)
    return {
        "bytes": np.log1p(output.nbytes),
        "multiply_adds": np.log1p(nodes.multiply_adds),
        "work_share": np.log(nodes.work + _SMALLEST_SHARE),
        "minor_sizes": np.log(sizes),
        "padding": np.log(full_tile_padding(sizes[:, 0], sizes[:, 1], nodes.tpu)),
    }


def _physical_columns(choices: Choices) -> Columns:
    tensors, axes = choices.tensors, choices.minor_axes
    sizes = along(tensors.shape, axes, 1)  # (rows, 3, 2)
    minor, second = sizes[..., 0], sizes[..., 1]
    padding = np.log(full_tile_padding(minor, second, choices.tpu))
    by_slot = {  # each (rows, 3)
        "given": choices.given,
        "minor_size": np.log(minor),
        "second_size": np.log(second),
        "padding": padding,
        "padded_bytes": np.log1p(tensors.nbytes) + padding,
        # A convolution or dot can only swap two axes, so this compares it with its alternative.
        "padding_over_swapped": (padding - np.log(full_tile_padding(second, minor, choices.tpu)))
        * (axes[..., 1] >= 0),
        "minor_moved": axes[..., 0] != tensors.layout[..., 0],
        "second_moved": axes[..., 1] != tensors.layout[..., 1],
    }
    mismatch = _mismatch(choices)
    return (
        {f"output_{name}": values[:, 0] for name, values in by_slot.items()}
        | {f"operand_{name}": values[:, 1:] for name, values in by_slot.items()}
        | {"output_mismatch": mismatch[:, 0], "operand_mismatch": mismatch[:, 1:]}
    )


def _mismatch(choices: Choices) -> Floats:
    """(rows, 3) the share of the sites feeding a slot whose output has another minor axis.

    The output slot is compared with whatever feeds the first operand.
    """
    feeders = choices.example.sites.feeders
    links = feeders.links if feeders else np.zeros((0, 3), np.int64)
    first = np.searchsorted(links[:, 0], choices.site)
    count = np.searchsorted(links[:, 0], choices.site, side="right") - first
    row = np.repeat(np.arange(len(count)), count)
    _, slot, source = links[ranges(first, count)].T
    arriving = Choices(choices.example, source, choices.config[row]).minor_axes[:, 0, 0]
    shares = []
    for compared, fed in enumerate([1, 1, 2]):
        at = row[slot == fed]
        differs = choices.minor_axes[at, compared, 0] != arriving[slot == fed]
        feeding = np.bincount(at, minlength=len(count))
        shares.append(np.bincount(at, differs, len(count)) / feeding.clip(min=1))
    return np.column_stack(shares)


def _tile_columns(example: Example) -> Columns:
    bounds, tensors = example.tiles.bounds, example.sites.tensors
    output = _cover(bounds[:, OUTPUT_BOUNDS], tensors[0, 0], example.features.tpu)
    kernel = _cover(bounds[:, KERNEL_BOUNDS], tensors[-1, 2], example.features.tpu)
    return (
        {f"output_{name}": values for name, values in output.items()}
        | {f"kernel_{name}": values for name, values in kernel.items()}
        | {"all_tiles": output["tiles"] + kernel["tiles"]}
    )


def _cover(bounds: Floats, tensor: Tensors, tpu: Tpu) -> Columns:
    block = [tpu.lanes, tpu.sublanes, 1, 1, 1, 1]
    extent = np.ceil(along(tensor.shape, tensor.layout, 1) / block).astype(np.float32)  # (6,)
    position = (bounds > 0).sum(axis=1, keepdims=True) - 1 - np.arange(MAX_RANK)
    tile = along(bounds, position.clip(min=-1), 0)  # (configs, 6)
    tile = np.where(tile >= 1, tile, extent)  # an axis without a bound is covered whole
    count = np.ceil(extent / tile)
    log_tile, log_count = np.log(tile), np.log(count)
    return {
        "tile": log_tile,
        "count": log_count,
        "remainder": count - extent / tile,  # the empty part of the last tile
        "volume": log_tile.sum(axis=1),
        "tiles": log_count.sum(axis=1),
        "waste": (log_tile + log_count - np.log(extent)).sum(axis=1),
    }


_GROUPS: dict[str, Hooks] = {
    "frequency": {"layout": _frequency_columns},
    "physical": {"node": _node_columns, "layout": _physical_columns},
    "tiling": {"tile": _tile_columns},
}
