"""`measurements.jsonl`: a header line that identifies a search, then a line per measurement."""

import json
import os
import sys
from collections.abc import Callable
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


def open_log(
    path: Path, search: dict[str, Any], check: Callable[[Measurement], object]
) -> list[Measurement]:
    """Start a log, or return what the same `search` has measured in it already.

    A line that a kill cut short is dropped.
    `check` raises InputError for a measurement that cannot be of this search.
    """
    if not path.exists():
        write_text(path, json.dumps({"format": FORMAT} | search) + "\n")
    content = path.read_bytes()
    lines = _number_whole_lines(content)
    number = 1
    measurements = []
    try:
        _, header_line = lines[0]
        _check_header(path, json.loads(header_line), search)
        for number, line in lines[1:]:
            measurement = _parse_measurement(line)
            try:
                check(measurement)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
            measurements.append(measurement)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}, line {number} is damaged ({error}); mend or remove it") from None
    if not content.endswith(b"\n"):  # the next measurement must begin a line
        write_text(path, "".join(line.decode() + "\n" for _, line in lines))
    return measurements


def _number_whole_lines(content: bytes) -> list[tuple[int, bytes]]:
    """Return the lines with their numbers, without empty ones and a last one that was cut short."""
    before_last_line, _, last_line = content.rpartition(b"\n")
    is_cut_short = bool(last_line.strip()) and not last_line.rstrip().endswith(b"}")
    lines = (before_last_line if is_cut_short else content).splitlines()
    return [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]


def _check_header(path: Path, header: Any, search: dict[str, Any]) -> None:
    if header["format"] > FORMAT:
        raise InputError(f"{path} has a newer format than this tpurank reads; upgrade tpurank")
    differing = [key for key, value in search.items() if header[key] != value]
    if differing:
        raise InputError(
            f"{path} is of a search with another {differing[0]}; choose another folder for -o"
        )


def _parse_measurement(line: bytes) -> Measurement:
    measurement = Measurement(**json.loads(line))
    runtime = measurement.runtime
    if runtime is None:
        return measurement
    is_number = type(runtime) in (int, float)  # a bool is not
    if not (is_number and 0 < runtime <= sys.float_info.max):
        raise ValueError(f"{json.dumps(runtime)} is no runtime")
    return measurement


def read_header(path: Path) -> dict[str, Any]:
    """Read the log's header. It is empty if the log is missing, or damaged as `open_log` tells."""
    try:
        with path.open("rb") as file:
            first_line = next((line for line in file if line.strip()), b"")
        return dict(json.loads(first_line))
    except (OSError, ValueError, TypeError):
        return {}


def append(path: Path, measurement: Measurement) -> None:
    """Add a measurement to the log, and wait until it is on the disk."""
    with path.open("a") as file:
        file.write(json.dumps(asdict(measurement)) + "\n")
        file.flush()
        os.fsync(file.fileno())
