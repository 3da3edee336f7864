"""Writing files so that a crash or a full disk leaves the old one whole."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pipeline.support.errors import NO_SPACE

DRAFT = ".tpurank-draft"  # ends the name of whatever is half-written beside a user's files


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` only if the block completes.

    A symlink stays, and its target is replaced. A pipe or a device is written to.
    """
    try:
        open_draft = _draft_for_stream if is_stream(path) else _draft_for_file
        with open_draft(path) as draft:
            yield draft
    except OSError as error:
        is_about_draft = str(error.filename).endswith(DRAFT)
        is_failed_write = error.filename is None and error.errno in (*NO_SPACE, errno.EPIPE)
        if is_about_draft or is_failed_write:
            error.filename = str(path)
        raise


def move(source: Path, target: Path) -> None:
    """Move a file within one folder's tree. A symlink or a stream at `target` is written to."""
    if target.is_symlink() or is_stream(target):
        with replace_atomically(target) as draft:
            shutil.copyfile(source, draft)
    else:
        source.replace(target)


def is_stream(path: Path) -> bool:
    """Tell whether `path` is a pipe, a device or an open file descriptor.

    /dev/stdout counts even where it leads to a regular file, because the shell has that open.
    """
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def _draft_for_stream(path: Path) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        draft = Path(folder, DRAFT)
        yield draft
        with draft.open("rb") as source, path.open("ab") as stream:
            shutil.copyfileobj(source, stream)


@contextmanager
def _draft_for_file(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".{uuid.uuid4().hex}{DRAFT}"
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.is_file():
            with suppress(PermissionError):  # some file systems have no modes
                shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replace_atomically(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))  # a path need not be UTF-8


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def is_utf8(name: str) -> bool:
    """Tell whether a file name is valid UTF-8. Python holds other bytes as lone surrogates."""
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
