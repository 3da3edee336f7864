"""The report's pictures of the errors: by config, by graph, and by tied group."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, ScoreTable
from pipeline.features.copies import edge_ends, find_copy_edges
from pipeline.features.example import Example
from pipeline.graph.collections import TEST_FILE
from pipeline.models.rules import UNTRAINED
from pipeline.report import plots
from pipeline.report.diagnosis import find_wrong_groups
from pipeline.report.operations import Operations
from pipeline.report.page import Section
from pipeline.support.arrays import fixed_sample

_DRAWN_GROUPS = 40

Graphs = Mapping[str, Mapping[str, Any]]  # by ID, as in metrics.json


def picture_errors(results: Sequence[Result], graphs: Graphs) -> list[Section]:
    """Return the sections that picture the valid graphs."""
    chosen = choose_examples(graphs)
    if not chosen:
        return []
    scored = _read_scored(results, {name for row in chosen.values() for name in row.values()})
    sections = [_scatter_section(chosen, scored, graphs)]
    layouts = {name: graph for name, graph in graphs.items() if name.startswith("layout")}
    if layouts:
        sections.append(_familiarity_section(layouts))
        worst = min(layouts.keys() & scored.keys(), key=lambda name: (layouts[name]["score"], name))
        graph, table = scored[worst]
        if graph.learnable:
            sections.append(_group_section(graph, table))
    return sections


def choose_examples(graphs: Graphs) -> dict[str, dict[str, str]]:
    """Return by collection the IDs of its best, median and worst graph, without repeating any.

    Most kernels have a perfect score, so tau settles ties.
    """
    by_collection = defaultdict(list)
    for name in sorted(graphs, key=lambda name: (graphs[name]["score"], graphs[name]["tau"])):
        by_collection[graphs[name]["collection"]].append(name)
    chosen = {}
    for collection, names in sorted(by_collection.items()):
        roles = {names[len(names) // 2]: "median", names[-1]: "best", names[0]: "worst"}
        if len(names) == 1:
            roles = {names[0]: "only"}
        chosen[collection] = {roles[name]: name for name in reversed(names) if name in roles}
    return chosen


def _read_scored(
    results: Sequence[Result], names: set[str]
) -> dict[str, tuple[PreparedGraph, ScoreTable]]:
    scored = {}
    for result in results:
        shards = [s for s in result.target_shards if any(g.file.id in names for g in s.graphs)]
        for graph, table in result.read_labelled_tables(shards):
            if graph.file.id in names:
                scored[graph.file.id] = graph, table
    return scored


def _scatter_section(
    chosen: Mapping[str, Mapping[str, str]],
    scored: Mapping[str, tuple[PreparedGraph, ScoreTable]],
    graphs: Graphs,
) -> Section:
    panels: dict[str, list[plots.Scatter]] = defaultdict(list)
    for collection, by_role in chosen.items():
        for role, name in by_role.items():
            _, table = scored[name]
            measured = np.flatnonzero(~np.isnan(table.runtime))
            rows = measured[fixed_sample(len(measured), TEST_FILE)]
            scatter = plots.Scatter(
                title=f"{role}: score {graphs[name]['score']:.3f}, tau {graphs[name]['tau']:.2f}",
                name=name.removeprefix(f"{collection}:"),
                scores=table.by_row(BLEND)[rows],
                slowdown=table.runtime[rows] / table.runtime[measured].min() - 1,
            )
            panels[collection].append(scatter)
    text = (
        f"Each dot is one of up to {TEST_FILE:,} configs of a valid graph. A perfect ranking gives "
        "a line that never falls."
    )
    return Section("Predicted against measured", text, png=plots.plot_rankings(panels))


def _familiarity_section(layouts: Graphs) -> Section:
    points = defaultdict(list)
    for graph in layouts.values():
        untrained = graph["baselines"][UNTRAINED]["score"]
        points[graph["collection"]].append((graph["familiarity"], graph["score"], untrained))
    text = (
        "Each line is a valid layout graph, from the untrained model's tau to the blend's. "
        "Graphs of equal familiarity are set a little apart."
    )
    return Section("Tau against familiarity", text, png=plots.plot_familiarity(points))


def _group_section(graph: PreparedGraph, table: ScoreTable) -> Section:
    faults = find_wrong_groups(graph, table.by_row(BLEND))
    lost_tau = {int(fault["group"]): fault["lost tau"] for fault in faults}
    example = graph.load_unmasked().example
    groups = merge_by_group(example, lost_tau)
    text = (
        f"This is {graph.file.id}, pruned, with each tied group of sites as one circle. An arrow "
        "follows the data from one group to another, and a circle grows with the group's sites. "
        f"{len(groups)} of the {len(example.layouts.option_counts)} groups are drawn: those that "
        "lose the most tau, and then those that move the most bytes."
    )
    return Section("The worst layout graph", text, png=plots.plot_groups(groups))


def merge_by_group(example: Example, lost_tau: Mapping[int, float]) -> nx.DiGraph:
    """Return the pruned graph with a node per tied group, for as many groups as can be read.

    Each node has its `sites`, its `lost_tau` and a `label`.
    """
    layouts = example.layouts
    group_bytes = np.bincount(layouts.group, example.sites.bytes_moved.sum(axis=1))
    by_interest = sorted(
        range(len(group_bytes)), key=lambda group: (-lost_tau.get(group, 0), -group_bytes[group])
    )
    operations = Operations(example)
    merged = nx.DiGraph()
    for group in by_interest[:_DRAWN_GROUPS]:
        described = operations.describe_group(group)
        label = f"{described['operations']}\nnode {described['largest']}"
        sites = len(described["nodes"])
        merged.add_node(group, sites=sites, lost_tau=lost_tau.get(group, 0), label=label)
    for source, target in _link_groups(example, list(merged)):
        if source != target and source in merged and target in merged:
            merged.add_edge(source, target)
    return merged


def _link_groups(example: Example, groups: Sequence[int]) -> list[tuple[int, int]]:
    """Return pairs of a group and one that it feeds, through kept nodes or by a copy edge."""
    layouts = example.layouts
    node_count = len(example.opcode)
    # A group's sites send from one node and receive at another, so that no path crosses a site.
    sender = np.arange(node_count)
    receiver = np.arange(node_count)
    sender[layouts.nodes] = node_count + layouts.group
    receiver[layouts.nodes] = -1 - layouts.group
    consumer, operand = example.edges.T
    flow = nx.DiGraph(np.column_stack([sender[operand], receiver[consumer]]).tolist())
    flow.add_nodes_from(node_count + group for group in groups)
    links = []
    for group in groups:
        reached = nx.descendants(flow, node_count + group)
        links += [(group, -1 - node) for node in sorted(reached) if node < 0]
    copy_edges = find_copy_edges(example)
    if len(copy_edges):
        links += [(source, target) for target, _, source in edge_ends(example, copy_edges).tolist()]
    return links
