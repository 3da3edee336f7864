"""Plug-ins, which are users' own modules that add a model or a feature group.

A plug-in is *allowed* once the user has named it, and none is imported before that. Its source
files are recorded then, so that cache keys and bundles notice an edit.
"""

import ast
import hashlib
import os
import site
import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from pipeline.support.errors import InputError

ENTRY_POINTS = "tpurank.plugins"
_HOOKS = ("node_columns", "layout_columns", "tile_columns")


@dataclass(frozen=True)
class Source:
    module: str
    path: Path
    content: bytes


@dataclass(frozen=True)
class Plugin:
    name: str  # of its model or its feature group
    entry: str  # what the user wrote to allow it
    module: str
    root: Path  # the folder that it is imported from
    sources: tuple[Source, ...]  # its own, and those of the user's modules that it imports

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(each.content for each in self.sources)).hexdigest()

    @property
    def is_model(self) -> bool:
        return {"Settings", "build"} <= vars(self.load()).keys()

    @property
    def is_group(self) -> bool:
        return bool(self.hooks)

    @property
    def hooks(self) -> dict[str, Any]:
        """The functions that give its feature columns, keyed by "node", "layout" or "tile"."""
        defined = vars(self.load())
        return {hook.removesuffix("_columns"): defined[hook] for hook in _HOOKS if hook in defined}

    def load(self) -> ModuleType:
        return import_module(self.module)


_allowed: dict[str, Plugin] = {}


def allowed() -> dict[str, Plugin]:
    """Return the plug-ins that are allowed in this process, by name."""
    return _allowed


def installed() -> dict[str, str]:
    """Return the modules that packages offer through entry points, by name."""
    return {point.name: point.module for point in entry_points(group=ENTRY_POINTS)}


def allow(entry: str) -> Plugin:
    """Import an entry point's module, or any other. An edit since the last call takes effect."""
    module = installed().get(entry)
    name, module = (entry, module) if module else (entry.rpartition(".")[2], entry)
    removed: dict[str, ModuleType] = {}
    try:
        root = _root_of(module)
        plugin = Plugin(name, entry, module, root, _sources(module, root))
        if _allowed.pop(name, None) != plugin:
            loaded = sys.modules.keys() & {source.module for source in plugin.sources}
            removed = {each: sys.modules.pop(each) for each in loaded}
        if not (plugin.is_model or plugin.is_group):
            raise InputError(
                f"{entry} is no plug-in: it needs Settings and build, or one of {', '.join(_HOOKS)}"
            )
    except Exception as error:
        sys.modules.update(removed)
        raise _refusal(entry, module, error) from None
    _allowed[name] = plugin
    return plugin


def _refusal(entry: str, module: str, error: Exception) -> InputError:
    """Explain why `entry` could not be allowed."""
    top = module.partition(".")[0]
    own, found = Path(f"{top}.py").absolute(), top.isidentifier() and find_spec(top)
    if found and own.is_file() and found.origin != str(own):
        return InputError(f"{own.name} has the name of another module, {found.origin}; rename it")
    if isinstance(error, InputError):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]  # it is the user's own code that failed
    where = "" if isinstance(error, SyntaxError) else f", at {frame.filename}:{frame.lineno}"
    return InputError(f"the plug-in {entry} cannot be imported: {error!r}{where}")


def adopt(plugins: Iterable[Plugin]) -> None:
    """Allow in a worker process the plug-ins that its parent has allowed."""
    for plugin in plugins:
        _allowed[plugin.name] = plugin
        if str(plugin.root) not in sys.path:
            sys.path.append(str(plugin.root))


def imported_names(tree: ast.AST, package: str = "") -> Iterator[str]:
    """Yield each imported name that may be a module. `package` resolves relative imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _root_of(module: str) -> Path:
    """Find the folder that `module` is imported from."""
    top = module.partition(".")[0]
    if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        raise InputError(f"plugins: {module} is no module name; write it as after `import`")
    invalidate_caches()
    if not find_spec(top):  # Python looks in the working folder, but an installed command does not
        sys.path.append(os.getcwd())
    spec = find_spec(module) if find_spec(top) else None
    if not spec or not (spec.origin or "").endswith(".py"):
        raise InputError(
            f"the plug-in {module} was not found. Put {top}.py into the working folder or on "
            "PYTHONPATH, or install its package."
        )
    path = Path(spec.origin or "").absolute()
    return path.parents[module.count(".") + (path.name == "__init__.py")]


def _sources(module: str, root: Path) -> tuple[Source, ...]:
    """Read `module`, and the modules under `root` that it imports, directly or not.

    Where `root` holds the installed packages, only the module's own package is followed.
    """
    is_installed = str(root) in (*site.getsitepackages(), site.getusersitepackages())
    found, pending = dict[str, Source](), [module]
    while pending:
        name = pending.pop()
        top, stem = name.partition(".")[0], root.joinpath(*name.split("."))
        is_foreign = is_installed and top != module.split(".")[0]
        if name in found or is_foreign or top in ("pipeline", "tpurank"):
            continue
        for path in filter(Path.is_file, [stem / "__init__.py", stem.with_suffix(".py")]):
            found[name] = Source(name, path, path.read_bytes())
            package = name if path.parent == stem else name.rpartition(".")[0]
            pending += imported_names(ast.parse(found[name].content, path), package)
            pending += name.rsplit(".", 1)[:-1]
    return tuple(found[name] for name in sorted(found))
