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
from typing import NamedTuple

from pipeline.support.errors import InputError
from pipeline.support.plugins import Plugin, imported_names

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("lightgbm", "numpy", "scipy", "torch")
_Documented = ast.Module | ast.ClassDef | ast.FunctionDef
# These report, check, store and schedule, so no result depends on them.
_INERT = re.compile(r"pipeline($|\.engine|\.support(?!\.arrays))")


@dataclass(frozen=True)
class Code:
    """The source code that a task's cache key covers."""

    roots: tuple[str, ...]
    modules: Mapping[str, str]  # the hash of each module that the roots import, directly or not
    plugin_files: Mapping[str, Path]  # the files of the modules that are not this package's
    digest: str

    def require_unchanged(self) -> None:
        """Import the roots, and raise if a module on disk is not the one that the key covers.

        A worker imports what is on disk now, which may be newer than what its parent read.
        """
        for name in self.roots:
            import_module(name)
        for name, expected_hash in self.modules.items():
            # A cluster's node may have this package in another place.
            path = self.plugin_files.get(name) or module_path(name)
            try:
                is_unchanged = _parse_source(path.read_bytes()).hash == expected_hash
            except (OSError, SyntaxError):
                is_unchanged = False
            if not is_unchanged:
                raise CodeChangedError(
                    f"{path} was edited during the run. Run the command again: all that "
                    "does not depend on the edit is reused."
                )


class CodeChangedError(InputError):
    """The source on disk is no longer the one that the run began with."""


@cache
def sources_at_start() -> dict[str, bytes]:
    """Return this package's sources by module, as they were at the first call.

    A command calls this before it imports its stages, so these are the sources that it runs.
    """
    files = (path for path in _PACKAGE.rglob("*.py") if path.is_file())
    return {_module_name(path): path.read_bytes() for path in files}


@cache
def code_of(*roots: str, plugins: tuple[Plugin, ...] = ()) -> Code:
    """Collect these modules, all of this package that they import, and the plug-ins' sources."""
    sources = sources_at_start()
    hashes = {}
    plugin_files = {}
    pending = list(roots)
    for plugin in plugins:
        for source in plugin.sources:
            parsed = _parse_source(source.content)
            hashes[source.module] = parsed.hash
            plugin_files[source.module] = source.path
            pending += parsed.imports

    libraries = set()
    while pending:
        name = pending.pop()
        top_name = name.partition(".")[0]
        if top_name in _LIBRARIES:
            libraries.add(top_name)
        elif name in sources and name not in hashes and not _INERT.match(name):
            parsed = _parse_source(sources[name])
            hashes[name] = parsed.hash
            pending += parsed.imports
            pending.append(name.rpartition(".")[0])  # importing it runs its package too

    versions = {name: version(name) for name in libraries}
    description = json.dumps([hashes, versions], sort_keys=True)
    return Code(roots, hashes, plugin_files, hashlib.sha256(description.encode()).hexdigest())


def _module_name(path: Path) -> str:
    parts = path.relative_to(_PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


@cache
def module_path(module: str) -> Path:
    stem = _PACKAGE.parent.joinpath(*module.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


class _ParsedSource(NamedTuple):
    hash: str  # it ignores layout, comments and docstrings
    imports: list[str]


@cache
def _parse_source(source: bytes) -> _ParsedSource:
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        if isinstance(node, _Documented) and ast.get_docstring(node):
            del node.body[0]
    digest = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    return _ParsedSource(digest, list(imported_names(tree)))
