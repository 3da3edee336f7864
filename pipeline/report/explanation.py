"""Which operations make a layout graph's slowest config slow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.autotune.cost_model import CostModel
from pipeline.autotune.from_networks import CostModelBuilder
from pipeline.data.prepared import PreparedGraph
from pipeline.formats.npz import read_outline
from pipeline.graph import columns, opcodes
from pipeline.models.gnn.network import LayoutGnn
from pipeline.models.network import Network
from pipeline.report import plots
from pipeline.report.page import Section
from pipeline.support.arrays import Ints
from pipeline.support.errors import InputError

_NAMED, _DRAWN, _NEIGHBOURS = 8, 4, 3
NEGLIGIBLE = 0.05  # per cent


def explained_rows(table: pd.DataFrame, most: int) -> tuple[list[str], list[list[str]]]:
    """The header and the cells of an explanation's largest rows, with one for all the others."""
    table = _merged(table)
    largest = table["percent"].astype(float).abs().nlargest(most)
    shown = table.dropna(axis=1, how="all") if len(table) else table
    shown = shown[table.index.isin(largest.index[largest >= NEGLIGIBLE])]
    rows = [
        [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.itertuples(index=False)
    ]
    if abs(rest := table["percent"].sum() - shown["percent"].sum()) >= NEGLIGIBLE:
        others = f"{len(table) - len(shown)} others"
        rows.append([others, *[""] * (shown.shape[1] - 2), f"{rest:.2f}"])
    return [name.replace("_", " ") for name in shown], rows


def _merged(table: pd.DataFrame) -> pd.DataFrame:
    """A model repeats its layers, so like operations of one group become one row, with `count`."""
    if "group" not in table or not len(table):
        return table
    alike = table.groupby(["group", "operation", "shape"], sort=False)["percent"]
    merged = table.assign(percent=alike.transform("sum"))
    merged.insert(1, "count", alike.transform("size"))
    return merged[alike.cumcount() == 0].sort_values("percent", ascending=False, kind="stable")


def explain(graph: PreparedGraph, networks: Sequence[Network[Any]], memory: float) -> Section:
    """The published models are too slow to probe, so with them the measurements speak alone."""
    name, example = graph.file.id, graph.load().example
    configs, title = example.layouts, "What makes the slowest config slow"
    builder = CostModelBuilder([each for each in networks if isinstance(each, LayoutGnn)], memory)
    fastest, slowest = int(np.nanargmin(example.runtime)), int(np.nanargmax(example.runtime))
    measured = ~np.isnan(example.runtime)
    try:
        model = CostModel(builder.space(example, configs, history=True))
        model.update(configs.choices.T[measured], example.runtime[measured])
        table = model.explain(slowest, fastest)
    except InputError as error:
        return Section(title, f"{name} cannot be explained: {error}")
    guilty = _merged(table).query(f"percent >= {NEGLIGIBLE}")[:_DRAWN]
    return Section(
        title,
        f"In {name} the slowest config takes "
        f"{example.runtime[slowest] / example.runtime[fastest]:.2f} times as long as the fastest. "
        "These are the operations that the cost model blames, after it has seen this graph's "
        "measurements, in per cent of the fastest runtime. A row stands for its count of like "
        "operations. Layouts are output / first operand / second operand, minor axis first. The "
        "worst are drawn between their operands and their consumers.",
        *explained_rows(table, _NAMED),
        _drawing(graph.file.path, guilty) if len(guilty) else None,
    )


def _drawing(path: Path, guilty: pd.DataFrame) -> bytes:
    """From the file, since pruning may have removed the neighbours."""
    node_feat, opcode, edges = read_outline(path)

    def labels(nodes: Ints) -> list[str]:
        shapes = [np.trim_zeros(node_feat[node, columns.SHAPE], "b").astype(int) for node in nodes]
        named = [
            f"{opcodes.NAMES[opcode[node]]} {node}\n[{','.join(map(str, shape))}]"
            for node, shape in zip(nodes, shapes, strict=True)
        ]
        others = len(named) - _NEIGHBOURS + 1
        return named if others < 2 else [*named[: _NEIGHBOURS - 1], f"and {others}\nothers"]

    return plots.surroundings(
        [
            plots.Surroundings(
                f"{row.percent:.1f} % slower" + f", with {row.count - 1} like it" * (row.count > 1),
                f"{labels(np.array([row.node]))[0]}\nslow: {row.layout}\nfast: {row.against}",
                labels(edges[edges[:, 0] == row.node, 1]),
                labels(edges[edges[:, 1] == row.node, 0]),
            )
            for row in guilty.itertuples()
        ]
    )
