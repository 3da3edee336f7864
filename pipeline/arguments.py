"""Checking what users pass to the Python interface, so that a mistake raises InputError."""

import os
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral, Real
from pathlib import Path

from pipeline.errors import InputError


def wrong(name: str, value: object, wanted: str) -> InputError:
    return InputError(f"{name}={repr(value)[:60]}: give {wanted}")


def path_from(value: object, name: str) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in (text := os.fsdecode(value)):
        raise wrong(name, value, "a path")
    return Path(os.path.expanduser(text))


def whole_number(value: object, name: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise wrong(name, value, f"a whole number from {least} up")
    return int(value)


def flag(value: object, name: str) -> bool:
    numpys = type(value).__name__ == "bool"  # which is no Integral
    if not numpys and not (isinstance(value, Integral) and value in (0, 1)):
        raise wrong(name, value, "True or False")
    return bool(value)


def strings(values: object, name: str) -> list[str]:
    listed: list[object] = [None]
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | dict):
        with suppress(TypeError):  # an array without axes
            listed = list(values)
    if not all(isinstance(each, str | Path) for each in listed):
        raise wrong(name, values, "a list of strings")
    return list(map(str, listed))


def positive(value: object, name: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not float(value) > 0:
        raise wrong(name, value, "a number above 0")
    return float(value)
