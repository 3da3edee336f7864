"""Counting a protobuf's parts before it is parsed.

An empty instruction takes two bytes in a file and 150 in memory, so a file's size is no bound. The
protobuf library cannot stop at a count, so this module steps over the encoded fields itself. Each
field begins with a *tag*, which holds its number and, in the low three bits, its *wire type*.
"""

from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from pipeline.formats.npz import LIMITS
from pipeline.support.errors import InputError

_COUNTED = {  # in one file, by type: their name and their limit
    "Instruction": ("instructions", 2 * LIMITS["nodes"]),
    "Computation": ("computations", LIMITS["nodes"] // 2),
    "ModuleTuningData": ("modules", 100_000),
    "ConfigProfile": ("runs", LIMITS["configs"]),
    "": ("other fields", 2_000_000),
}
_CONTAINERS = ("ModuleTuningData", "HloModuleProto", "Computation")
_LOOKED_INTO_FROM = 2**20  # bytes, for the other types
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_MOST_MERGED = 100


@dataclass(slots=True)
class _Allowance:
    """How many more parts of one type a file may have, and what is raised beyond that."""

    left: int
    error: Exception


_Allowances = dict[str, _Allowance]  # by type, as in `_COUNTED`


def check_counts(content: bytes, descriptor: Any) -> None:
    """Raise InputError over a limit, and DecodeError if `content` is no message of that type."""
    allowances = {
        kind: _Allowance(limit, InputError(f"it has more than the limit of {limit:,} {name}"))
        for kind, (name, limit) in _COUNTED.items()
    }
    try:
        _walk(content, 0, len(content), descriptor, allowances)
    except (IndexError, RecursionError):
        raise DecodeError from None


def _walk(content: bytes, at: int, end: int, schema: Any, allowances: _Allowances) -> None:
    """Count the fields of the message that lies between `at` and `end`."""
    rules: dict[int, tuple[Any, _Allowance]] = {}
    while at < end:
        tag, size, at = content[at], content[at + 1], at + 2
        if tag > 127 or size > 127 or tag & 7 != 2:  # the usual field needs no calls
            tag, size, at = _field(content, at - 2)
        if tag not in rules:
            rules[tag] = _rule(schema, tag, allowances)
        inner, allowance = rules[tag]
        if not allowance.left:
            raise allowance.error
        allowance.left -= 1
        if size and inner and (size >= _LOOKED_INTO_FROM or inner.name in _CONTAINERS):
            _walk(content, at, at + size, inner, allowances)
        at += size
    if at > end:
        raise DecodeError


def _rule(schema: Any, tag: int, allowances: _Allowances) -> tuple[Any, _Allowance]:
    """Find the field's type, if it is a message, and the allowance that it counts against."""
    field: Any = schema.fields_by_number.get(tag >> 3) if tag & 7 == 2 else None
    inner = field and field.message_type
    if inner and field.has_presence:  # it is no list, so many of them mean another type of message
        return inner, _Allowance(_MOST_MERGED, DecodeError())
    return inner, allowances.get(inner.name if inner else "", allowances[""])


def _field(content: bytes, at: int) -> tuple[int, int, int]:
    """Read a field's tag, and the size and the start of what is left of the field."""
    tag, at = _varint(content, at)
    if (wire := tag & 7) in _FIXED_BYTES:
        return tag, _FIXED_BYTES[wire], at
    if wire not in (0, 2):
        raise DecodeError
    value, at = _varint(content, at)
    return tag, value if wire else 0, at


def _varint(content: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (content[at + place] & 127) << 7 * place
        if content[at + place] < 128:
            return value, at + place + 1
    raise DecodeError
