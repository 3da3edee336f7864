"""tpurank: ranking XLA compiler configs by runtime.

The names here are the whole public Python interface; docs/python.md describes them. Each imports
what it needs when called, so that `import pipeline` loads neither torch nor pandas.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipeline.support.errors import InputError, failures_explained

if TYPE_CHECKING:
    from collections.abc import Sequence
    from os import PathLike

    import networkx as nx
    import pandas as pd
    from torch.utils.data import Dataset

    from pipeline.data.inputs import Source
    from pipeline.graph.graph import Graph
    from pipeline.tools.loaded_bundle import Bundle

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "__version__",
    "candidates",
    "cv",
    "list_graphs",
    "load",
    "read_graph",
    "read_run",
    "read_sweep",
    "run",
    "to_networkx",
    "torch_dataset",
]

DEFAULT_MEMORY_MB = 384  # as in conf/common.yaml


@failures_explained()
def run(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """`tpurank run`. Returns what is in metrics.json, and the folder as `out`."""
    from pipeline.cli import python

    return python.call("run", overrides)


@failures_explained()
def cv(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """`tpurank cv`. Returns what is in cv.json, and the folder as `out`."""
    from pipeline.cli import python

    return python.call("cv", overrides)


@failures_explained()
def torch_dataset(
    overrides: Sequence[str] = (), split: str = "train", *, configs: int | None = 1000
) -> Dataset[dict[str, Any]]:
    """The pruned, featurized graphs of a split, as `run` with those overrides would see them."""
    from pipeline.cli import python

    return python.dataset(overrides, split, configs)


@failures_explained()
def load(
    bundle: str | PathLike[str],
    *,
    device: str = "auto",
    memory_mb: int = DEFAULT_MEMORY_MB,
    plugins: Sequence[str] = (),
) -> Bundle:
    """A model, or "prior" for the untrained one. Its `score(graph)` gives a float per config."""
    from pipeline.tools.loaded_bundle import load_bundle

    return load_bundle(bundle, device, memory_mb, plugins)


@failures_explained()
def read_graph(path: Source) -> Graph:
    """The graph in a file, in a mapping of an .npz file's arrays, or in a lowered JAX function."""
    from pipeline.data import inputs

    return inputs.read_graph(path)


@failures_explained()
def candidates(
    program: Source, n: int = 1000, *, seed: int = 0, output: str | PathLike[str] | None = None
) -> Graph:
    """The program with n layout configs: the compiler's own choice, then uniform draws."""
    from pipeline.cli import graphs

    return graphs.candidates(program, n, seed, output)


@failures_explained()
def to_networkx(graph: Graph, *, hops: int | None = None, link: bool = False) -> nx.DiGraph:
    """The whole graph, or the part within `hops` of its configurable nodes."""
    from pipeline.graph import export

    return export.to_networkx(read_graph(graph), hops, link)


@failures_explained()
def list_graphs(root: str | PathLike[str]) -> pd.DataFrame:
    """One row per file of a dataset."""
    from pipeline.report import frames

    return frames.dataset_frame(root)


@failures_explained()
def read_run(folder: str | PathLike[str], *, predictions: bool = True) -> dict[str, pd.DataFrame]:
    """The tables `scores`, `valid`, `graphs`, `curves` and `predictions` of a run."""
    from pipeline.report import frames

    return frames.run_frames(folder, predictions)


@failures_explained()
def read_sweep(folder: str | PathLike[str]) -> pd.DataFrame:
    """The table of `tpurank summarize`."""
    from pipeline.report import frames

    return frames.sweep_frame(folder)
