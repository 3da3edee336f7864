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

from pipeline.features import alignment, dots, physical, repeats, tile_sizes
from pipeline.features.copies import trace_producers
from pipeline.features.example import Choices, Columns, Example, Hooks, Nodes, Sites
from pipeline.features.filler import fill_lists, ranks
from pipeline.features.settings import FeatureSettings
from pipeline.graph import columns
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph, Kind
from pipeline.graph.prune import Pruned, PruneSettings, prune
from pipeline.graph.signatures import compute_signatures
from pipeline.graph.states import Partitions
from pipeline.support.arrays import Floats, Ints, distinct_rows, read_only, signed_log, starts
from pipeline.support.errors import InputError
from pipeline.support.plugins import allowed_plugins

# The settings that only layout graphs read.
_LAYOUT_SETTINGS = ("operand_slots", "protobuf", "familiarity", "trace", "frequency")


def _frequency_columns(choices: Choices) -> Columns:
    """A paired file's frequencies stand in for a file's own, with the evidence negated."""
    example = choices.example
    by_option = example.frequencies.columns
    if example.paired is not None:
        by_option = example.paired | {"search_evidence": -example.paired["search_evidence"]}
    return {name: values[choices.option] for name, values in by_option.items()}


_BUILT_IN_HOOKS: dict[str, Hooks] = {
    "alignment": {"tile": alignment.tile_columns},
    "dots": {"node": dots.node_columns, "layout": dots.layout_columns},
    "frequency": {"layout": _frequency_columns},
    "paired": {},  # it fills the columns of `frequency`
    "physical": {"node": physical.node_columns, "layout": physical.layout_columns},
    "repeats": {"tile": repeats.tile_columns},
    "tiling": {"tile": tile_sizes.tile_columns},
}


@dataclass(frozen=True)
class Table:
    values: Floats  # (rows, columns) float32
    names: Sequence[str]


def featurize(graph: Graph, pruned: Pruned, features: FeatureSettings) -> Example:
    """A group that is switched off is hidden from the prior and the other groups as well."""
    nodes = describe_nodes(graph, pruned, features)
    if not features.uses("dots"):
        nodes = replace(nodes, operands=dots.hide_dimensions(nodes.operands, graph))
    example = featurize_nodes(nodes, pruned, features)
    if not features.uses("physical"):
        equal_shares = np.ones_like(example.work) / len(example.work)
        example = replace(example, work=equal_shares)
    return example


def featurize_nodes(nodes: Nodes, pruned: Pruned, features: FeatureSettings) -> Example:
    configs = nodes.graph.configs
    if isinstance(configs, LayoutConfigs):
        positions = np.searchsorted(nodes.rows, configs.nodes)
    else:
        positions = tile_sizes.find_tiled_nodes(nodes)
    return build_example(nodes, pruned.edges, nodes.sites(positions), features)


def describe_nodes(graph: Graph, pruned: Pruned, features: FeatureSettings) -> Nodes:
    """Return the nodes that pruning kept, with the facts that only the whole graph can give."""
    if not features.protobuf:
        graph = replace(graph, exact=None)
    is_layout = graph.kind == "layout"
    rank = ranks(graph.node_feat)
    operands = dots.read_operands(graph, rank)
    producers = None
    if is_layout and features.uses("physical"):
        producers = trace_producers(graph, rank, operands, features)
    return Nodes(
        graph=graph,
        rows=pruned.nodes,
        rank=rank,
        operands=operands,
        signature=compute_signatures(
            graph, rank, hops=features.familiarity.hops if is_layout else 0
        ),
        producers=producers,
        tpu=features.tpu,
    )


def build_example(
    nodes: Nodes,
    edges: Ints,
    sites: Sites,
    features: FeatureSettings,
    example_class: type[Example] = Example,
) -> Example:
    """Compute the node columns, and put the example together."""
    graph = nodes.graph
    configs = graph.configs
    if isinstance(configs, LayoutConfigs):
        configs = replace(configs, nodes=np.searchsorted(nodes.rows, configs.nodes))
    published = fill_lists(graph, nodes.rank, nodes.rows, features.padding)
    blocks = {"published": _encode(published[:, : columns.LAYOUT.start], features)}
    blocks |= _run_hooks(_enabled_groups(features, example_class), "node", nodes, len(nodes.rows))
    node_columns = _join_blocks(blocks, len(nodes.rows)).values
    layout = published[:, columns.LAYOUT].clip(-1, columns.MAX_RANK - 1).astype(np.int8)
    opcode = graph.opcode[nodes.rows]
    node_inputs = np.hstack([node_columns, layout, opcode[:, None]], dtype=np.float32)
    first, number = distinct_rows(node_inputs)
    return example_class(
        opcode=opcode,
        edges=edges,
        node_columns=node_columns,
        node_layout=layout,
        first_alike=first[number],
        work=nodes.work,
        rows=nodes.rows,
        sites=sites,
        configs=configs,
        runtime=graph.runtime,
        features=features,
    )


