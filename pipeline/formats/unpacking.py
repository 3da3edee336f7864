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

_MAGIC_BYTES = {"xz": b"\xfd7zXZ\0", "gzip": b"\x1f\x8b", "bzip2": b"BZh"}
_OPENERS: dict[str, Callable[[Any], Any]] = {"xz": lzma.open, "gzip": gzip.open, "bzip2": bz2.open}


def detect_compression(head: bytes) -> str | None:
    """Return the name of a file's compression from its first bytes, or None if it has none."""
    for name, magic in _MAGIC_BYTES.items():
        if head.startswith(magic):
            return name
    return None


def unpacked_stem(path: Path) -> str:
    """Return "a" for both "a.pb" and "a.pb.gz"."""
    if path.suffix.lower() in SUFFIXES:
        return path.with_suffix("").stem
    return path.stem


def read_unpacked(path: Path, limit: int) -> bytes:
    """Read and decompress a file. One of more than `limit` bytes is refused before it is held."""
    with path.open("rb") as file:
        compression = detect_compression(file.peek())
        if compression is None:
            _require_within(path.stat().st_size, limit)
            return file.read()
        try:
            with _OPENERS[compression](file) as stream:
                size = stream.seek(limit + 1)  # this decompresses, but keeps nothing
                _require_within(size, limit)
                stream.seek(0)
                return bytes(stream.read())
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"its {compression} data is truncated or damaged ({error})") from None


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"it holds more than the limit of {limit:,} bytes")
