"""Frozen dataclasses that check their own types and ranges. The values live in `conf/`."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic
from pydantic import Field

from pipeline.errors import InputError, bulleted

T = TypeVar("T")

Count = Annotated[int, Field(ge=0, strict=True)]
PositiveCount = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(cls: type[T]) -> type[T]:
    rules = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    checked = pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=rules)
    return cast("type[T]", checked)


def parse(cls: type[T], values: Mapping[str, Any], section: str = "") -> T:
    """Build `cls` from plain values, or list every bad key. `section` prefixes the keys' names."""
    try:
        return cls(**values)
    except pydantic.ValidationError as error:
        problems = [_describe(detail, section) for detail in error.errors()]
        raise InputError(bulleted("Invalid settings:", problems)) from None


def _describe(detail: Mapping[str, Any], section: str) -> str:
    key = ".".join(str(part) for part in (section, *detail["loc"]) if part != "")
    if detail["type"] == "unexpected_keyword_argument":
        return f"{key}: unknown key; check its spelling against the files in conf/"
    if detail["type"] == "missing":
        return f"{key}: needs a value"
    cause = detail["msg"].removeprefix("Value error, ")
    return f"{key}={detail['input']!r}: {cause[0].lower()}{cause[1:]}"
