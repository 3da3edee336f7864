"""Plug-ins, which are users' own modules that add a model, a feature group or a loss.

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
    name: str  # the name of its model, its feature group or its loss
    entry: str  # what the user wrote to allow it
    module: str
    root: Path  # the folder that it is imported from
    sources: tuple[Source, ...]  # its own, and those of the user's modules that it imports

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(source.content for source in self.sources)).hexdigest()

    @property
    def is_model(self) -> bool:
        return {"Settings", "build"} <= vars(self.load()).keys()

    @property
    def is_group(self) -> bool:
        return bool(self.hooks)

    @property
    def is_loss(self) -> bool:
        return callable(vars(self.load()).get("loss"))

    @property
    def hooks(self) -> dict[str, Any]:
        """Return the functions that give its feature columns, by "node", "layout" or "tile"."""
        defined = vars(self.load())
        return {hook.removesuffix("_columns"): defined[hook] for hook in _HOOKS if hook in defined}

    def load(self) -> ModuleType:
        return import_module(self.module)


_allowed: dict[str, Plugin] = {}


def allowed_plugins() -> dict[str, Plugin]:
    """Return the plug-ins that are allowed in this process, by name."""
    return _allowed


def installed_plugins() -> dict[str, str]:
    """Return the modules that packages offer through entry points, by name."""
    return {point.name: point.module for point in entry_points(group=ENTRY_POINTS)}


def allow_plugin(entry: str) -> Plugin:
    """Import an entry point's module, or any other. An edit since the last call takes effect."""
    entry_point_module = installed_plugins().get(entry)
    module = entry_point_module or entry
    name = entry if entry_point_module else entry.rpartition(".")[2]
    unloaded: dict[str, ModuleType] = {}
    try:
        root = _find_root(module)
        plugin = Plugin(name, entry, module, root, sources=_read_sources(module, root))
        previous = _allowed.pop(name, None)
        if previous != plugin:
            unloaded = _unload_modules(plugin)
        if not (plugin.is_model or plugin.is_group or plugin.is_loss):
            raise InputError(
                f"{entry} is no plug-in: it needs Settings and build, or loss, or one of "
                f"{', '.join(_HOOKS)}"
            )
    except Exception as error:
        sys.modules.update(unloaded)
        raise _explain_failure(entry, module, error) from None
    _allowed[name] = plugin
    return plugin


def _unload_modules(plugin: Plugin) -> dict[str, ModuleType]:
    """Remove a plug-in's modules from `sys.modules` and return them, so that they load anew."""
    loaded = sys.modules.keys() & {source.module for source in plugin.sources}
    return {name: sys.modules.pop(name) for name in loaded}


def _explain_failure(entry: str, module: str, error: Exception) -> InputError:
    """Return an error that says why `entry` could not be allowed."""
    top_name = module.partition(".")[0]
    local_file = Path(f"{top_name}.py").absolute()
    spec = find_spec(top_name) if top_name.isidentifier() else None
    if spec and local_file.is_file() and spec.origin != str(local_file):
        return InputError(
            f"{local_file.name} has the name of another module, {spec.origin}; rename it"
        )
    if isinstance(error, InputError):
        return error
    message = f"the plug-in {entry} cannot be imported: {error!r}"
    if not isinstance(error, SyntaxError):  # which names its own file and line
        frame = traceback.extract_tb(error.__traceback__)[-1]  # the user's code that failed
        message += f", at {frame.filename}:{frame.lineno}"
    return InputError(message)


def adopt_plugins(plugins: Iterable[Plugin]) -> None:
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
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _find_root(module: str) -> Path:
    """Find the folder that `module` is imported from."""
    parts = module.split(".")
    top_name = parts[0]
    if module.endswith(".py") or not all(part.isidentifier() for part in parts):
        raise InputError(f"plugins: {module} is no module name; write it as after `import`")
    invalidate_caches()
    if not find_spec(top_name):
        sys.path.append(os.getcwd())  # Python looks there, but an installed command does not
    spec = find_spec(module) if find_spec(top_name) else None
    if not spec or not spec.origin or not spec.origin.endswith(".py"):
        raise InputError(
            f"the plug-in {module} was not found. Put {top_name}.py into the working folder or on "
            "PYTHONPATH, or install its package."
        )
    path = Path(spec.origin).absolute()
    if path.name == "__init__.py":
        path = path.parent
    return path.parents[len(parts) - 1]


def _read_sources(module: str, root: Path) -> tuple[Source, ...]:
    """Read `module`, and the modules under `root` that it imports, directly or not.

    Where `root` holds the installed packages, only the module's own package is followed.
    """
    is_installed = str(root) in (*site.getsitepackages(), site.getusersitepackages())
    sources: dict[str, Source] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        top_name = name.partition(".")[0]
        is_other_library = is_installed and top_name != module.partition(".")[0]
        if name in sources or is_other_library or top_name in ("pipeline", "tpurank"):
            continue
        parent = name.rpartition(".")[0]
        stem = root.joinpath(*name.split("."))
        for path, package in [(stem / "__init__.py", name), (stem.with_suffix(".py"), parent)]:
            if not path.is_file():
                continue
            content = path.read_bytes()
            sources[name] = Source(name, path, content)
            pending += imported_names(ast.parse(content, path), package)
            if parent:
                pending.append(parent)  # importing a module runs its package too
    return tuple(sources[name] for name in sorted(sources))
