"""Writing files so that a crash or a full disk leaves the old one whole."""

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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` only if the block completes.

    A symlink stays, and its target is replaced. A pipe or a device is written to.
    """
    try:
        with (_streaming if is_stream(path) else _renaming)(path) as draft:
            yield draft
    except OSError as error:
        if str(error.filename or ".draft").endswith(".draft"):
            error.filename = str(path)
        raise


def move(source: Path, target: Path) -> None:
    """Within one folder's tree. What `target` leads to is replaced, as by `replacing`."""
    if target.is_symlink() or is_stream(target):
        with replacing(target) as draft:
            shutil.copyfile(source, draft)
    else:
        source.replace(target)


def is_stream(path: Path) -> bool:
    """/dev/stdout is one even where it leads to a file, which the shell has open."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def _streaming(path: Path) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield (draft := Path(folder, ".draft"))
        with draft.open("rb") as source, path.open("ab") as stream:
            shutil.copyfileobj(source, stream)


@contextmanager
def _renaming(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".{uuid.uuid4().hex}.draft"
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
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))  # a path need not be UTF-8


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def is_utf8(name: str) -> bool:
    """Python holds a name's other bytes as lone surrogates."""
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
