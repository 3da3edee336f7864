"""What is odd about a graph that can be ranked all the same."""

from collections.abc import Mapping

import numpy as np

from pipeline.features.filler import ranks
from pipeline.graph import columns
from pipeline.graph.configs import SLOTS, LayoutConfigs, impossible
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Floats, ranges
from pipeline.support.progress import log, some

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


def graph_warnings(graph: Graph) -> InputWarnings:
    """Of all but its runtimes."""
    some_rows = graph.node_feat[:: len(graph.opcode) // _ROWS_TO_JUDGE_BY + 1]
    types, sizes = some_rows[:, columns.ELEMENT_TYPE], some_rows[:, columns.SHAPE]
    if ((types != 0) & (types != 1)).any() or (sizes < -1).any() or (sizes % 1).any():
        return {"features": "columns 2 to 26"}  # the other checks would only repeat this
    found = _impossible_layouts(graph)
    for kind, odd in [
        ("type", graph.node_feat[:, columns.ELEMENT_TYPE] @ np.ones_like(types[0]) == 0),
        ("opcode", graph.opcode == 0),
    ]:
        if odd.any():
            node = int(odd.argmax())
            found[kind] = f"node {node}" + (f", {graph.exact.names[node]}" if graph.exact else "")
    return found


def runtime_warnings(runtime: Floats) -> InputWarnings:
    """A gap among the fastest quarter. Very slow configs are usual, and very fast ones not."""
    measured = np.sort(runtime[~np.isnan(runtime)])
    fastest = measured[: len(measured) // 4 + 2]
    if len(measured) < 3 or (lead := (fastest[1:] / fastest[:-1]).max()) < _ABSURD_LEAD:
        return {}
    return {"runtime": f"config {np.nanargmin(runtime)}, by {lead:,.0f} times"}


def log_input_warnings(by_name: Mapping[str, InputWarnings]) -> None:
    """One line for each kind, however many graphs have it."""
    for kind, warning in _WARNINGS.items():
        if where := [f"{name} ({each[kind]})" for name, each in by_name.items() if kind in each]:
            log.warning("in %s: %s.", some(where), warning)


def _impossible_layouts(graph: Graph) -> InputWarnings:
    configs = graph.configs
    if not isinstance(configs, LayoutConfigs) or not len(configs.options):
        return {}
    # The order of a node's operands is not stored, so both may have the larger one's rank.
    first, last = graph.edges[:, 0].searchsorted([configs.nodes, configs.nodes + 1])
    operands = graph.edges[ranges(first, last - first), 1]
    rank = np.zeros((len(configs.nodes), SLOTS), np.int64)
    rank[:, 0] = ranks(graph.node_feat[configs.nodes])
    site = np.arange(len(rank)).repeat(last - first)
    np.maximum.at(rank[:, 1:], site, ranks(graph.node_feat[operands])[:, None])
    least = np.full((len(configs.option_counts), SLOTS), columns.MAX_RANK)
    np.minimum.at(least, configs.group, rank)
    for option in np.flatnonzero(impossible(configs.options, least[configs.option_group])):
        if (config := configs.option_example[option]) >= 0:
            at_fault = impossible(configs.options[option], rank)
            at_fault &= configs.group == configs.option_group[option]
            return {"layout": f"config {config}, node {configs.nodes[at_fault.argmax()]}"}
    return {}
