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
_MARK, _KEPT = "user.tpurank", "kept"


def require_apart(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    taken = {path.expanduser().resolve() for path in inputs}
    for target in outputs:
        if target.resolve() in taken:
            raise InputError(f"{target} is one of the inputs, or both outputs; name another output")
        taken.add(target.resolve())


@contextmanager
def replacing_own(
    command: str, *paths: Path, recorded: Mapping[str, str] | None = None
) -> Iterator[None]:
    """The block may write these files, which lie in one folder.

    A run folder has `recorded` its own files' checksums by name, and those decide instead of marks:
    another run's file is marked too.
    """

    def is_own(path: Path) -> bool:
        if recorded is None:
            return _mark_of(path) == f"{command} {sha256_of(path)}"
        return recorded.get(path.name) == sha256_of(path)

    paths = tuple(path for path in paths if not is_stream(path))
    foreign = [path for path in paths if path.is_file() and not is_own(path)]
    folder = _copied_aside(foreign[0].parent, [path.name for path in foreign]) if foreign else None
    before = {path: _identity(path) for path in paths}
    try:
        yield
    finally:
        for path in paths:
            if path.is_file() and _identity(path) != before[path]:
                _mark(path, f"{command} {sha256_of(path)}")
        if folder:
            _keep_what_changed(foreign, folder)


def set_aside(out: Path, names: Iterable[str], whose: str = "the folder's own") -> Path | None:
    """Copies those that exist into a new `earlier/N`, and returns that."""
    if not (found := [name for name in names if (out / name).is_file() or (out / name).is_dir()]):
        return None
    _announce(whose, found, folder := _copied_aside(out, found))
    return folder


def was_set_aside(folder: Path) -> bool:
    return folder.parent.name == EARLIER and _mark_of(folder) == _KEPT


def _copied_aside(out: Path, names: Sequence[str]) -> Path:
    numbered = (out / EARLIER / str(number) for number in itertools.count(1))
    (folder := next(path for path in numbered if not path.exists())).mkdir(parents=True)
    _mark(folder, _KEPT)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (out / name).is_dir() else shutil.copy2)(out / name, folder / name)
    return folder


def _keep_what_changed(paths: Sequence[Path], folder: Path) -> None:
    for path in paths:
        if path.is_file() and filecmp.cmp(path, folder / path.name, shallow=False):
            (folder / path.name).unlink()
    if kept := sorted(path.name for path in folder.iterdir()):
        _announce("the folder's own", kept, folder)
        return
    folder.rmdir()
    with suppress(OSError):  # unless it has others
        folder.parent.rmdir()


def _announce(whose: str, names: Sequence[str], folder: Path) -> None:
    what = f"{whose} {', '.join(names)}"
    log.warning("kept %s in %s; `tpurank earlier DIR --clear` deletes such copies", what, folder)


def _identity(path: Path) -> int | None:
    """A file that is replaced gets another inode."""
    return path.stat().st_ino if path.is_file() else None


def _mark(path: Path, text: str) -> None:
    with suppress(OSError):
        xattr.setxattr(path, _MARK, text.encode())


def _mark_of(path: Path) -> str | None:
    with suppress(OSError):
        return xattr.getxattr(path, _MARK).decode(errors="replace")
    return None
