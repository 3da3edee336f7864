"""Dataclasses in a file, each a safetensors blob that can be read on its own.

A field is an array, a number, a mapping of arrays by name, or another such dataclass.
Thousands of small kernels share one file, so that no stage pays for thousands of them.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_type_hints

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pipeline.support.arrays import distinct_rows, starts

T = TypeVar("T")

_OFFSET = np.dtype("<i8")
_NUMBER = "@number"
_SHARED_ROWS = "@row"  # a model repeats its layers, so wide float tables shrink tenfold


def write_records(path: Path, records: Iterable[Any]) -> None:
    """The blobs, then their boundaries, then their number."""
    with path.open("wb") as file:
        sizes = [file.write(safetensors.numpy.save(dict(_flatten(each, "")))) for each in records]
        file.write(np.append(starts(np.array(sizes, np.int64)), len(sizes)).astype(_OFFSET).data)


def read_record(cls: type[T], path: Path, index: int, **unstored: Any) -> T:
    """`unstored` gives the fields, at any depth, whose metadata says that they are not stored."""
    with path.open("rb") as file:
        file.seek(-_OFFSET.itemsize, 2)
        (count,) = np.frombuffer(file.read(), _OFFSET).tolist()
        file.seek(-_OFFSET.itemsize * (count + 2 - index), 2)
        first, last = np.frombuffer(file.read(2 * _OFFSET.itemsize), _OFFSET).tolist()
        file.seek(first)
        arrays = safetensors.numpy.load(file.read(last - first))
    return cast("T", _rebuild(cls, arrays, "", unstored))


def _flatten(record: Any, prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    for field in (each for each in fields(record) if each.metadata.get("stored", True)):
        key, value = prefix + field.name, getattr(record, field.name)
        if is_dataclass(value):
            yield from _flatten(value, f"{key}.{type(value).__name__}.")
        elif isinstance(value, Mapping):
            yield from ((f"{key}[{name}]", np.ascontiguousarray(value[name])) for name in value)
        elif isinstance(value, int | float):
            yield key + _NUMBER, np.array([value])
        elif value is not None:
            if value.dtype == np.float32 and value.ndim == 2 and min(value.shape) > 128:
                first, number = distinct_rows(value)
                yield key + _SHARED_ROWS, number.astype(np.int32)
                value = value[first]
            yield key, np.ascontiguousarray(value)


def _rebuild(
    cls: Any, arrays: Mapping[str, NDArray[Any]], prefix: str, unstored: Mapping[str, Any]
) -> Any:
    values = {name: unstored[name] for name in unstored if name in _nested_classes(cls)}
    for name, classes in _nested_classes(cls).items():
        key = prefix + name
        if key in arrays:
            values[name] = arrays[key][arrays.get(key + _SHARED_ROWS, slice(None))]
        if key + _NUMBER in arrays:
            values[name] = arrays[key + _NUMBER].item()
        if named := sorted(each for each in arrays if each.startswith(f"{key}[")):
            values[name] = {each[len(key) + 1 : -1]: arrays[each] for each in named}
        for nested in classes:
            inner = f"{key}.{nested.__name__}."
            if any(stored.startswith(inner) for stored in arrays):
                values[name] = _rebuild(nested, arrays, inner, unstored)
    return cls(**values)


@cache
def _nested_classes(cls: Any) -> dict[str, list[Any]]:
    """For each field, the dataclasses that it may hold."""
    return {
        name: [each for each in (hint, *get_args(hint)) if is_dataclass(each)]
        for name, hint in get_type_hints(cls).items()
    }
