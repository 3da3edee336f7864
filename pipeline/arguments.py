"""Checking what users pass to the Python interface, so that a mistake raises InputError."""

import os
from collections.abc import Iterable
from numbers import Integral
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
    if type(value).__name__ != "bool" and not (isinstance(value, Integral) and value in (0, 1)):
        raise wrong(name, value, "True or False")
    return bool(value)


def strings(values: object, name: str) -> list[str]:
    listed = list(values) if isinstance(values, Iterable) else [None]
    if isinstance(values, str | dict) or not all(isinstance(v, str | Path) for v in listed):
        raise wrong(name, values, "a list of strings")
    return list(map(str, listed))
