"""The source code that decides a task's result: hashing it, and noticing when it changes."""

import ast
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from pipeline.support.errors import InputError
from pipeline.support.plugins import Plugin, imported_names

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("lightgbm", "numpy", "scipy", "torch")
_Documented = ast.Module | ast.ClassDef | ast.FunctionDef
# These report, check, store and schedule, so no result depends on them.
_INERT = re.compile(r"pipeline($|\.engine|\.support(?!\.arrays))")


@dataclass(frozen=True)
class Code:
    roots: tuple[str, ...]
    modules: Mapping[str, str]  # each that the roots import, with its hash
    of_plugins: Mapping[str, Path]  # the files of those that are not this package's
    digest: str

    def require_unchanged(self) -> None:
        """A worker imports what is on disk now, which may be newer than what the key covers."""
        for name in self.roots:
            import_module(name)
        for name, expected in self.modules.items():
            path = self.of_plugins.get(name) or _path(name)  # a node may have it in another place
            try:
                unchanged = _parsed(path.read_bytes())[0] == expected
            except (OSError, SyntaxError):
                unchanged = False
            if not unchanged:
                raise CodeChangedError(
                    f"{path} was edited during the run. Run the command again: all that "
                    "does not depend on the edit is reused."
                )


class CodeChangedError(InputError):
    """The source on disk is no longer the one that the run began with."""


@cache
def sources_at_start() -> dict[str, bytes]:
    """By module. A command calls this before it imports its stages, so these are what it runs."""
    return {_module(path): path.read_bytes() for path in _PACKAGE.rglob("*.py") if path.is_file()}


@cache
def code_of(*roots: str, plugins: tuple[Plugin, ...] = ()) -> Code:
    """These modules, all of this package that they import, and the sources of `plugins`."""
    sources, modules, libraries = sources_at_start(), {}, set()
    pending, of_plugins = list(roots), {}
    for source in (source for plugin in plugins for source in plugin.sources):
        digest, imported = _parsed(source.content)
        modules[source.module], of_plugins[source.module] = digest, source.path
        pending += imported
    while pending:
        name = pending.pop()
        if (top := name.partition(".")[0]) in _LIBRARIES:
            libraries.add(top)
        elif name in sources and name not in modules and not _INERT.match(name):
            digest, imported = _parsed(sources[name])
            modules[name] = digest
            pending += [*imported, name.rpartition(".")[0]]  # importing it runs its package too
    described = json.dumps([modules, {name: version(name) for name in libraries}], sort_keys=True)
    return Code(roots, modules, of_plugins, hashlib.sha256(described.encode()).hexdigest())


def _module(path: Path) -> str:
    parts = path.relative_to(_PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def _path(module: str) -> Path:
    stem = _PACKAGE.parent.joinpath(*module.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


@cache
def _parsed(source: bytes) -> tuple[str, list[str]]:
    """A hash that ignores layout, comments and docstrings; and the names that are imported."""
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        if isinstance(node, _Documented) and ast.get_docstring(node):
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), list(imported_names(tree))
