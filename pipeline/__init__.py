"""tpurank: ranking XLA compiler configs by runtime.

The names here are the whole public Python interface; docs/python.md describes them. Each imports
what it needs when called, so that `import pipeline` loads neither torch nor pandas.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.defaults import DEFAULT_MEMORY_MB
from pipeline.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Mapping
    from os import PathLike

    import networkx as nx
    import pandas as pd

    from pipeline.graph.graph import Graph
    from pipeline.scoring.bundle import Bundle

__all__ = [
    "InputError",
    "list_graphs",
    "load",
    "read_graph",
    "read_run",
    "read_sweep",
    "to_networkx",
]


def load(
    bundle: str | PathLike[str], *, device: str = "auto", memory_mb: int = DEFAULT_MEMORY_MB
) -> Bundle:
    """A trained model. `load(bundle).score(path_or_graph)` gives one float per config."""
    from pipeline.scoring.bundle import Bundle
    from pipeline.scoring.stored import read_bundle

    return Bundle(read_bundle(_path(bundle)), device, memory_mb)


def read_graph(path: str | PathLike[str] | Mapping[str, Any]) -> Graph:
    """The graph in an .npz or protobuf file, or in a mapping of an .npz file's arrays."""
    from pipeline.data import inputs

    return inputs.read_graph(path)


def to_networkx(graph: Graph, *, hops: int | None = None, link: bool = False) -> nx.DiGraph:
    """The whole graph, or the part within `hops` of its configurable nodes."""
    from pipeline.graph import export, prune
    from pipeline.settings import parse

    return export.to_networkx(
        graph, parse(prune.PruneSettings, {"hops": hops, "link": link, "link_depth": 8})
    )


def list_graphs(root: str | PathLike[str]) -> pd.DataFrame:
    """One row per file of a dataset."""
    from pipeline.report import frames

    return frames.dataset_frame(_path(root))


def read_run(folder: str | PathLike[str]) -> dict[str, pd.DataFrame]:
    """The tables `scores`, `valid`, `graphs` and `curves` of a run."""
    from pipeline.report import frames

    return frames.run_frames(_path(folder))


def read_sweep(folder: str | PathLike[str]) -> pd.DataFrame:
    """The table of `tpurank summarize`."""
    from pipeline.report import frames

    return frames.sweep_frame(_path(folder))


def _path(path: str | PathLike[str]) -> Path:
    return Path(path).expanduser()
