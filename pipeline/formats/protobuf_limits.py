"""Checking a protobuf against the limits before it is parsed.

An empty instruction takes two bytes in a file and 150 in memory. The protobuf library cannot count
the values of a field without keeping them, so they are counted in the wire format.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from google.protobuf.message import DecodeError

from pipeline.formats.hlo_schema import message_class
from pipeline.formats.npz_schema import LIMITS
from pipeline.support.errors import InputError

# For each type of file, the fields that lead to its modules.
MODULE_PATHS = {
    "ModuleTuningData": ("module",),
    "TuningData": ("modules", "module"),
    "HloProto": ("hlo_module",),
    "HloModuleProto": (),
}
_MODULE = 1  # these are numbers of fields; see hlo_schema.py
_MODULES = 1
_INSTRUCTIONS = 2
_COMPUTATIONS = 3
_RUNS = 3
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def holds_modules(message_type: str, content: bytes) -> bool:
    """Tell whether `content`, read as that type, has modules and no empty one among them.

    Raise an InputError if one is too large, and a DecodeError if the content is no such message.
    """
    outline = message_class(message_type, outline=True).FromString(content)
    for name in MODULE_PATHS[message_type]:
        outline = getattr(outline, name)
    if not outline.HasField("computations"):
        return False

    message = memoryview(content)
    if message_type == "HloModuleProto":
        return _has_nodes([message])
    if message_type == "HloProto":
        return _has_nodes(_read_field(message, _MODULE))
    if message_type == "TuningData":
        return all(map(_has_tuned_module, _read_field(message, _MODULES)))
    return _has_tuned_module(message)


def _has_tuned_module(tuning: memoryview) -> bool:
    runs = _read_field(tuning, _RUNS)
    _require_within_limit(_count_past_limit(runs, "configs"), "configs")
    return _has_nodes(_read_field(tuning, _MODULE))


def _has_nodes(module_parts: Iterable[memoryview]) -> bool:
    """Tell whether a module has computations. An empty one counts as a node towards the limit."""
    nodes = 0
    for part in module_parts:  # a message may come in several parts, which a parser merges
        for computation in _read_field(part, _COMPUTATIONS):
            instructions = _read_field(computation, _INSTRUCTIONS)
            nodes += max(_count_past_limit(instructions, "nodes"), 1)
            _require_within_limit(nodes, "nodes")
    return nodes > 0


def _count_past_limit(values: Iterable[memoryview], limit_name: str) -> int:
    """Count the values, but stop at the first that exceeds the limit."""
    return sum(1 for _ in islice(values, LIMITS[limit_name] + 1))


def _require_within_limit(count: int, limit_name: str) -> None:
    if count > LIMITS[limit_name]:
        raise InputError(f"it has more than the limit of {LIMITS[limit_name]:,} {limit_name}")


def _read_field(message: memoryview, number: int) -> Iterator[memoryview]:
    """Yield the serialized values of one field of a well-formed message."""
    position = 0
    while position < len(message):
        tag, position = _read_varint(message, position)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_DELIMITED:
            length, position = _read_varint(message, position)
            if field_number == number:
                yield message[position : position + length]
            position += length
        elif wire_type == _VARINT:
            _, position = _read_varint(message, position)
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        else:
            raise DecodeError("none of these messages has a group")


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    """Return the number that begins at `position`, and the position after it."""
    value = 0
    shift = 0
    while message[position] >= 128:
        value |= (message[position] - 128) << shift
        shift += 7
        position += 1
    return value | message[position] << shift, position + 1
