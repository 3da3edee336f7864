"""Reading a graph from whichever kind of file a user names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from pipeline.data.tree import PROTOBUF_ENDINGS, collection_of, is_clutter, protobuf_beside
from pipeline.formats.npz import read_mapping, read_npz
from pipeline.formats.protobuf import IN_A_DUMP, read_lowered, read_protobuf, with_exact_dimensions
from pipeline.formats.unpacking import unpacked_stem
from pipeline.graph.graph import Graph
from pipeline.support.errors import InputError, failures_explained
from pipeline.support.outputs import was_set_aside
from pipeline.support.settings import path_argument


@runtime_checkable
class Lowered(Protocol):
    """A `jax.stages.Lowered`, without importing JAX."""

    def compiler_ir(self, dialect: str | None = None) -> Any: ...


Source = str | os.PathLike[str] | Mapping[str, Any] | Graph | Lowered

_PROGRAM_ENDINGS, _DUMP_ENDINGS = (".mlir", ".mlirbc", ".hlo"), (".txt", *PROTOBUF_ENDINGS)
_ZIP = b"PK\x03\x04"


def read_graphs(path: Path) -> dict[str, Graph]:
    """The graphs in an .npz, protobuf or text file, by name. Only the last two can hold several."""
    if _is_protobuf(path):
        return {each.name: each.graph for each in read_protobuf(path)}
    collection = collection_of(path)
    graph = read_npz(path, collection.kind if collection else None)
    protobuf = protobuf_beside(path)
    return {path.stem: with_exact_dimensions(graph, protobuf) if protobuf else graph}


@failures_explained()
def read_graph(path: Source) -> Graph:
    """The one graph in a file, in the arrays of an .npz, or in a lowered JAX function."""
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
    graphs = list(read_graphs(path_argument("graph", path)).values())
    graph, *others = [each for each in graphs if each.has_a_choice] or graphs
    if others:
        raise InputError(f"{path} holds {len(graphs)} graphs; split it with `tpurank convert`")
    return graph


def files_under(paths: Sequence[Path]) -> list[Path]:
    """`paths`, with each folder replaced by the .npz files under it, or else by its programs."""
    files = []
    for path in paths:
        found = (_search(path, (".npz",)) or programs_under(path)) if path.is_dir() else [path]
        files += found
    return list(dict.fromkeys(files))


def programs_under(folder: Path) -> list[Path]:
    """Of one that is there in several forms, only one. A dump's other files are passed over."""
    found = _search(folder, (*PROTOBUF_ENDINGS, *_PROGRAM_ENDINGS))
    dumped = [path for path in _search(folder, _DUMP_ENDINGS) if IN_A_DUMP.search(path.name)]
    if not dumped and any(folder.rglob("*after_optimizations*")):
        raise InputError(f"{folder} is a dump without its *.before_optimizations.* files")
    if not dumped and not found:
        raise InputError(f"{folder} holds no .npz, .pb, .mlir or .hlo files, and no dump of XLA's")
    named = {p.parent / IN_A_DUMP.sub("", unpacked_stem(p)): p for p in reversed(dumped or found)}
    return sorted(named.values())


def _search(folder: Path, endings: tuple[str, ...]) -> list[Path]:
    found = sorted(path for path in folder.rglob("*") if path.name.lower().endswith(endings))
    found = [path for path in found if path.parent == folder or not was_set_aside(path.parent)]
    return [path for path in found if not any(map(is_clutter, path.relative_to(folder).parts))]


def _is_protobuf(path: Path) -> bool:
    if path.suffix.lower() == ".npz" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP)) != _ZIP
