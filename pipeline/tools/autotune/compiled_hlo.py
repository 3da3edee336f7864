"""What XLA made of a function: whether two results are the same, and which tensors it copies."""

import hashlib
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax

_COPY = re.compile(r'= \w+\[(?P<shape>[\d,]*)\]\S* copy\(.*op_name="(?P<scopes>[^"]*)"')


class Copy(NamedTuple):
    """XLA changes a layout by a `copy`. That has the scopes of the operation that caused it."""

    scopes: str
    elements: int


def find_copies(compiled: jax.stages.Compiled) -> Iterator[Copy]:
    for match in _COPY.finditer(_text_of(compiled)):
        sizes = re.findall(r"\d+", match["shape"])
        yield Copy(match["scopes"], math.prod(map(int, sizes)))


def digest_hlo(compiled: jax.stages.Compiled) -> str:
    """Hash the compiled instructions, without their metadata and with numbers for their names."""
    lines = _text_of(compiled).splitlines()
    instructions = "\n".join(line for line in lines if line.startswith(" "))
    instructions = re.sub(r', metadata=\{(?:"[^"]*"|[^"}])*\}', "", instructions)
    numbers: dict[str, int] = {}
    instructions = re.sub(
        r"%[\w.-]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", instructions
    )
    return hashlib.sha256(instructions.encode()).hexdigest()


def _text_of(compiled: jax.stages.Compiled) -> str:
    text = compiled.as_text()
    assert text
    return text
