"""What is odd about a graph that can be ranked all the same."""

from collections.abc import Mapping

import numpy as np

from pipeline.features.filler import ranks
from pipeline.graph import columns
from pipeline.graph.configs import SLOTS, LayoutConfigs, is_impossible
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Floats, Ints, ranges
from pipeline.support.progress import join_first_few, log

InputWarnings = dict[str, str]  # by kind, where the first instance is

_WARNINGS = {
    "features": "node features that are not the published ones, which have whole sizes and 0 or 1 "
    "for the element type. Were they scaled? The ranking will be poor: give them raw",
    "layout": "layouts that name an axis twice, or one that the tensor lacks. XLA would refuse "
    "those configs, so their ranks mean nothing",
    "type": "element types that are newer than the dataset, such as f8 or s4. They take their size "
    "from a protobuf, or else count as one byte, and no published runtime is of such a type",
    "opcode": "operations that are newer than the dataset, and all count as one unknown opcode",
    "runtime": "a runtime far below all the others. It counts in the metric, but chooses no "
    "checkpoint or blend weight. If it is wrong, set it to 0, which means not measured",
}
_ABSURD_LEAD = 20  # times faster than the next config
_ROWS_TO_JUDGE_BY = 1000


def find_graph_warnings(graph: Graph) -> InputWarnings:
    """Check all of a graph but its runtimes."""
    if _has_scaled_features(graph):
        return {"features": "columns 2 to 26"}  # the other checks would only repeat this
    warnings = {}
    if place := _find_impossible_layout(graph):
        warnings["layout"] = place
    element_type = graph.node_feat[:, columns.ELEMENT_TYPE]
    has_new_type = element_type @ np.ones_like(element_type[0]) == 0
    for kind, is_odd in [("type", has_new_type), ("opcode", graph.opcode == 0)]:
        if is_odd.any():
            warnings[kind] = _describe_node(graph, int(is_odd.argmax()))
    return warnings


def find_runtime_warnings(runtime: Floats) -> InputWarnings:
    """Look for a gap among the fastest quarter. Very slow configs are usual, and very fast not."""
    ascending = np.sort(runtime[~np.isnan(runtime)])
    if len(ascending) < 3:
        return {}
    fastest = ascending[: len(ascending) // 4 + 2]
    lead = (fastest[1:] / fastest[:-1]).max()
    if lead < _ABSURD_LEAD:
        return {}
    return {"runtime": f"config {np.nanargmin(runtime)}, by {lead:,.0f} times"}


def log_input_warnings(by_name: Mapping[str, InputWarnings]) -> None:
    """Log one line for each kind of warning, however many graphs have it."""
    for kind, message in _WARNINGS.items():
        places = [
            f"{name} ({warnings[kind]})" for name, warnings in by_name.items() if kind in warnings
        ]
        if places:
            log.warning("in %s: %s.", join_first_few(places), message)


def _has_scaled_features(graph: Graph) -> bool:
    step = len(graph.opcode) // _ROWS_TO_JUDGE_BY + 1
    element_type = graph.node_feat[::step, columns.ELEMENT_TYPE]
    sizes = graph.node_feat[::step, columns.SHAPE]
    is_not_a_flag = (element_type != 0) & (element_type != 1)
    return bool(is_not_a_flag.any() or (sizes < -1).any() or (sizes % 1).any())


def _describe_node(graph: Graph, node: int) -> str:
    if graph.exact:
        return f"node {node}, {graph.exact.names[node]}"
    return f"node {node}"


def _find_impossible_layout(graph: Graph) -> str | None:
    """Name the first config and node with a layout that XLA would refuse, if there is one."""
    configs = graph.configs
    if not isinstance(configs, LayoutConfigs) or not len(configs.options):
        return None
    rank = _slot_ranks(graph, configs.nodes)
    least_rank = np.full((len(configs.option_counts), SLOTS), columns.MAX_RANK)  # by group
    np.minimum.at(least_rank, configs.group, rank)
    for option in np.flatnonzero(is_impossible(configs.options, least_rank[configs.option_group])):
        config = configs.option_example[option]
        if config >= 0:
            at_fault = is_impossible(configs.options[option], rank)
            at_fault &= configs.group == configs.option_group[option]
            return f"config {config}, node {configs.nodes[at_fault.argmax()]}"
    return None


def _slot_ranks(graph: Graph, sites: Ints) -> Ints:
    """Return (sites, 3) the highest rank that each slot's tensor may have.

    The order of a node's operands is not stored, so both get the larger one's rank.
    """
    first_edge, end_edge = graph.edges[:, 0].searchsorted([sites, sites + 1])
    operand_counts = end_edge - first_edge
    operands = graph.edges[ranges(first_edge, operand_counts), 1]
    rank = np.zeros((len(sites), SLOTS), np.int64)
    rank[:, 0] = ranks(graph.node_feat[sites])
    site = np.arange(len(sites)).repeat(operand_counts)
    np.maximum.at(rank[:, 1:], site, ranks(graph.node_feat[operands])[:, None])
    return rank
