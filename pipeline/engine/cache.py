"""The stage cache: `<root>/<stage>/<key>/`, built under a lock and published by rename."""

import fcntl
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from pipeline.engine.code import Code, CodeChangedError
from pipeline.support.entry import Entry
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, sha256_of
from pipeline.support.processes import cpu_seconds, peak_memory
from pipeline.support.progress import log

_CHECKSUMS, _COST = "checksums.json", "cost.txt"
_OURS = (_CHECKSUMS, _COST)
_KEY = re.compile(r"[0-9a-f]{24}")


class Cost(NamedTuple):
    """Of building an entry, whichever job did that."""

    cpu_seconds: float = 0
    peak_gb: float = 0  # of its process


def is_whole(folder: Path) -> bool:
    try:
        checksums = read_json(folder / _CHECKSUMS)
        return bool(checksums) and checksums == _checksums(folder)
    except (OSError, ValueError):
        return False


def ensure(folder: Path, build: Callable[[Path], None], code: Code) -> bool:
    """Build the entry unless it is there, perhaps from another job. True if it was built."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if is_whole(folder):
            return False
        if folder.exists():
            log.warning("the cache entry %s is damaged, and is being rebuilt", folder)
        code.require_unchanged()
        draft = folder.with_suffix(".draft")
        for leftover in (folder, draft):
            _remove(leftover)
        draft.mkdir()
        try:
            began = cpu_seconds()  # after `code` has been imported
            with peak_memory() as peak:
                build(draft)
            (draft / _COST).write_text(f"{cpu_seconds() - began} {peak() / 1e9}")
            code.require_unchanged()  # `build` may have imported more
            (draft / _CHECKSUMS).write_text(json.dumps(_checksums(draft), sort_keys=True))
            draft.rename(folder)
        except CodeChangedError:
            _remove(checkpoint_beside(folder))
            raise
        except OSError as error:
            error.filename = error.filename or str(draft)
            raise
        finally:
            _remove(draft)
        _remove(checkpoint_beside(folder))
        return True


def entry_at(folder: Path) -> Entry:
    return Entry(folder, hashlib.sha256((folder / _CHECKSUMS).read_bytes()).hexdigest())


def cost_of(folder: Path) -> Cost:
    try:
        return Cost(*map(float, (folder / _COST).read_text().split()))
    except (OSError, ValueError):
        return Cost()


def files_of(entry: Entry) -> list[Path]:
    return [path for path in sorted(entry.folder.iterdir()) if path.name not in _OURS]


def checkpoint_beside(folder: Path) -> Path:
    """Where a build may keep its progress. It outlives a kill, and goes once the entry is whole."""
    return folder.with_suffix(".checkpoint")


def stamp(path: Path) -> list[Any]:
    """What stands for an input file in a key. Hashing the files would cost more than a rerun."""
    try:
        status = path.stat()
    except OSError:
        return [str(path)]  # reading it will say why
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextmanager
def in_use(root: Path, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Any number of runs share the cache, while clearing needs it alone.

    The lock is not named like a run folder's, since the two folders may be one.
    """
    root.mkdir(parents=True, exist_ok=True)
    with (root / ".cache.lock").open("a+b") as file:
        fcntl.flock(file, mode)
        yield


def usage(root: Path) -> dict[str, tuple[int, int]]:
    """By stage: the number of entries, and their bytes."""
    found: dict[str, tuple[int, int]] = {}
    for path in _owned(root):
        count, size = found.get(path.parent.name, (0, 0))
        try:
            size += sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file())
        except FileNotFoundError:  # a run has just published this draft
            continue
        found[path.parent.name] = count + (not path.suffix), size
    return found


def clear(root: Path, stage: str | None) -> None:
    """Delete entries and checkpoints, and nothing of anyone else's."""
    try:
        with in_use(root, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for path in _owned(root):
                if stage in (None, path.parent.name):
                    _remove(path)
    except BlockingIOError:
        raise InputError(
            f"a run is using {root}, so nothing was cleared; wait for it to end, or stop it"
        ) from None


def _owned(root: Path) -> Iterator[Path]:
    for path in sorted(root.glob("*/*")):
        if _KEY.fullmatch(path.stem) and path.suffix in ("", ".draft", ".checkpoint"):
            yield path


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: sha256_of(path) for path in folder.iterdir() if path.name not in _OURS}


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
