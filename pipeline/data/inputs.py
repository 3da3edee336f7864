"""Reading a graph from whichever kind of file a user names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pipeline.data.tree import collection_of, protobuf_beside
from pipeline.formats.npz import read_mapping, read_npz
from pipeline.formats.protobuf import read_lowered, read_protobuf, with_exact_dimensions
from pipeline.graph.graph import Graph
from pipeline.support.errors import InputError, explain_failures
from pipeline.support.settings import parse_path


@runtime_checkable
class Lowered(Protocol):
    """A `jax.stages.Lowered`, without importing JAX."""

    def compiler_ir(self, dialect: str | None = None) -> Any: ...


Source = str | os.PathLike[str] | Mapping[str, Any] | Graph | Lowered

_ZIP_MAGIC = b"PK\x03\x04"


def read_graphs(path: Path) -> dict[str, Graph]:
    """Read the graphs in an .npz, protobuf or text file, by name. An .npz holds only one."""
    if _is_program_file(path):
        return {program.name: program.graph for program in read_protobuf(path)}
    collection = collection_of(path)
    graph = read_npz(path, collection.kind if collection else None)
    protobuf = protobuf_beside(path)
    return {path.stem: with_exact_dimensions(graph, protobuf) if protobuf else graph}


@explain_failures()
def read_graph(path: Source) -> Graph:
    """Read the one graph in a file, in the arrays of an .npz, or in a lowered JAX function."""
    if isinstance(path, Graph):
        return path
    if isinstance(path, Mapping):
        return read_mapping(path)
    if isinstance(path, Lowered):
        return read_lowered(path)
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"a {type(path).__name__} is no graph; give a path, a mapping of an .npz's arrays, "
            "or jax.jit(f).lower(...)"
        )
    graphs = list(read_graphs(parse_path("graph", path)).values())
    rankable = [graph for graph in graphs if graph.has_a_choice] or graphs
    graph, *others = rankable
    if others:
        raise InputError(f"{path} holds {len(graphs)} graphs; split it with `tpurank convert`")
    return graph


def _is_program_file(path: Path) -> bool:
    """Any file counts as a program unless its name or its first bytes show that it is an .npz."""
    if path.suffix.lower() == ".npz" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC
