"""Dataclasses in a file, each a compressed safetensors blob that can be read on its own.

A field is an array, a number, a mapping of arrays by name, or another such dataclass.
Thousands of small kernels share one file, so that no stage pays for thousands of them.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

import numpy as np
import safetensors.numpy
import zstandard
from numpy.typing import NDArray

from pipeline.support.arrays import distinct_rows, starts

T = TypeVar("T")

_ZSTD_LEVEL = 1  # level 3 takes twice as long, to save a twentieth
_OFFSET = np.dtype("<i8")
# The suffixes of keys in a blob.
_NUMBER = "@number"  # a plain number, as an array of one
_SHARED_ROWS = "@row"  # each row's place in a table of which only the distinct rows are stored


def write_records(path: Path, records: Iterable[Any]) -> None:
    """Write the records' blobs, then the offsets of their boundaries, then their number."""
    with path.open("wb") as file:
        sizes = []
        for record in records:
            blob = safetensors.numpy.save(dict(_flatten(record, prefix="")))
            sizes.append(file.write(zstandard.compress(blob, _ZSTD_LEVEL)))
        boundaries = starts(np.array(sizes, np.int64))
        file.write(np.append(boundaries, len(sizes)).astype(_OFFSET).data)


def read_record(cls: type[T], path: Path, index: int, **unstored: Any) -> T:
    """Read one record, and give it the fields in `unstored`.

    Those are the fields, at any depth, whose metadata says that they are not stored.
    """
    with path.open("rb") as file:
        file.seek(-_OFFSET.itemsize, os.SEEK_END)
        (count,) = np.frombuffer(file.read(), _OFFSET).tolist()
        footer_length = count + 2  # the boundaries of `count` blobs, and `count` itself
        file.seek(-_OFFSET.itemsize * (footer_length - index), os.SEEK_END)
        start, end = np.frombuffer(file.read(2 * _OFFSET.itemsize), _OFFSET).tolist()
        file.seek(start)
        arrays = safetensors.numpy.load(zstandard.decompress(file.read(end - start)))
    return cast("T", _rebuild(cls, arrays, prefix="", unstored=unstored))


def _flatten(record: Any, prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield a dataclass's arrays with their keys, such as "configs.LayoutConfigs.options"."""
    for field in fields(record):
        if not field.metadata.get("stored", True):
            continue
        key = prefix + field.name
        value = getattr(record, field.name)
        if is_dataclass(value):
            yield from _flatten(value, f"{key}.{type(value).__name__}.")
        elif isinstance(value, Mapping):
            for name, array in value.items():
                yield f"{key}[{name}]", np.ascontiguousarray(array)
        elif isinstance(value, int | float):
            yield key + _NUMBER, np.array([value])
        elif value is not None:
            yield from _flatten_array(key, value)


def _flatten_array(key: str, array: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    # A model repeats its layers, so wide float tables shrink tenfold without their repeated rows.
    if array.dtype == np.float32 and array.ndim == 2 and min(array.shape) > 128:
        first_occurrences, row_numbers = distinct_rows(array)
        yield key + _SHARED_ROWS, row_numbers.astype(np.int32)
        yield key, np.ascontiguousarray(array[first_occurrences])
    else:
        yield key, np.ascontiguousarray(array)


def _rebuild(
    cls: Any, arrays: Mapping[str, NDArray[Any]], prefix: str, unstored: Mapping[str, Any]
) -> Any:
    """Undo `_flatten`. A field that has no key in `arrays` keeps its default."""
    values = {}
    for name, nested_classes in _nested_classes(cls).items():
        key = prefix + name
        if name in unstored:
            values[name] = unstored[name]
        if key + _SHARED_ROWS in arrays:
            values[name] = arrays[key][arrays[key + _SHARED_ROWS]]
        elif key in arrays:
            values[name] = arrays[key]
        elif key + _NUMBER in arrays:
            values[name] = arrays[key + _NUMBER].item()
        elif mapping := _rebuild_mapping(arrays, key):
            values[name] = mapping
        for nested_class in nested_classes:
            nested_prefix = f"{key}.{nested_class.__name__}."
            if any(stored_key.startswith(nested_prefix) for stored_key in arrays):
                values[name] = _rebuild(nested_class, arrays, nested_prefix, unstored)
    return cls(**values)


def _rebuild_mapping(arrays: Mapping[str, NDArray[Any]], key: str) -> dict[str, NDArray[Any]]:
    """Return the arrays that are stored as "KEY[NAME]", by name."""
    opening = f"{key}["
    stored_keys = sorted(stored_key for stored_key in arrays if stored_key.startswith(opening))
    return {stored_key[len(opening) : -1]: arrays[stored_key] for stored_key in stored_keys}


@cache
def _nested_classes(cls: Any) -> dict[str, list[Any]]:
    """Return for each field the dataclasses that it may hold."""
    return {
        name: [candidate for candidate in (hint, *get_args(hint)) if is_dataclass(candidate)]
        for name, hint in get_type_hints(cls).items()
    }
