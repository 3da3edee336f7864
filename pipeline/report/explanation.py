"""Which operations make a layout graph's slowest config slow."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from pipeline.costs.model import CostModel
from pipeline.errors import InputError
from pipeline.features.example import Example
from pipeline.models.network import Network
from pipeline.models.shared import SharedLayout
from pipeline.report import plots
from pipeline.report.page import Section
from pipeline.scoring.costing import Costing

_NAMED, _DRAWN = 8, 60
NEGLIGIBLE = 0.005  # per cent


def explained_rows(table: pd.DataFrame, most: int) -> tuple[list[str], list[list[str]]]:
    """The header and the cells of an explanation's largest rows, with one for all the others."""
    largest = table["percent"].astype(float).abs().nlargest(most)
    shown = table.dropna(axis=1, how="all") if len(table) else table
    shown = shown[table.index.isin(largest.index[largest >= NEGLIGIBLE])]
    rows = [
        [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.itertuples(index=False)
    ]
    if others := len(table) - len(shown):
        rest = table["percent"].sum() - shown["percent"].sum()
        rows.append([f"{others} others", *[""] * (shown.shape[1] - 2), f"{rest:.2f}"])
    return [name.replace("_", " ") for name in shown], rows


def explain(
    name: str, example: Example, networks: Sequence[Network[Any]], memory: float
) -> Section:
    """The published models are too slow to probe, so with them the measurements speak alone."""
    configs, title = example.layouts, "What makes the slowest config slow"
    costing = Costing([each for each in networks if isinstance(each, SharedLayout)], memory)
    fastest, slowest = int(np.nanargmin(example.runtime)), int(np.nanargmax(example.runtime))
    measured = ~np.isnan(example.runtime)
    try:
        model = CostModel(costing.space(example, configs, history=True))
        model.update(configs.choices.T[measured], example.runtime[measured])
        table = model.explain(slowest, fastest)
    except InputError as error:
        return Section(title, f"{name} cannot be explained: {error}")
    blamed = np.searchsorted(
        example.rows, table["node"][table["percent"] >= NEGLIGIBLE][:_NAMED]
    ).tolist()

    graph, sites = nx.DiGraph(), set(configs.nodes.tolist())
    graph.add_nodes_from(
        (node, {"configurable": node in sites}) for node in range(len(example.rows))
    )
    graph.add_edges_from(example.edges[:, ::-1].tolist())
    distance = nx.multi_source_dijkstra_path_length(graph.to_undirected(), blamed or [0], cutoff=2)
    drawn = graph.subgraph(list(distance)[:_DRAWN])
    return Section(
        title,
        f"In {name} the slowest config takes "
        f"{example.runtime[slowest] / example.runtime[fastest]:.2f} times as long as the fastest. "
        "These are the operations that the cost model blames, after it has seen this graph's "
        "measurements, in per cent of the fastest runtime. Layouts are output / first operand / "
        "second operand, minor axis first. The drawing has those nodes in orange, with their "
        "surroundings; other configurable ones are blue.",
        *explained_rows(table, _NAMED),
        plots.pruned_graph(drawn, {node: str(example.rows[node]) for node in blamed}),
    )
