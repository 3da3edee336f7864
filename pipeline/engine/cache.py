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

from pipeline.engine.locks import NO_FLOCK, hold_lock
from pipeline.support.code import Code, CodeChangedError
from pipeline.support.entry import Entry
from pipeline.support.errors import NO_SPACE, InputError
from pipeline.support.files import read_json, sha256_of
from pipeline.support.processes import cpu_seconds, peak_memory
from pipeline.support.progress import log

_CHECKSUMS = "checksums.json"
_COST = "cost.txt"
_BOOKKEEPING = (_CHECKSUMS, _COST)  # the files of an entry that are no result
_KEY = re.compile(r"[0-9a-f]{24}")


class Cost(NamedTuple):
    """What it cost to build an entry, whichever job did that."""

    cpu_seconds: float = 0
    peak_gb: float = 0  # the memory of the whole process that built it


def is_whole(folder: Path) -> bool:
    """Tell whether the entry exists, and its files match their checksums."""
    try:
        checksums = read_json(folder / _CHECKSUMS)
        return bool(checksums) and checksums == _compute_checksums(folder)
    except (OSError, ValueError):
        return False


def build_unless_cached(folder: Path, build: Callable[[Path], None], code: Code) -> bool:
    """Build the entry unless it is there, perhaps from another job. Return whether it was built."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with hold_lock(folder.with_suffix(".lock"), wait=True):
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
            _fill_draft(draft, build, code)
            draft.rename(folder)
        except CodeChangedError:
            _remove(checkpoint_beside(folder))
            raise
        except OSError as error:
            if error.errno in NO_SPACE:  # a failed write names no file
                error.filename = error.filename or str(draft)
            raise
        finally:
            _remove(draft)
        _remove(checkpoint_beside(folder))
        return True


def _fill_draft(draft: Path, build: Callable[[Path], None], code: Code) -> None:
    """Run `build`, and write its cost and the checksums of its files beside them."""
    began = cpu_seconds()  # `code` has been imported already, so that does not count
    with peak_memory() as peak_bytes:
        build(draft)
    (draft / _COST).write_text(f"{cpu_seconds() - began} {peak_bytes() / 1e9}")
    code.require_unchanged()  # `build` may have imported more
    (draft / _CHECKSUMS).write_text(json.dumps(_compute_checksums(draft), sort_keys=True))


def entry_at(folder: Path) -> Entry:
    return Entry(folder, hashlib.sha256((folder / _CHECKSUMS).read_bytes()).hexdigest())


def cost_of(folder: Path) -> Cost:
    try:
        seconds, gigabytes = (folder / _COST).read_text().split()
        return Cost(float(seconds), float(gigabytes))
    except (OSError, ValueError):
        return Cost()


def checkpoint_beside(folder: Path) -> Path:
    """Return the path at which a build may keep its progress.

    The checkpoint outlives a kill, and is deleted once the entry is whole.
    """
    return folder.with_suffix(".checkpoint")


def stamp(path: Path) -> list[Any]:
    """Return what stands for an input file in a key. Hashing would cost more than a rerun."""
    try:
        status = path.stat()
    except OSError:
        return [str(path)]  # reading it will say why
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@contextmanager
def in_use(root: Path, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Lock the cache. Any number of runs can share the lock, but clearing needs it alone.

    The lock is not named like a run folder's, since the two folders may be one. A file system
    without `flock` goes without it, as it only keeps `cache --clear` from disturbing a run.
    """
    root.mkdir(parents=True, exist_ok=True)
    with (root / ".cache.lock").open("a+b") as file:
        try:
            fcntl.flock(file, mode)
        except OSError as error:
            if error.errno not in NO_FLOCK:
                raise
        yield


def measure_usage(root: Path) -> dict[str, tuple[int, int]]:
    """Return each stage's number of entries and its bytes, with drafts and checkpoints."""
    by_stage: dict[str, tuple[int, int]] = {}
    for path in _list_contents(root):
        stage = path.parent.name
        count, size = by_stage.get(stage, (0, 0))
        try:
            size += sum(file.stat().st_size for file in [path, *path.glob("*")] if file.is_file())
        except FileNotFoundError:  # a run has just published this draft
            continue
        if not path.suffix:
            count += 1
        by_stage[stage] = (count, size)
    return by_stage


def clear(root: Path, stage: str | None) -> None:
    """Delete entries and checkpoints, and nothing of anyone else's."""
    try:
        with in_use(root, fcntl.LOCK_EX | fcntl.LOCK_NB):
            for path in _list_contents(root):
                if stage in (None, path.parent.name):
                    _remove(path)
    except BlockingIOError:
        raise InputError(
            f"a run is using {root}, so nothing was cleared; wait for it to end, or stop it"
        ) from None


def _list_contents(root: Path) -> Iterator[Path]:
    """Yield the entries, drafts and checkpoints. The folder may hold a user's files too."""
    for path in sorted(root.glob("*/*")):
        if _KEY.fullmatch(path.stem) and path.suffix in ("", ".draft", ".checkpoint"):
            yield path


def _compute_checksums(folder: Path) -> dict[str, str]:
    return {
        path.name: sha256_of(path) for path in folder.iterdir() if path.name not in _BOOKKEEPING
    }


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
