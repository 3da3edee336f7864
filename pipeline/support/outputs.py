"""Writing where a user may have files of their own: no input is replaced, and nothing is lost.

A command marks each file that it writes with its own name and the file's checksum, in an extended
attribute. So it simply replaces its last output, and it keeps any other file in `earlier/N`.
Where the file system has no such attributes, it keeps every file that it changes. Only the user
deletes what has been kept.
"""

import filecmp
import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import xattr

from pipeline.support.errors import InputError
from pipeline.support.files import DRAFT, is_stream, sha256_of
from pipeline.support.progress import log

EARLIER = "earlier"
_MARK_ATTRIBUTE = "user.tpurank"


def require_apart(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise if an output is one of the inputs, or another of the outputs."""
    taken = {path.expanduser().resolve() for path in inputs}
    for target in outputs:
        if target.resolve() in taken:
            raise InputError(f"{target} is one of the inputs, or both outputs; name another output")
        taken.add(target.resolve())


@contextmanager
def protect_user_files(
    command: str,
    *paths: Path,
    recorded: Mapping[str, str] | None = None,
    backup: Path | None = None,
) -> Iterator[None]:
    """Let the block write `paths`, which lie in one folder, without losing a user's file there.

    A run folder has `recorded` its own files' checksums by name. Those decide instead of the marks,
    because a file that was moved there from another run is marked too. A command with several such
    blocks gives them one `backup` from `choose_backup`, so that it makes only one `earlier/N`.
    """
    files = [path for path in paths if not is_stream(path)]
    user_files = [
        path for path in files if path.is_file() and not _is_last_output(path, command, recorded)
    ]
    if user_files:
        backup = backup or choose_backup(user_files[0].parent)
        _copy_to_backup(user_files, backup)
    inodes_before = {path: _inode(path) for path in files}
    try:
        yield
    finally:
        for path in files:
            if path.is_file() and _inode(path) != inodes_before[path]:  # it has been replaced
                _write_mark(path, _output_mark(command, path))
        if user_files and backup:
            _keep_only_changed(user_files, backup)


def set_aside(out: Path, names: Iterable[str], whose: str = "the folder's own") -> None:
    """Copy those of the named files and folders that exist into a new `earlier/N`."""
    existing = [out / name for name in names if (out / name).is_file() or (out / name).is_dir()]
    if existing:
        backup = choose_backup(out)
        _copy_to_backup(existing, backup)
        _announce_backup(whose, existing, backup)


def choose_backup(folder: Path) -> Path:
    """Return the first `earlier/N` in the folder that does not exist yet."""
    candidates = (folder / EARLIER / str(number) for number in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def is_backup(folder: Path) -> bool:
    return folder.parent.name == EARLIER and folder.name.isdigit()


def _is_last_output(path: Path, command: str, recorded: Mapping[str, str] | None) -> bool:
    """Tell whether the file is just as `command` last wrote it."""
    if recorded is None:
        return _read_mark(path) == _output_mark(command, path)
    return recorded.get(path.name) == sha256_of(path)


def _copy_to_backup(paths: Sequence[Path], backup: Path) -> None:
    """Copy files and folders into `backup`, where none appears until all the copies are whole."""
    with TemporaryDirectory(prefix=".", suffix=DRAFT, dir=paths[0].parent) as draft:
        for path in paths:
            _copy_tree(path, Path(draft, path.name))
        backup.mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.move(Path(draft, path.name), backup / path.name)


def _copy_tree(source: Path, target: Path) -> None:
    """Copy a file or a folder. `shutil.copytree` would hide the number of an error."""
    if source.is_dir():
        target.mkdir()
        for path in source.iterdir():
            _copy_tree(path, target / path.name)
    else:
        shutil.copy2(source, target)


def _keep_only_changed(paths: Sequence[Path], backup: Path) -> None:
    """Delete the copies of the files that are as they were, and `backup` if that empties it."""
    changed = []
    for path in paths:
        if path.is_file() and filecmp.cmp(path, backup / path.name, shallow=False):
            (backup / path.name).unlink()
        else:
            changed.append(path)
    if changed:
        _announce_backup("the folder's own", changed, backup)
    with suppress(OSError):  # a folder stays if it holds anything
        backup.rmdir()
        backup.parent.rmdir()


def _announce_backup(whose: str, paths: Sequence[Path], backup: Path) -> None:
    log.warning("kept %s %s in %s", whose, ", ".join(path.name for path in paths), backup)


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
