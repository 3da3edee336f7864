"""Reading arrays out of an .npz file that may be damaged, huge, or no .npz file at all.

`numpy.load` gives an array only whole. Here its header comes first, so that limits are checked
before any memory is taken, and its values can then be read a chunk at a time.
"""

import math
import os
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from pipeline.formats.fast_zip import zipfile
from pipeline.formats.unpacking import detect_compression
from pipeline.support.errors import InputError, lacks_memory

MAX_INFLATED_BYTES = 32 * 2**30  # per array; the dataset's largest is 2.6 GB
CHUNK_BYTES = 2**20  # small enough to stay in the processor's cache
_MAX_HEADER_BYTES = 10_000
_END_RECORD_SIGNATURE = b"PK\x05\x06"
_END_RECORD_WITHIN = 22 + 0xFFFF  # bytes from the end of a zip file: the record, and a comment

# What zipfile, zlib-ng and numpy's header parser raise on damaged bytes.
_DAMAGE: tuple[Any, ...] = (
    zipfile.BadZipFile,
    zlib_ng.error,
    tokenize.TokenError,
    EOFError,
    NotImplementedError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


@dataclass(frozen=True)
class StoredArray:
    """An array whose header has been read and whose values have not."""

    stream: IO[bytes]
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    def read(self) -> NDArray[Any]:
        flat = np.frombuffer(self.stream.read(), self.dtype)
        return flat.reshape(self.shape, order="F" if self.fortran_order else "C")

    def read_chunks(self) -> Iterator[NDArray[Any]]:
        """Yield the array in pieces along its first axis. One in Fortran order comes transposed."""
        length, *row_shape = self.shape[::-1] if self.fortran_order else self.shape
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        rows_per_chunk = max(1, CHUNK_BYTES // max(row_bytes, 1))
        for start in range(0, length, rows_per_chunk):
            rows = min(rows_per_chunk, length - start)
            values = np.frombuffer(self.stream.read(rows * row_bytes), self.dtype)
            yield values.reshape(rows, *row_shape)


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.keys = {name.removesuffix(".npy") for name in archive.namelist()}

    def require_whole_listing(self) -> None:
        """Raise if damage has renamed or hidden an entry, whose array would then seem absent."""
        entries = self._archive.infolist()
        for entry in entries:
            self._archive.open(entry).close()  # this compares the zip's two records of the name
        if self._read_stated_entry_count() != min(len(entries), 0xFFFF):
            raise zipfile.BadZipFile("its list of arrays is incomplete")

    def _read_stated_entry_count(self) -> int:
        """Return the number of entries in the zip's end record, which stops counting at 0xFFFF."""
        file = self._archive.fp
        assert file
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _END_RECORD_WITHIN, 0))
        _, _, end_record = file.read().rpartition(_END_RECORD_SIGNATURE)
        return int.from_bytes(end_record[6:8], "little")

    def open_array(self, key: str) -> StoredArray:
        """Read and check an array's header."""
        try:
            entry = self._archive.getinfo(f"{key}.npy")
        except KeyError:
            raise InputError(f"the array '{key}' is missing; is this a TpuGraphs file?") from None
        stream = self._archive.open(entry)
        shape, fortran_order, dtype = _parse_header(stream.readline(_MAX_HEADER_BYTES))
        if dtype.hasobject:
            raise InputError(f"'{key}' is an object array; pickles are never loaded")
        if dtype.kind not in "iuf":
            raise InputError(f"'{key}' has dtype {dtype}, not a number type")
        inflated = math.prod(shape) * dtype.itemsize
        if inflated > MAX_INFLATED_BYTES:
            raise InputError(
                f"'{key}' inflates to {inflated:,} bytes; the limit is {MAX_INFLATED_BYTES:,}"
            )
        # Equal sizes also mean that reading the values reaches the end, where the CRC is checked.
        if inflated != entry.file_size - stream.tell():
            raise zipfile.BadZipFile(f"the size of '{key}' does not match its shape {shape}")
        return StoredArray(stream, shape, fortran_order, dtype)


@lru_cache(maxsize=4096)  # small files repeat their headers, and parsing one is slow
def _parse_header(first_line: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read an array's shape, whether it is in Fortran order, and its dtype."""
    stream = BytesIO(first_line)
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Open an .npz file. What goes wrong inside the block becomes an InputError that names it."""
    try:
        with path.open("rb") as file:
            if impostor := describe_impostor(file.read(512)):
                raise InputError(impostor)
            with zipfile.ZipFile(file) as archive:
                yield Archive(archive)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except _DAMAGE as error:
        if lacks_memory(error):
            raise
        raise InputError(f"{path}: truncated or damaged ({error}); download it again") from None


def describe_impostor(head: bytes) -> str | None:
    """Say what a file really is, if its first bytes show a failed download or a packed archive."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "the file is empty; download it again"
    if text.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "this is an HTML or XML page, not data; the download probably needed a login"
    if text.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the data; run `git lfs pull`"
    archive_format = "tar" if head[257:262] == b"ustar" else detect_compression(head)
    if archive_format:
        return f"this {archive_format} archive is not yet unpacked; unpack it first"
    return None
