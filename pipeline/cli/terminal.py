"""Standard output and error that outlive their reader, so that closing it ends no command."""

import errno
import io
import os
import sys
from typing import Any, TextIO


class _ForgivingFile(io.FileIO):
    """A file that drops what is written to it once its terminal or pipe has closed."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno in (errno.EIO, errno.EPIPE):
                return len(content)
            error.filename = self.name
            raise


def forgive_closed_terminal() -> None:
    sys.stdout = _reopen(sys.stdout, "standard output")
    sys.stderr = _reopen(sys.stderr, "standard error")


def _reopen(stream: TextIO | None, name: str) -> TextIO:
    if stream is None:  # it was closed from the start
        return open(os.devnull, "w")
    file = _ForgivingFile(stream.fileno(), "w", closefd=False)
    file.name = name
    buffer = io.BufferedWriter(file)
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
