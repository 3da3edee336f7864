"""Reading a file that may be compressed, up to a limit."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.support.errors import InputError

SUFFIXES = (".xz", ".gz", ".bz2")

_PACKINGS: dict[bytes, tuple[str, Callable[[Any], Any]]] = {
    b"\xfd7zXZ\0": ("xz", lzma.open),
    b"\x1f\x8b": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
}


def packing_of(head: bytes) -> str | None:
    """The name of a file's compression, from its first bytes."""
    return next((name for magic, (name, _) in _PACKINGS.items() if head.startswith(magic)), None)


def unpacked_stem(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in SUFFIXES else path).stem


def read_unpacked(path: Path, limit: int) -> bytes:
    """Its size is found first, without keeping anything."""
    with path.open("rb") as file:
        for magic, (name, opened) in _PACKINGS.items():
            if file.peek().startswith(magic):
                try:
                    with opened(file) as stream:
                        _require_within(stream.seek(limit + 1), limit)
                        stream.seek(0)
                        return bytes(stream.read())
                except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
                    raise InputError(f"its {name} data is truncated or damaged ({error})") from None
        _require_within(path.stat().st_size, limit)
        return file.read()


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"it holds more than the limit of {limit:,} bytes")
