"""`measurements.jsonl`: a line that says which search it is, then one per measurement."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.support.errors import InputError
from pipeline.support.files import write_bytes, write_text

FORMAT = 1

Config = list[float]  # option numbers, or a row of config_feat


@dataclass(frozen=True)
class Measurement:
    config: Config
    runtime: float | None
    error: str | None = None


def open_log(
    path: Path, search: dict[str, Any], check: Callable[[Measurement], object]
) -> list[Measurement]:
    """What the same `search` measured earlier. A line that a kill cut short is dropped.

    `check` raises InputError for a measurement that cannot be of this search.
    """
    if not path.exists():
        write_text(path, json.dumps({"format": FORMAT} | search) + "\n")
    content = path.read_bytes()
    whole, _, last = content.rpartition(b"\n")
    torn = bool(last.strip()) and not last.rstrip().endswith(b"}")
    numbered = enumerate((whole if torn else content).splitlines(), 1)
    lines = [(n, line) for n, line in numbered if line.strip()]
    number = 1
    try:
        first = json.loads(lines[0][1])
        if first["format"] > FORMAT:
            raise InputError(f"{path} has a newer format than this tpurank reads; upgrade tpurank")
        if differing := [key for key, value in search.items() if first[key] != value]:
            raise InputError(
                f"{path} is of a search with another {differing[0]}; choose another folder for -o"
            )
        found = []
        for number, line in lines[1:]:
            found.append(each := Measurement(**json.loads(line)))
            if each.runtime is not None and not (
                type(each.runtime) in (int, float) and 0 < each.runtime <= sys.float_info.max
            ):
                raise ValueError(f"{json.dumps(each.runtime)} is no runtime")
            try:
                check(each)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}, line {number} is damaged ({error}); mend or remove it") from None
    if last:
        write_text(path, "".join(line.decode() + "\n" for _, line in lines))
    return found


def header_of(path: Path) -> dict[str, Any]:
    """Empty if there is no log, or if it is damaged. `open_log` says so."""
    with suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        return dict(json.loads(next((line for line in file if line.strip()), b"")))
    return {}


def set_command(path: Path, command: object) -> None:
    _, *trials = (line for line in path.read_bytes().splitlines(keepends=True) if line.strip())
    header = json.dumps(header_of(path) | {"command": command}) + "\n"
    write_bytes(path, b"".join([header.encode(), *trials]))


def append(path: Path, measurement: Measurement) -> None:
    """It is on the disk when this returns."""
    with path.open("a") as file:
        file.write(json.dumps(asdict(measurement)) + "\n")
        file.flush()
        os.fsync(file.fileno())
