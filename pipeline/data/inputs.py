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
from pipeline.support.errors import InputError, explain_failures
from pipeline.support.outputs import is_backup
from pipeline.support.settings import parse_path


@runtime_checkable
class Lowered(Protocol):
    """A `jax.stages.Lowered`, without importing JAX."""

    def compiler_ir(self, dialect: str | None = None) -> Any: ...


Source = str | os.PathLike[str] | Mapping[str, Any] | Graph | Lowered

_PROGRAM_ENDINGS = (*PROTOBUF_ENDINGS, ".mlir", ".mlirbc", ".hlo")
_DUMP_ENDINGS = (*PROTOBUF_ENDINGS, ".txt")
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


def find_graph_files(paths: Sequence[Path]) -> list[Path]:
    """Replace each folder among `paths` by the .npz files under it, or else by its programs."""
    files = []
    for path in paths:
        if path.is_dir():
            files += _find_files(path, (".npz",)) or find_programs(path)
        else:
            files.append(path)
    return list(dict.fromkeys(files))


def find_programs(folder: Path) -> list[Path]:
    """Return one file for each program under `folder`, even if it is there in several forms.

    In a dump of XLA's, only the programs from before its optimizations count.
    """
    programs = _find_files(folder, _PROGRAM_ENDINGS)
    dumped = [path for path in _find_files(folder, _DUMP_ENDINGS) if IN_A_DUMP.search(path.name)]
    if not dumped and any(folder.rglob("*after_optimizations*")):
        raise InputError(f"{folder} is a dump without its *.before_optimizations.* files")
    if not dumped and not programs:
        raise InputError(f"{folder} holds no .npz, .pb, .mlir or .hlo files, and no dump of XLA's")
    first_form: dict[Path, Path] = {}
    for path in dumped or programs:
        name = IN_A_DUMP.sub("", unpacked_stem(path))
        first_form.setdefault(path.parent / name, path)
    return sorted(first_form.values())


def _find_files(folder: Path, endings: tuple[str, ...]) -> list[Path]:
    """Return the sorted paths with those endings, without clutter and what was set aside."""
    files = []
    for path in folder.rglob("*"):
        if not path.name.lower().endswith(endings):
            continue
        if path.parent != folder and is_backup(path.parent):
            continue
        if not any(is_clutter(part) for part in path.relative_to(folder).parts):
            files.append(path)
    return sorted(files)


def _is_program_file(path: Path) -> bool:
    """Any file counts as a program unless its name or its first bytes show that it is an .npz."""
    if path.suffix.lower() == ".npz" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC
