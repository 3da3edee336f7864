"""Settings and arguments that check their own types and ranges. The values live in `conf/`."""

import os
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic
import yaml
from pydantic import Field

from pipeline.support.errors import InputError, format_bullets

T = TypeVar("T")

Count = Annotated[int, Field(ge=0, strict=True)]
PositiveCount = Annotated[int, Field(ge=1, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: type[T]) -> type[T]:
    """Make `cls` a frozen, keyword-only dataclass that checks its fields when it is built."""
    rules = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    dataclass = pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=rules)
    return cast("type[T]", dataclass)


def parse(cls: type[T], values: Mapping[str, Any], section: str = "") -> T:
    """Build `cls` from plain values, or list every bad key. `section` prefixes the keys' names."""
    try:
        return cls(**values)
    except pydantic.ValidationError as error:
        problems = [_describe_problem(detail, section) for detail in error.errors()]
        raise InputError(format_bullets("Invalid settings:", problems)) from None


def packaged_conf(name: str) -> Any:
    """Read one file of `conf/`, such as "prune/default", without Hydra or any overrides."""
    return yaml.safe_load((files("pipeline.conf") / f"{name}.yaml").read_bytes())


def parse_argument(name: str, value: object, kind: Any) -> Any:
    """Check what a user passed to the Python interface, and convert it to the type `kind`."""
    try:
        return _type_adapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(f"{name}={repr(value)[:60]}: {_cause(error.errors()[0])}") from None


def parse_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise InputError(f"{name}={repr(value)[:60]}: give a path")
    return Path(os.path.expanduser(os.fsdecode(value)))


_type_adapter = cache(pydantic.TypeAdapter)


def _describe_problem(detail: Mapping[str, Any], section: str) -> str:
    key = ".".join(str(part) for part in (section, *detail["loc"]) if part != "")
    if detail["type"] == "unexpected_keyword_argument":
        return f"{key}: unknown key; check its spelling in conf/, and CHANGELOG.md for old keys"
    if detail["type"] == "missing":
        return f"{key}: needs a value"
    return f"{key}={detail['input']!r}: {_cause(detail)}"


def _cause(detail: Mapping[str, Any]) -> str:
    cause = detail["msg"].removeprefix("Value error, ")
    return cause[0].lower() + cause[1:]
