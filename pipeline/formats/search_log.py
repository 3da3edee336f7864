"""`measurements.jsonl`: a line that says which search it is, then one per measurement."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.support.errors import InputError
from pipeline.support.files import write_text

FORMAT = 1

Config = list[float]  # option numbers, or a row of config_feat


@dataclass(frozen=True)
class Measurement:
    config: Config
    runtime: float | None
    error: str | None = None


def open_log(path: Path, search: dict[str, Any]) -> list[Measurement]:
    """What the same `search` measured earlier. A line that a kill cut short is dropped."""
    if not path.exists():
        write_text(path, json.dumps({"format": FORMAT} | search) + "\n")
    content = path.read_bytes()
    whole, _, last = content.rpartition(b"\n")
    torn = bool(last.strip()) and not last.rstrip().endswith(b"}")
    lines = [
        (n, line)
        for n, line in enumerate((whole if torn else content).splitlines(), 1)
        if line.strip()
    ]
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
        for number, line in lines[1:]:  # noqa: B007 - the message below names it
            found.append(each := Measurement(**json.loads(line)))
            if not (isinstance(each.config, list) and (each.runtime is None or each.runtime > 0)):
                raise ValueError("it holds no config and runtime")
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}, line {number} is damaged ({error}); mend or remove it") from None
    if last:
        write_text(path, "".join(line.decode() + "\n" for _, line in lines))
    return found


def append(path: Path, measurement: Measurement) -> None:
    """It is on the disk when this returns."""
    with path.open("a") as file:
        file.write(json.dumps(asdict(measurement)) + "\n")
        file.flush()
        os.fsync(file.fileno())
