"""The stage cache: `<root>/<stage>/<key>/`, built under a lock and published by rename."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline.files import read_json, sha256_of
from pipeline.progress import log

_CHECKSUMS = "checksums.json"
_KEY = re.compile(r"[0-9a-f]{24}")
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*from pipeline([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_LIBRARIES = ("numpy", "torch", "lightgbm")


@dataclass(frozen=True)
class Task:
    """One cache entry, and how to make it. `build` fills a folder, and must be picklable."""

    folder: Path
    build: Callable[[Path], None]

    @property
    def key(self) -> str:
        return self.folder.name

    def is_cached(self) -> bool:
        try:
            checksums = read_json(self.folder / _CHECKSUMS)
            return bool(checksums) and checksums == _checksums(self.folder)
        except (OSError, ValueError):
            return False

    def ensure(self) -> bool:
        """Build the entry unless it is there, perhaps from another job. True if it was built."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_suffix(".lock")):
            if self.is_cached():
                return False
            if self.folder.exists():
                log.warning("the cache entry %s is damaged, and is being rebuilt", self.folder)
            draft = self.folder.with_suffix(".draft")
            for leftover in (self.folder, draft):
                _remove(leftover)
            draft.mkdir()
            try:
                self.build(draft)
                (draft / _CHECKSUMS).write_text(json.dumps(_checksums(draft)))
                draft.rename(self.folder)
            except OSError as error:
                error.filename = error.filename or str(draft)
                raise
            finally:
                _remove(draft)
            _remove(self.folder.with_suffix(".checkpoint"))
            return True


def entry(root: Path, stage: str, *inputs: Any) -> Path:
    """The folder for what `stage` makes of `inputs`: its settings, and its upstream keys."""
    described = json.dumps([_code(stage), inputs], sort_keys=True, default=_plain)
    return root / stage / hashlib.sha256(described.encode()).hexdigest()[:24]


def stamp(path: Path) -> list[Any]:
    """What stands for an input file in a key. Hashing the files would cost more than a rerun."""
    try:
        status = path.stat()
    except OSError:
        return [str(path)]  # reading it will say why
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def usage(root: Path) -> dict[str, tuple[int, int]]:
    """By stage: the number of entries, and their bytes."""
    found: dict[str, tuple[int, int]] = {}
    for path in _owned(root):
        count, size = found.get(path.parent.name, (0, 0))
        size += sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file())
        found[path.parent.name] = count + (not path.suffix), size
    return found


def clear(root: Path, stage: str | None) -> None:
    """Delete entries and checkpoints, but not those being built, and nothing of anyone else's."""
    for path in _owned(root):
        if stage in (None, path.parent.name):
            try:
                with FileLock(path.with_suffix(".lock"), timeout=0):
                    _remove(path)
            except Timeout:
                log.warning("%s is in use, and stays", path)


def _owned(root: Path) -> Iterator[Path]:
    for path in sorted(root.glob("*/*")):
        if _KEY.fullmatch(path.stem) and path.suffix in ("", ".draft", ".checkpoint"):
            yield path


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: sha256_of(path) for path in folder.iterdir() if path.name != _CHECKSUMS}


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


@cache
def _code(stage: str) -> str:
    """A hash of the stage's module and all it imports: editing a model re-ingests nothing."""
    seen: set[Path] = {_PACKAGE / "stages" / "config.py"}  # it imports every stage's settings
    pending, sources = [_PACKAGE / "stages" / f"{stage}.py"], {}
    while pending:
        if (path := pending.pop()) in seen:
            continue
        seen.add(path)
        sources[str(path.relative_to(_PACKAGE))] = source = path.read_text(encoding="utf-8")
        for module, names in _IMPORT.findall(source):
            base = _PACKAGE.joinpath(*module.split("."))
            for target in [base, *(base / name for name in re.findall(r"\w+", names))]:
                if target.with_suffix(".py").is_file():
                    pending.append(target.with_suffix(".py"))
                elif target != base:  # a whole package, whose modules are found by name
                    pending += target.glob("*.py")
    used = [name for name in _LIBRARIES if any(f"import {name}" in s for s in sources.values())]
    described = json.dumps([sources, [version(name) for name in used]], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()
