"""Getting a config's runtime: from the user's command, or from the graph's own file."""

import errno
import math
import os
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from pipeline.graph.configs import Configs, LayoutConfigs, TileConfigs
from pipeline.graph.graph import Graph
from pipeline.graph.ties import find_ties
from pipeline.support.arrays import Floats
from pipeline.support.errors import InputError
from pipeline.support.files import sha256_of
from pipeline.support.processes import exiting_on_termination
from pipeline.tools.autotune.space import Keys

_TAIL_BYTES = 4096


class MeasurementError(Exception):
    """One config could not be measured. The search goes on."""


@dataclass(frozen=True)
class Command:
    """It gets a file's path as its last argument, and prints the runtime as its last line."""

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

    @property
    def identity(self) -> dict[str, object]:
        """Its words and its scripts' contents, since an edit may change what it measures."""
        named = [
            shutil.which(self.words[0]),
            *(w for w in self.words if w.endswith((".py", ".sh"))),
        ]
        files = [Path(each) for each in dict.fromkeys(named) if each and Path(each).is_file()]
        readable = [each for each in files if os.access(each, os.R_OK)]
        return {"words": self.words, "sha256": [sha256_of(each)[:16] for each in readable]}

    def measure(self, path: Path) -> float:
        # Files and not pipes, which a child of the command could hold open for ever.
        with TemporaryFile() as out, TemporaryFile() as err, exiting_on_termination():
            try:
                process = subprocess.Popen(
                    [*self.words, path.absolute()],
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"--measure: {self._why_not(error)}") from None
            try:
                process.wait(self.timeout)
            except BaseException as error:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                if isinstance(error, subprocess.TimeoutExpired):
                    raise MeasurementError(f"it took over {self.timeout:g} s") from None
                raise
            if process.returncode:
                raise MeasurementError(f"it exited with {process.returncode}: {_last_line(err)!r}")
            printed = _last_line(out)
        with suppress(ValueError):
            if 0 < float(printed) < math.inf:
                return float(printed)
        raise MeasurementError(f"its last line is {printed!r}, and not a positive number")

    def _why_not(self, error: OSError) -> str:
        """The system calls a script missing if its interpreter is."""
        name = self.words[0]
        if error.errno == errno.ENOEXEC:
            return f"{name} does not begin with a line such as #!/bin/sh; add one"
        if error.errno == errno.ENOENT and (script := shutil.which(name)):
            with Path(script).open("rb") as file:
                first = file.readline(_TAIL_BYTES)
            if first.endswith(b"\r\n"):
                return f"{name} has Windows line ends (CRLF); save it with LF"
            return f"{name} needs an interpreter that is missing: {first.strip()[:80]!r}"
        return f"{name} cannot be run: {error.strerror}"


def _last_line(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    lines = file.read().decode(errors="replace").replace("\ufeff", "").strip().splitlines()
    return lines[-1].strip()[-200:] if lines else ""


class Replay:
    """The file's measured configs, as keys. One that it repeats takes their mean."""

    def __init__(self, graph: Graph) -> None:
        if not graph.labelled:
            raise InputError("--replay needs a file with runtimes, and this one has none")
        rows = np.flatnonzero(~np.isnan(graph.runtime))
        distinct, number = graph.configs.take(rows).merged()
        self.runtimes = np.bincount(number, graph.runtime[rows]) / np.bincount(number)
        self.keys = keys_of(distinct)

    def measure(self, key: Floats) -> float:
        """NaN if the file did not."""
        found = self.runtimes[(self.keys == key).all(axis=1)]
        return float(found[0]) if len(found) else math.nan


def keys_of(configs: Configs) -> Keys:
    return configs.choices.T if isinstance(configs, LayoutConfigs) else configs.bounds


def only_config(graph: Graph, config: Floats, runtime: float = np.nan) -> Graph:
    """The graph with that one row of `node_config_feat` or `config_feat`."""
    configs: Configs = TileConfigs(config[None], np.ones(1, np.int64))
    if isinstance(graph.configs, LayoutConfigs):
        configs = find_ties(graph.configs.nodes, [config[None]])
    return replace(graph, configs=configs, runtime=np.array([runtime]))
