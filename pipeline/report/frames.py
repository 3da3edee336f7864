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
from pipeline.support.errors import InputError, explain_failures
from pipeline.support.files import read_json
from pipeline.support.settings import parse_argument, parse_path


@explain_failures()
def list_graphs(root: str | PathLike[str]) -> pd.DataFrame:
    """Return a table with one row per file of a dataset."""
    rows = []
    for file in open_dataset(parse_path("root", root)).files:
        runtime = read_runtime(file.path, file.kind)
        measured = runtime[~np.isnan(runtime)]
        spread = measured.max() / measured.min() if len(measured) else np.nan
        rows.append([file.id, file.collection, file.split, str(file.path), len(runtime), spread])
    return pd.DataFrame(rows, columns=["id", "collection", "split", "path", "configs", "spread"])


@explain_failures()
def read_run(folder: str | PathLike[str], *, predictions: bool = True) -> dict[str, pd.DataFrame]:
    """Return the tables of a `run` or `cv` folder by name.

    They are `scores`, `valid`, `graphs`, `curves`, `importances` and `predictions`, as far as the
    folder has them.
    """
    folder = parse_path("folder", folder)
    result_path = _find_result(folder)
    read_job(folder)  # refuses a folder of a newer format
    files = {name: f"{name}.parquet" for name in ("graphs", "curves", "importances")}
    if parse_argument("predictions", predictions, bool):
        files["predictions"] = SCORES
    try:
        frames = _read_scores(result_path)
        for name, file in files.items():
            if (folder / file).is_file():
                frames[name] = _read_parquet(folder / file)
    except (ValueError, KeyError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the files in {folder} are damaged ({error}); run it again") from None
    return frames


def _find_result(folder: Path) -> Path:
    for name in ("metrics.json", "cv.json"):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} has no metrics.json; name the `out` folder of `run` or `cv`")


def _read_scores(result_path: Path) -> dict[str, pd.DataFrame]:
    result = read_json(result_path)
    scorers = result["scorers"] | result.get("baselines", {})
    by_scorer = {name: scorer["collections"] for name, scorer in scorers.items()}
    frames = {"scores": pd.DataFrame(by_scorer)}
    if result_path.name == "metrics.json":
        rows = [{"id": name} | row for name, row in result["graphs"].items()]
        frames["valid"] = pd.json_normalize(rows)
    return frames


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read a column at a time, with the score table's names as categories.

    That saves memory, since a full run has millions of rows.
    """
    table = scan_table(path)
    arrays = {}
    for name, dtype in table.collect_schema().items():
        if dtype == pl.String and path.name == SCORES:
            runs = table.select(pl.col(name).rle()).unnest(name).collect()
            arrays[name] = pd.Categorical(runs["value"].to_list()).repeat(runs["len"].to_numpy())
        else:
            arrays[name] = table.select(name).collect()[name].to_numpy(writable=True)
    return pd.DataFrame(arrays, copy=False)


@explain_failures()
def read_sweep(folder: str | PathLike[str], *others: str | PathLike[str]) -> pd.DataFrame:
    """Return the table of `tpurank summarize`."""
    folders = [parse_path("folder", path) for path in (folder, *others)]
    return pd.DataFrame(summarize(folders).rows)


def to_networkx(graph: Graph, *, hops: int | None = None, link: bool = False) -> nx.DiGraph:
    """Export the whole graph, or the part within `hops` of its configurable nodes.

    Nodes are the file's row numbers, and edges follow the data.
    Each node has `opcode`, `shape` and `group`: its tied group, or -1 if not configurable.
    """
    hops = parse_argument("hops", hops, NonNegativeInt | None)
    link = parse_argument("link", link, bool)
    graph = read_graph(graph)
    pruned = prune(graph, PruneSettings(hops=hops, link=link, link_depth=8))
    group = np.full(len(graph.opcode), -1)
    if isinstance(graph.configs, LayoutConfigs):
        group[graph.configs.nodes] = graph.configs.group
    exported = nx.DiGraph()
    for row in pruned.nodes.tolist():
        sizes = np.trim_zeros(graph.node_feat[row, columns.SHAPE], "b")
        shape = tuple(int(size) for size in sizes)
        opcode = opcodes.NAMES[graph.opcode[row]]
        exported.add_node(row, opcode=opcode, shape=shape, group=int(group[row]))
    exported.add_edges_from(pruned.nodes[pruned.edges[:, ::-1]].tolist())
    return exported
