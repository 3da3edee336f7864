"""For notebooks: data, runs and sweeps as pandas frames, and a graph for networkx."""

from os import PathLike
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
from pydantic import NonNegativeInt

from pipeline.data.dataset import open_dataset
from pipeline.data.inputs import read_graph
from pipeline.ensemble.score_table import SCORES
from pipeline.formats.job import read_job
from pipeline.formats.npz import read_runtime
from pipeline.formats.parquet import scan_table
from pipeline.graph import columns, opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.prune import PruneSettings, prune
from pipeline.report.sweep import summarize
from pipeline.support.errors import InputError, failures_explained
from pipeline.support.files import read_json
from pipeline.support.settings import argument, path_argument


@failures_explained()
def list_graphs(root: str | PathLike[str]) -> pd.DataFrame:
    """One row per file of a dataset."""
    rows = []
    for file in open_dataset(path_argument("root", root)).files:
        runtime = read_runtime(file.path, file.kind)
        measured = runtime[~np.isnan(runtime)]
        spread = measured.max() / measured.min() if len(measured) else np.nan
        rows.append([file.id, file.collection, file.split, str(file.path), len(runtime), spread])
    return pd.DataFrame(rows, columns=["id", "collection", "split", "path", "configs", "spread"])


@failures_explained()
def read_run(folder: str | PathLike[str], *, predictions: bool = True) -> dict[str, pd.DataFrame]:
    """Those it has of `scores`, `valid`, `graphs`, `curves`, `importances` and `predictions`."""
    folder = path_argument("folder", folder)
    results = [path for name in ("metrics.json", "cv.json") if (path := folder / name).is_file()]
    if not results:
        raise InputError(f"{folder} has no metrics.json; name the `out` folder of `run` or `cv`")
    read_job(folder)  # refuses a folder of a newer format
    files = {name: f"{name}.parquet" for name in ("graphs", "curves", "importances")}
    files |= {"predictions": SCORES} if argument("predictions", predictions, bool) else {}
    try:
        metrics = read_json(results[0])
        scorers = metrics["scorers"] | metrics.get("baselines", {})
        found = {"scores": pd.DataFrame({k: each["collections"] for k, each in scorers.items()})}
        if results[0].name == "metrics.json":
            rows = [{"id": name} | row for name, row in metrics["graphs"].items()]
            found["valid"] = pd.json_normalize(rows)
        paths = {name: path for name, file in files.items() if (path := folder / file).is_file()}
        return found | {name: _frame(path) for name, path in paths.items()}
    except (ValueError, KeyError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the files in {folder} are damaged ({error}); run it again") from None


def _frame(path: Path) -> pd.DataFrame:
    """A column at a time, and scores' names as categories: a full run has millions of rows."""
    table, columns = scan_table(path), {}
    for name, dtype in table.collect_schema().items():
        if dtype == pl.String and path.name == SCORES:
            runs = table.select(pl.col(name).rle()).unnest(name).collect()
            columns[name] = pd.Categorical(runs["value"].to_list()).repeat(runs["len"].to_numpy())
        else:
            columns[name] = table.select(name).collect()[name].to_numpy(writable=True)
    return pd.DataFrame(columns, copy=False)


@failures_explained()
def read_sweep(folder: str | PathLike[str]) -> pd.DataFrame:
    """The table of `tpurank summarize`."""
    return pd.DataFrame(summarize(path_argument("folder", folder)).rows)


def to_networkx(graph: Graph, *, hops: int | None = None, link: bool = False) -> nx.DiGraph:
    """The whole graph, or the part within `hops` of its configurable nodes.

    Nodes are the file's row numbers, and edges follow the data.
    Each node has `opcode`, `shape` and `group`: its tied group, or -1 if not configurable.
    """
    hops, link = argument("hops", hops, NonNegativeInt | None), argument("link", link, bool)
    pruned = prune(graph := read_graph(graph), PruneSettings(hops=hops, link=link, link_depth=8))
    group = np.full(len(graph.opcode), -1)
    if isinstance(graph.configs, LayoutConfigs):
        group[graph.configs.nodes] = graph.configs.group
    exported = nx.DiGraph()
    for row in pruned.nodes.tolist():
        shape = tuple(map(int, np.trim_zeros(graph.node_feat[row, columns.SHAPE], "b")))
        opcode = opcodes.NAMES[graph.opcode[row]]
        exported.add_node(row, opcode=opcode, shape=shape, group=int(group[row]))
    exported.add_edges_from(pruned.nodes[pruned.edges[:, ::-1]].tolist())
    return exported
