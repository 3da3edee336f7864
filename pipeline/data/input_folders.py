"""Finding the graph files in a user's folder. Whatever is not taken is named, with the reason."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.data.tree import is_clutter, protobuf_beside
from pipeline.support.errors import InputError
from pipeline.support.outputs import is_backup
from pipeline.support.progress import join_first_few, log

# It matches model.pb, model.hlo.txt, graphs.hlo.0 and model.mlir.gz, among others.
_PROGRAM_NAME = re.compile(
    r"\.(pb|mlir|mlirbc|stablehlo|jax_export|hlo)(\.txt|\.\d+)?(\.xz|\.gz|\.bz2)?$", re.IGNORECASE
)
# XLA's dump has MODULE.before_optimizations.txt, further files MODULE.*, and a folder MODULE.
_DUMP_STAGE = re.compile(r"\.(before|\w*after)_optimizations\b.*")
_UNOPTIMIZED = re.compile(r"\.before_optimizations(\.hlo|\.txt|\.pb)+(\.xz|\.gz|\.bz2)?$")
_NAMES_SHOWN = 20

_DumpedModules = Mapping[Path, Path | None]  # by MODULE: the file of its unoptimized program


def find_graph_files(folder: Path, *, with_npz: bool) -> list[Path]:
    """Return the files under `folder` that hold graphs. Any .npz files come first."""
    files = _list_files(folder)
    dumped_modules = _find_dumped_modules(files)
    arrays = [path for path in files if with_npz and path.suffix.lower() == ".npz"]
    # Such a protobuf is read with its .npz file.
    companions = {protobuf_beside(path) for path in arrays}

    taken = []
    left_out = defaultdict(list)  # by reason
    for path in files:
        if path.absolute() in companions:
            continue
        if reason := _find_reason_to_skip(path, folder, dumped_modules, with_npz=with_npz):
            left_out[reason].append(path.relative_to(folder))
        else:
            taken.append(path)
    for reason, names in left_out.items():
        log.info("left out of %s, %s: %s", folder, reason, join_first_few(names, _NAMES_SHOWN))
    if not taken and dumped_modules:
        raise InputError(f"{folder} is a dump without its *.before_optimizations.* files")
    if not taken:
        endings = ".npz, .pb, .mlir or .hlo" if with_npz else ".pb, .mlir or .hlo"
        raise InputError(f"{folder} holds no {endings} files, and no dump of XLA's")
    return sorted(taken, key=lambda path: path.suffix.lower() != ".npz")


def _list_files(folder: Path) -> list[Path]:
    """Return all but the hidden files, in order. A link to a folder counts as a file."""
    files = []
    for path in sorted(folder.rglob("*")):
        is_hidden = any(is_clutter(part) for part in path.relative_to(folder).parts)
        if not is_hidden and (path.is_symlink() or not path.is_dir()):
            files.append(path)
    return files


def _find_dumped_modules(files: Sequence[Path]) -> _DumpedModules:
    """A module that was dumped both as text and as a protobuf gets the first of those."""
    modules: dict[Path, Path | None] = {}
    for path in files:
        if _DUMP_STAGE.search(path.name):
            module = path.parent / _DUMP_STAGE.sub("", path.name)
            if not modules.get(module):
                modules[module] = path if _UNOPTIMIZED.search(path.name) else None
    return modules


def _find_reason_to_skip(
    path: Path, folder: Path, dumped_modules: _DumpedModules, *, with_npz: bool
) -> str | None:
    if any(is_backup(parent) for parent in path.relative_to(folder).parents):
        return "as backups"
    if path.is_dir():
        return "as links to folders, which are read only if you name them"
    if path.suffix.lower() == ".npz":
        return None if with_npz else "as they are .npz files already"
    if module := _find_module_of(path, dumped_modules):
        if path == dumped_modules[module]:
            return None
        return "as a dump gives each module once, as it was before its optimizations"
    if _PROGRAM_NAME.search(path.name):
        return None
    return "as files with other endings, which are read only if you name them"


def _find_module_of(path: Path, dumped_modules: _DumpedModules) -> Path | None:
    """Return the dumped module whose name begins the file's, or is that of its folder."""
    words = path.name.split(".")
    beginnings = [path.parent / ".".join(words[:count]) for count in range(len(words) - 1, 0, -1)]
    return next((name for name in [*beginnings, path.parent] if name in dumped_modules), None)
