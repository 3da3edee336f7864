"""The source code that decides a task's result: hashing it, and noticing when it changes."""

import ast
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from pipeline.errors import InputError

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("lightgbm", "numpy", "scipy", "torch")
# These report, check, store and schedule, so no result depends on them.
_INERT = ("engine", "entry", "errors", "files", "processes", "progress", "settings")


@dataclass(frozen=True)
class Code:
    roots: tuple[str, ...]
    modules: Mapping[str, str]  # by name, the hash of each module that the roots import
    digest: str

    def require_unchanged(self) -> None:
        """A worker imports what is on disk now, which may be newer than what the key covers."""
        for name in self.roots:
            import_module(name)
        for name, expected in self.modules.items():
            try:
                unchanged = _parsed(_path(name).read_bytes())[0] == expected
            except (OSError, SyntaxError):
                unchanged = False
            if not unchanged:
                raise CodeChangedError(
                    f"{_path(name)} was edited during the run. Run the command again: all that "
                    "does not depend on the edit is reused."
                )


class CodeChangedError(InputError):
    """The source on disk is no longer the one that the run began with."""


@cache
def sources_at_start() -> dict[str, bytes]:
    """By module. A command calls this before it imports its stages, so these are what it runs."""
    return {
        ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts): path.read_bytes()
        for path in _PACKAGE.rglob("*.py")
        if path.is_file()
    }


@cache
def code_of(*roots: str) -> Code:
    """These modules, and all of this package that they import."""
    sources, modules, libraries = sources_at_start(), {}, set()
    pending = list(roots)
    while pending:
        name = pending.pop()
        if (top := name.partition(".")[0]) in _LIBRARIES:
            libraries.add(top)
        elif name in sources and name not in modules and name.split(".")[1] not in _INERT:
            modules[name], imported = _parsed(sources[name])
            pending += imported
    described = json.dumps([modules, {name: version(name) for name in libraries}], sort_keys=True)
    return Code(roots, modules, hashlib.sha256(described.encode()).hexdigest())


def _path(module: str) -> Path:
    return _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """A hash that ignores layout, comments and docstrings; and the names that are imported."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    imported = [name for node in nodes for name in _imports(node)]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), imported


def _imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module:
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
