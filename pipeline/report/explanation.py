"""Which operations make a layout graph's slowest config slow."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from pipeline.arrays import Ints
from pipeline.features.example import Example
from pipeline.graph import opcodes
from pipeline.graph.configs import SLOTS
from pipeline.models.network import Network
from pipeline.models.shared import SharedLayout
from pipeline.models.shared_charges import node_sizes
from pipeline.report import plots
from pipeline.report.page import Section

_NAMED, _DRAWN = 8, 150


def explain(
    name: str, example: Example, networks: Sequence[Network[Any]], memory: float
) -> Section:
    configs = example.layouts
    ends = np.array([np.nanargmin(example.runtime), np.nanargmax(example.runtime)])
    options = configs.option_of(np.arange(len(configs.nodes)), ends[:, None])  # (2, sites)
    shared = [network for network in networks if isinstance(network, SharedLayout)]
    priced = [network.node_costs(example, ends, memory) for network in shared]
    in_time = bool(shared) and shared[0].excess
    extra = np.zeros(len(example.opcode))
    if in_time:
        extra += np.mean([(slow - fast) / (1 + fast.sum()) for fast, slow in priced], axis=0)
        basis = "by the time that the networks say they add, as a share of the fastest config's"
    elif priced:
        extra += np.mean([(slow - fast) / slow.sum() for fast, slow in priced], axis=0)
        basis = "by how much more the networks charge for them than under the fastest config"
    else:
        extra[configs.nodes] = node_sizes(example)[configs.nodes] * (options[0] != options[1])
        basis = "by size among those whose layout differs, as this model prices no single node"
    blamed = [node for node in np.argsort(-extra)[:_NAMED].tolist() if extra[node] > 0]

    site_of = {node: site for site, node in enumerate(configs.nodes.tolist())}
    rows = []
    for place, node in enumerate(blamed, start=1):
        about = ["-"] * 3
        if (site := site_of.get(node)) is not None:
            tensor = example.sites.tensors[site, 0]
            shape = tensor.shape[tensor.layout >= 0].astype(int).tolist()
            about = [str(shape), *(_layouts(configs.options[row]) for row in options[:, site])]
        operation = f"{place}. {opcodes.NAMES[example.opcode[node]]} (row {example.rows[node]})"
        rows.append(
            [operation, *about, f"{extra[node] / (in_time or extra.clip(min=0).sum()):.1%}"]
        )

    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"configurable": node in site_of}) for node in range(len(extra)))
    graph.add_edges_from(example.edges[:, ::-1].tolist())
    distance = nx.multi_source_dijkstra_path_length(graph.to_undirected(), blamed or [0])
    islands = (node for part in nx.weakly_connected_components(graph) for node in part)
    drawn = graph.subgraph(list(dict.fromkeys([*distance, *islands]))[:_DRAWN])
    fastest, slowest = example.runtime[ends]
    return Section(
        "What makes the slowest config slow",
        f"In {name} the slowest config takes {slowest / fastest:.2f} times as long as the fastest. "
        f"Operations are listed {basis}. Layouts are output / first operand / second operand, "
        f"minor axis first. The drawing has {len(drawn)} of the pruned graph's {len(graph)} nodes: "
        "those listed in orange, other configurable ones in blue.",
        ["operation", "shape", "layout when fastest", "layout when slowest", "share"],
        rows,
        plots.pruned_graph(drawn, {node: str(i) for i, node in enumerate(blamed, start=1)}),
    )


def _layouts(option: Ints) -> str:
    slots = option.reshape(SLOTS, -1)
    return " / ".join(",".join(map(str, slot[slot >= 0])) or "free" for slot in slots)
