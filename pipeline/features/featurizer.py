"""Turning a pruned graph into an Example, and an Example's configs into columns.

A feature group is one switch under `featurize.groups`. Its hooks return named columns of moderate
size: per kept node, per (site, config) of a layout graph, or per config of a kernel. A layout
column may read only its site's entry in `Sites` and its group's choice: sites that are alike in
those share their rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from pipeline.features import dots, physical, tile_sizes
from pipeline.features.copies import trace_producers
from pipeline.features.example import Choices, Columns, Example, Hooks, Nodes, Sites
from pipeline.features.filler import fill_lists, ranks
from pipeline.features.settings import FeatureSettings
from pipeline.graph import columns
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph, Kind
from pipeline.graph.prune import Pruned, PruneSettings, prune
from pipeline.graph.signatures import signatures
from pipeline.graph.states import Partitions
from pipeline.support.arrays import Floats, Ints, distinct_rows, read_only, signed_log, starts
from pipeline.support.errors import InputError
from pipeline.support.plugins import allowed


def _frequency_columns(choices: Choices) -> Columns:
    """A paired file's frequencies stand in for a file's own, with the evidence negated."""
    example = choices.example
    columns = example.frequencies.columns
    if example.paired is not None:
        columns = example.paired | {"search_evidence": -example.paired["search_evidence"]}
    return {name: values[choices.option] for name, values in columns.items()}


_GROUPS: dict[str, Hooks] = {
    "dots": {"node": dots.node_columns, "layout": dots.layout_columns},
    "frequency": {"layout": _frequency_columns},
    "paired": {},  # it fills the columns of `frequency`
    "physical": {"node": physical.node_columns, "layout": physical.layout_columns},
    "tiling": {"tile": tile_sizes.tile_columns},
}


@dataclass(frozen=True)
class Table:
    values: Floats  # (rows, columns) float32
    names: Sequence[str]


def featurize(graph: Graph, pruned: Pruned, features: FeatureSettings) -> Example:
    nodes = kept_nodes(graph, pruned, features)
    if isinstance(graph.configs, LayoutConfigs):
        positions = np.searchsorted(nodes.rows, graph.configs.nodes)
    else:
        positions = tile_sizes.tiled_nodes(nodes)
    return example_of(nodes, pruned.edges, nodes.sites(positions), features, {})


def kept_nodes(graph: Graph, pruned: Pruned, features: FeatureSettings) -> Nodes:
    """The nodes that pruning kept, with the facts that only the whole graph can give."""
    graph = graph if features.protobuf else replace(graph, exact=None)
    rank = ranks(graph.node_feat)
    operands = dots.read_operands(graph, rank)
    traced = graph.kind == "layout" and features.uses("physical")
    producers = trace_producers(graph, rank, operands, features) if traced else None
    signature = signatures(graph, rank, features.familiarity.hops * (graph.kind == "layout"))
    return Nodes(graph, pruned.nodes, rank, operands, signature, producers, features.tpu)


def example_of(
    nodes: Nodes, edges: Ints, sites: Sites, features: FeatureSettings, groups: Mapping[str, Hooks]
) -> Example:
    graph, configs = nodes.graph, nodes.graph.configs
    if isinstance(configs, LayoutConfigs):
        configs = replace(configs, nodes=np.searchsorted(nodes.rows, configs.nodes))
    published = fill_lists(graph, nodes.rank, nodes.rows, features.padding)
    found = {"published": _encode(published[:, : columns.LAYOUT.start], features)}
    node_columns = _table(found, "node", nodes, len(nodes.rows), _enabled(features, groups)).values
    layout = published[:, columns.LAYOUT].clip(-1, columns.MAX_RANK - 1).astype(np.int8)
    opcode = graph.opcode[nodes.rows]
    described = np.hstack([node_columns, layout, opcode[:, None]], dtype=np.float32)
    first, alike = distinct_rows(described)
    return Example(
        opcode=opcode,
        edges=edges,
        node_columns=node_columns,
        node_layout=layout,
        first_alike=first[alike],
        work=nodes.work,
        rows=nodes.rows,
        sites=sites,
        configs=configs,
        runtime=graph.runtime,
        features=features,
        groups=groups,
    )


def distinct_example(
    graph: Graph, pruning: PruneSettings, features: FeatureSettings
) -> tuple[Example, Ints]:
    """A graph pruned, featurized and with its duplicates merged; and each config's number in it."""
    return featurize(graph, prune(graph, pruning), features).visible()