def build_distinct_example(
    graph: Graph, pruning: PruneSettings, features: FeatureSettings
) -> tuple[Example, Ints]:
    """Prune, featurize and merge duplicates. Returns the example and each config's number in it."""
    return featurize(graph, prune(graph, pruning), features).as_model_reads()


def layout_columns(choices: Choices) -> Table:
    example = choices.example
    groups = _enabled_groups(example.features, type(example))
    row_count = len(choices.site)
    return _join_blocks(_run_hooks(groups, "layout", choices, row_count), row_count)


def tile_columns(example: Example) -> Table:
    groups = _enabled_groups(example.features, type(example))
    row_count = len(example.configs)
    blocks = {"bounds": _encode(example.tiles.bounds, example.features)}
    blocks |= _run_hooks(groups, "tile", example, row_count)
    return _join_blocks(blocks, row_count)


@dataclass(frozen=True)
class SiteStates:
    """The columns of some sites, computed once per distinct choice."""

    choices: Choices  # one row per state, one site's after another
    table: Table
    start: Ints  # (sites + 1,)
    group_sets: list[int]  # (sites,) the groups that its columns depend on, as a bit mask


def site_states(example: Example, sites: Ints, partitions: Partitions) -> SiteStates:
    group_sets = example.group_sets(sites)
    configs_by_site = [partitions[group_set].example for group_set in group_sets]
    state_counts = np.array([len(configs) for configs in configs_by_site], np.int64)
    partitions.budget.spend(choices=int(state_counts.sum()))
    config = np.concatenate([sites[:0], *configs_by_site])  # there may be no site
    choices = Choices(example, np.repeat(sites, state_counts), config)
    return SiteStates(choices, layout_columns(choices), starts(state_counts), group_sets)


def feature_key(features: FeatureSettings, kind: Kind) -> list[Any]:
    """Return the feature groups and the other settings that graphs of this kind depend on."""
    settings = asdict(features)
    del settings["groups"]
    if kind == "tile":
        settings = {key: value for key, value in settings.items() if key not in _LAYOUT_SETTINGS}
    return [_groups_for_kind(features, kind), settings]


def feature_modules(features: FeatureSettings, kind: Kind) -> list[str]:
    """Return the plug-in groups' modules. A cache key cannot find them by following imports."""
    groups = _groups_for_kind(features, kind)
    return [allowed_plugins()[name].module for name in groups if name not in _BUILT_IN_HOOKS]


def _groups_for_kind(features: FeatureSettings, kind: Kind) -> list[str]:
    groups = _enabled_groups(features, Example)
    return [name for name, hooks in groups.items() if "node" in hooks or kind in hooks]


def _enabled_groups(features: FeatureSettings, example_class: type[Example]) -> dict[str, Hooks]:
    """Return the hooks of the groups that are switched on, in the order of their columns."""
    built_in = example_class.choose_hooks(_BUILT_IN_HOOKS)
    names = sorted(name for name in features.groups if features.uses(name))
    return {
        name: built_in[name] if name in built_in else allowed_plugins()[name].hooks
        for name in names
    }


def _encode(values: Floats, features: FeatureSettings) -> Floats:
    """Networks standardise their inputs themselves, so `standard` leaves nothing to do here."""
    return signed_log(values) if features.encoding == "signed_log" else values


def _run_hooks(groups: Mapping[str, Hooks], hook_name: str, source: Any, row_count: int) -> Columns:
    """Collect the columns that the groups' hooks of that name compute from `source`."""
    blocks: Columns = {}
    for group, hooks in groups.items():
        hook = hooks.get(hook_name)
        if hook is None:
            continue
        if group in _BUILT_IN_HOOKS:
            blocks |= hook(source)
        else:
            blocks |= _run_plugin_hook(group, hook, source, row_count)
    return blocks


def _run_plugin_hook(
    plugin: str, hook: Callable[[Any], Columns], source: Any, row_count: int
) -> Columns:
    """Return a plug-in's columns, checked, and under names that cannot replace built-in ones."""
    try:
        returned = hook(read_only(source))
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise InputError(
            f"the plug-in {plugin} changes its input, which others read too; change a .copy()"
        ) from None
    blocks = {f"{plugin}.{name}": np.asarray(block) for name, block in returned.items()}
    for name, block in blocks.items():
        if block.shape[:1] != (row_count,) or block.ndim > 2:
            raise InputError(
                f"the column {name} has shape {block.shape}, and needs {row_count} rows"
            )
        if not np.isfinite(block).all():
            raise InputError(f"the column {name} holds NaN or infinite values")
    return blocks


def _join_blocks(blocks: Columns, row_count: int) -> Table:
    """Put the blocks side by side. The columns of a block `x` are named `x_0`, `x_1` and so on."""
    names = []
    matrices = [np.empty((row_count, 0))]  # there may be no block
    for name, block in blocks.items():
        if block.ndim == 1:
            names.append(name)
            matrices.append(block[:, None])
        else:
            names += [f"{name}_{i}" for i in range(block.shape[1])]
            matrices.append(block)
    return Table(np.concatenate(matrices, axis=1, dtype=np.float32), names)
