"""Writing where a user may have files of their own: no input is replaced, and nothing is lost.

A command marks each file that it writes with its own name and the file's checksum, in an extended
attribute. So it simply replaces its last output, and it keeps any other file in `earlier/N`.
Where the file system has no such attributes, it keeps every file that it changes.
"""

import filecmp
import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import xattr

from pipeline.support.errors import InputError
from pipeline.support.files import is_stream, sha256_of
from pipeline.support.progress import log

EARLIER = "earlier"
_MARK_ATTRIBUTE = "user.tpurank"
_BACKUP_MARK = "kept"  # on each `earlier/N`


def require_apart(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise if an output is one of the inputs, or another of the outputs."""
    taken = {path.expanduser().resolve() for path in inputs}
    for target in outputs:
        if target.resolve() in taken:
            raise InputError(f"{target} is one of the inputs, or both outputs; name another output")
        taken.add(target.resolve())


@contextmanager
def protect_user_files(
    command: str, *paths: Path, recorded: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Let the block write `paths`, which lie in one folder, without losing a user's file there.

    A run folder has `recorded` its own files' checksums by name. Those decide instead of the marks,
    because a file that was moved there from another run is marked too.
    """
    files = [path for path in paths if not is_stream(path)]
    user_files = [
        path for path in files if path.is_file() and not _is_last_output(path, command, recorded)
    ]
    backup = None
    if user_files:
        backup = _copy_to_backup(user_files[0].parent, [path.name for path in user_files])
    inodes_before = {path: _inode(path) for path in files}
    try:
        yield
    finally:
        for path in files:
            if path.is_file() and _inode(path) != inodes_before[path]:  # it has been replaced
                _write_mark(path, _output_mark(command, path))
        if backup:
            _keep_only_changed(user_files, backup)


def set_aside(out: Path, names: Iterable[str], whose: str = "the folder's own") -> Path | None:
    """Copy the named files and folders into a new `earlier/N`, and return that if any existed."""
    existing = [name for name in names if (out / name).is_file() or (out / name).is_dir()]
    if not existing:
        return None
    backup = _copy_to_backup(out, existing)
    _announce_backup(whose, existing, backup)
    return backup


def was_set_aside(folder: Path) -> bool:
    return folder.parent.name == EARLIER and _read_mark(folder) == _BACKUP_MARK


def _is_last_output(path: Path, command: str, recorded: Mapping[str, str] | None) -> bool:
    """Tell whether the file is just as `command` last wrote it."""
    if recorded is None:
        return _read_mark(path) == _output_mark(command, path)
    return recorded.get(path.name) == sha256_of(path)


def _copy_to_backup(out: Path, names: Sequence[str]) -> Path:
    """Copy files and folders into the first `earlier/N` that does not exist, and return that."""
    candidates = (out / EARLIER / str(number) for number in itertools.count(1))
    backup = next(path for path in candidates if not path.exists())
    backup.mkdir(parents=True)
    _write_mark(backup, _BACKUP_MARK)
    for name in names:
        (backup / name).parent.mkdir(parents=True, exist_ok=True)
        if (out / name).is_dir():
            shutil.copytree(out / name, backup / name)
        else:
            shutil.copy2(out / name, backup / name)
    return backup


def _keep_only_changed(paths: Sequence[Path], backup: Path) -> None:
    """Delete the copies of the files that are as they were, and `backup` if that empties it."""
    for path in paths:
        if path.is_file() and filecmp.cmp(path, backup / path.name, shallow=False):
            (backup / path.name).unlink()
    kept = sorted(path.name for path in backup.iterdir())
    if kept:
        _announce_backup("the folder's own", kept, backup)
        return
    backup.rmdir()
    with suppress(OSError):  # `earlier` stays if it holds other backups
        backup.parent.rmdir()


def _announce_backup(whose: str, names: Sequence[str], backup: Path) -> None:
    files = f"{whose} {', '.join(names)}"
    log.warning("kept %s in %s; `tpurank earlier DIR --clear` deletes such copies", files, backup)


def _inode(path: Path) -> int | None:
    return path.stat().st_ino if path.is_file() else None


def _output_mark(command: str, path: Path) -> str:
    return f"{command} {sha256_of(path)}"


def _write_mark(path: Path, text: str) -> None:
    with suppress(OSError):
        xattr.setxattr(path, _MARK_ATTRIBUTE, text.encode())


def _read_mark(path: Path) -> str | None:
    with suppress(OSError):
        return xattr.getxattr(path, _MARK_ATTRIBUTE).decode(errors="replace")
    return None