def layout_columns(choices: Choices) -> Table:
    groups = _enabled(choices.example.features, choices.example.groups)
    return _table({}, "layout", choices, len(choices.site), groups)


def tile_columns(example: Example) -> Table:
    found = {"bounds": _encode(example.tiles.bounds, example.features)}
    groups = _enabled(example.features, example.groups)
    return _table(found, "tile", example, len(example.configs), groups)


@dataclass(frozen=True)
class SiteStates:
    """The columns of some sites, computed once per distinct choice."""

    choices: Choices  # one row per state, one site's after another
    table: Table
    start: Ints  # (sites + 1,)
    group_sets: list[int]  # (sites,) the groups that its columns depend on, as a bit mask


def site_states(example: Example, sites: Ints, partitions: Partitions) -> SiteStates:
    varies, group = (example.layouts.option_counts > 1).tolist(), example.layouts.group.tolist()
    group_sets = {site: varies[group[site]] << group[site] for site in sites.tolist()}
    if feeders := example.sites.feeders:
        for site, _, source in feeders.links[np.isin(feeders.links[:, 0], sites)].tolist():
            group_sets[site] |= varies[group[source]] << group[source]
    configs = [partitions[group_set].example for group_set in group_sets.values()]
    sizes = np.array([len(part) for part in configs], np.int64)
    partitions.budget.spend(choices=int(sizes.sum()))
    choices = Choices(example, np.repeat(sites, sizes), np.concatenate([sites[:0], *configs]))
    return SiteStates(choices, layout_columns(choices), starts(sizes), list(group_sets.values()))


def feature_key(features: FeatureSettings, kind: Kind) -> list[Any]:
    """The settings that graphs of this kind depend on."""
    groups = [name for name, hooks in _enabled(features, {}).items() if {"node", kind} & set(hooks)]
    of_layouts = ("operand_slots", "protobuf", "familiarity", "trace", "frequency")
    ignored = ("groups", *(of_layouts if kind == "tile" else ()))
    return [groups, {key: each for key, each in asdict(features).items() if key not in ignored}]


def feature_modules(features: FeatureSettings, kind: Kind) -> list[str]:
    """The modules of the plug-in groups. A cache key cannot find them by following imports."""
    groups, _ = feature_key(features, kind)
    return [allowed()[name].module for name in groups if name not in _GROUPS]


def _enabled(features: FeatureSettings, replaced: Mapping[str, Hooks]) -> dict[str, Hooks]:
    built_in = {**_GROUPS, **replaced}
    names = sorted(filter(features.uses, features.groups))
    return {name: built_in[name] if name in built_in else allowed()[name].hooks for name in names}


def _encode(values: Floats, features: FeatureSettings) -> Floats:
    """Networks standardise their inputs themselves, so `standard` leaves nothing to do here."""
    return signed_log(values) if features.encoding == "signed_log" else values


def _table(found: Columns, hook: str, source: Any, rows: int, groups: Mapping[str, Hooks]) -> Table:
    for group, hooks in groups.items():
        if compute := hooks.get(hook):
            found |= compute(source) if group in _GROUPS else _checked(group, compute, source, rows)
    names = [
        name if block.ndim == 1 else f"{name}_{i}"
        for name, block in found.items()
        for i in range(1 if block.ndim == 1 else block.shape[1])
    ]
    blocks = [block[:, None] if block.ndim == 1 else block for block in found.values()]
    return Table(np.concatenate([np.empty((rows, 0)), *blocks], axis=1, dtype=np.float32), names)


def _checked(plugin: str, hook: Callable[[Any], Columns], source: Any, rows: int) -> Columns:
    """A plug-in's columns, under names that cannot replace any of ours."""
    try:
        given = hook(read_only(source))
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise InputError(
            f"the plug-in {plugin} changes its input, which others read too; change a .copy()"
        ) from None
    blocks = {f"{plugin}.{name}": np.asarray(block) for name, block in given.items()}
    for name, block in blocks.items():
        if block.shape[:1] != (rows,) or block.ndim > 2:
            raise InputError(f"the column {name} has shape {block.shape}, and needs {rows} rows")
        if not np.isfinite(block).all():
            raise InputError(f"the column {name} holds NaN or infinite values")
    return blocks
