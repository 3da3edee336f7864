"""Turning a graph into an Example, and an Example's configs into columns."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator

from pipeline.arrays import Floats, Ints, signed_log
from pipeline.errors import InputError
from pipeline.features import groups, revision1
from pipeline.features.example import Example, Sites
from pipeline.features.padding import Padding, pad_lists
from pipeline.features.tiled import covered_and_product, result_and_product
from pipeline.features.views import Choices, Columns, Nodes
from pipeline.graph import columns
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph, Kind
from pipeline.graph.prune import Pruned, PruneSettings, prune, trace_links
from pipeline.plugins import allowed
from pipeline.settings import settings

BUILT_IN_GROUPS = tuple(module.name for module in pkgutil.iter_modules(groups.__path__))
_FROZEN_GROUPS = ("frequency", "physical", "tiling")


def _known_groups(switches: dict[str, bool]) -> dict[str, bool]:
    known = [*BUILT_IN_GROUPS, *(name for name, each in allowed().items() if each.is_group)]
    if unknown := sorted(set(switches) - set(known)):
        raise ValueError(f"unknown feature group {unknown[0]}; the groups are {', '.join(known)}")
    return switches


@settings
class FeatureSettings:
    padding: Padding
    encoding: Literal["signed_log", "standard"]
    operand_slots: bool
    protobuf: bool
    groups: Annotated[dict[str, bool], AfterValidator(_known_groups)]
    revision: Literal[1, 2] = 1  # a bundle that does not say is of the first

    def modules(self, kind: Kind) -> list[str]:
        """The modules of the groups that give graphs of this kind any columns."""
        hooks = ("node_columns", f"{kind}_columns")
        return [m.__name__ for m in _enabled(self).values() if any(hasattr(m, h) for h in hooks)]

    def read_by(self, kind: Kind) -> list[Any]:
        """The settings that decide the columns of this kind."""
        of_layouts = [self.operand_slots, self.protobuf] * (kind == "layout")
        return [self.revision, self.padding, self.encoding, self.modules(kind), *of_layouts]


@dataclass(frozen=True)
class Table:
    values: Floats  # (rows, columns) float32
    names: Sequence[str]


def featurize(graph: Graph, pruned: Pruned, options: FeatureSettings) -> Example:
    read = graph if options.protobuf else replace(graph, exact=None)
    nodes = Nodes(read, pruned.nodes, reads_ties=bool(options.groups.get("frequency")))
    published = pad_lists(graph, nodes.rank, nodes.rows, options.padding)
    found = {"published": _encode(published[:, : columns.LAYOUT.start], options)}
    configs, links = graph.configs, np.zeros((0, 3), np.int64)
    if isinstance(configs, LayoutConfigs):
        configs = replace(configs, nodes=np.searchsorted(nodes.rows, configs.nodes))
        if not options.operand_slots:
            configs = configs.without_operand_slots()
        if options.revision == 1:
            links = trace_links(graph, int(pruned.link_depth[0]))
        sites = _sites(nodes, configs.nodes, links)
        if options.revision > 1 and options.groups.get("physical"):
            sites = replace(sites, origins=nodes.origins)
    else:
        tiled = result_and_product if options.revision == 1 else covered_and_product
        sites = _sites(nodes, tiled(nodes), links)
    return Example(
        opcode=graph.opcode[nodes.rows],
        edges=pruned.edges,
        node_columns=_table(found, "node_columns", nodes, len(nodes.rows), options).values,
        node_layout=published[:, columns.LAYOUT].clip(-1, columns.MAX_RANK - 1).astype(np.int8),
        work=nodes.work,
        rows=nodes.rows,
        sites=sites,
        configs=configs,
        runtime=graph.runtime,
    )


def distinct_example(
    graph: Graph, pruning: PruneSettings, options: FeatureSettings
) -> tuple[Example, Ints]:
    """A graph pruned, featurized and with its duplicates merged; and each config's number in it."""
    return featurize(graph, prune(graph, pruning), options).distinct()


def layout_columns(choices: Choices, options: FeatureSettings) -> Table:
    return _table({}, "layout_columns", choices, len(choices.site), options)


def tile_columns(example: Example, options: FeatureSettings) -> Table:
    found = {"bounds": _encode(example.tiles.bounds, options)}
    return _table(found, "tile_columns", example, len(example.configs), options)


def _encode(values: Floats, options: FeatureSettings) -> Floats:
    """Networks standardise their inputs themselves, so `standard` leaves nothing to do here."""
    return signed_log(values) if options.encoding == "signed_log" else values


def _enabled(options: FeatureSettings) -> dict[str, ModuleType]:
    frozen = _FROZEN_GROUPS if options.revision == 1 else ()
    return {
        name: import_module(f"{(revision1 if name in frozen else groups).__name__}.{name}")
        if name in BUILT_IN_GROUPS
        else allowed()[name].load()
        for name, enabled in sorted(options.groups.items())
        if enabled
    }


def _checked(plugin: str, given: Columns, rows: int) -> Columns:
    """A plug-in's columns, under names that cannot replace any of ours."""
    blocks = {f"{plugin}.{name}": np.asarray(block) for name, block in given.items()}
    for name, block in blocks.items():
        if block.shape[:1] != (rows,) or block.ndim > 2:
            raise InputError(f"the column {name} has shape {block.shape}, and needs {rows} rows")
        if not np.isfinite(block).all():
            raise InputError(f"the column {name} holds NaN or infinite values")
    return blocks


def _table(found: Columns, hook: str, view: Any, rows: int, options: FeatureSettings) -> Table:
    for group, module in _enabled(options).items():
        if hasattr(module, hook):
            given = getattr(module, hook)(view)
            found = found | (given if group in BUILT_IN_GROUPS else _checked(group, given, rows))
    names = [
        name if block.ndim == 1 else f"{name}_{i}"
        for name, block in found.items()
        for i in range(1 if block.ndim == 1 else block.shape[1])
    ]
    blocks = [block[:, None] if block.ndim == 1 else block for block in found.values()]
    return Table(np.concatenate([np.empty((rows, 0)), *blocks], axis=1, dtype=np.float32), names)


def _sites(nodes: Nodes, positions: Ints, links: Ints) -> Sites:
    rows, operands = nodes.rows[positions], nodes.operands
    site_of = np.full(len(nodes.rank), -1)
    site_of[rows] = np.arange(len(rows))
    consumer, operand, source = links.T
    feeds = (operands.rows[consumer] == operand[:, None]) | operands.interchangeable[consumer, None]
    link, slot = np.nonzero(feeds)
    by_slot = np.column_stack([site_of[consumer[link]], slot + 1, site_of[source[link]]])
    return Sites(
        tensors=nodes.tensors[positions],
        role=operands.role[rows],
        opcode=nodes.graph.opcode[rows],
        links=by_slot[np.lexsort(by_slot.T[::-1])],
    )
