"""Getting a config's runtime: from the user's command, or from the graph's own file."""

import errno
import math
import os
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from pipeline.graph.graph import Graph
from pipeline.support.errors import InputError
from pipeline.support.processes import exit_on_termination
from pipeline.tools.autotune.space import Keys, keys_of

_MAX_LINE_BYTES = 4096


class MeasurementError(Exception):
    """One config could not be measured. The search goes on."""


@dataclass(frozen=True)
class Command:
    """The user's program gets a file's path as its last argument, and prints a runtime last."""

    words: list[str]
    timeout: float

    @classmethod
    def parse(cls, text: str, timeout: float) -> "Command":
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--measure {text!r}: {error}") from None
        if not words or not shutil.which(words[0]):
            raise InputError(
                f"--measure {text!r} does not begin with a program that can be run. No shell is "
                "involved, so put pipes and variables into a script."
            )
        return cls(words, timeout)

    def measure(self, path: Path) -> float:
        # Files and not pipes, which a child of the command could hold open for ever.
        with TemporaryFile() as stdout, TemporaryFile() as stderr, exit_on_termination():
            exit_code = self._run(path, stdout, stderr)
            if exit_code:
                raise MeasurementError(f"it exited with {exit_code}: {_read_last_line(stderr)!r}")
            printed = _read_last_line(stdout)
        with suppress(ValueError):
            runtime = float(printed)
            if 0 < runtime < math.inf:
                return runtime
        raise MeasurementError(f"its last line is {printed!r}, and not a positive number")

    def _run(self, path: Path, stdout: IO[bytes], stderr: IO[bytes]) -> int:
        """Return the exit code. A timeout or an interrupt kills the command and its children."""
        try:
            process = subprocess.Popen(
                [*self.words, path.absolute()],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"--measure: {self._explain_failed_start(error)}") from None
        try:
            return process.wait(self.timeout)
        except BaseException as error:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if isinstance(error, subprocess.TimeoutExpired):
                raise MeasurementError(f"it took over {self.timeout:g} s") from None
            raise

    def _explain_failed_start(self, error: OSError) -> str:
        name = self.words[0]
        if error.errno == errno.ENOEXEC:
            return f"{name} does not begin with a line such as #!/bin/sh; add one"
        script = shutil.which(name)
        # The system says that a script is missing when only its interpreter is.
        if error.errno == errno.ENOENT and script:
            with Path(script).open("rb") as file:
                first_line = file.readline(_MAX_LINE_BYTES)
            if first_line.endswith(b"\r\n"):
                return f"{name} has Windows line ends (CRLF); save it with LF"
            return f"{name} needs an interpreter that is missing: {first_line.strip()[:80]!r}"
        return f"{name} cannot be run: {error.strerror}"


def _read_last_line(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _MAX_LINE_BYTES, 0))
    lines = file.read().decode(errors="replace").replace("\ufeff", "").strip().splitlines()
    return lines[-1].strip()[-200:] if lines else ""


class Replay:
    """Looks runtimes up in the graph's file. A config that the file repeats gets their mean."""

    def __init__(self, graph: Graph) -> None:
        if not graph.labelled:
            raise InputError("--replay needs a file with runtimes, and this one has none")
        rows = np.flatnonzero(~np.isnan(graph.runtime))
        distinct, number = graph.configs.take(rows).merge_duplicates()
        self.runtimes = np.bincount(number, graph.runtime[rows]) / np.bincount(number)
        self.keys = keys_of(distinct)

    def measure(self, key: Keys) -> float:
        """Return the config's runtime, or NaN if the file has none for it."""
        matches = self.runtimes[(self.keys == key).all(axis=1)]
        return float(matches[0]) if len(matches) else math.nan
