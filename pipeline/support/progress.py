"""Progress as log lines, which read the same on a terminal, in parallel workers and under SLURM."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

log = logging.getLogger("pipeline")

_SECONDS_BETWEEN_LINES = 10
_METER = "{desc}: {percentage:3.0f}% |{bar:20}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def log_to_terminal() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Plain())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def track(items: Iterable[T], label: str, total: int, note: Callable[[], str] = str) -> Iterator[T]:
    """Yield `items`, and say how far the work has come if it takes long."""
    began = last_logged = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if (now := time.monotonic()) - last_logged >= _SECONDS_BETWEEN_LINES:
            last_logged = now
            meter = tqdm.format_meter(
                done, total, now - began, prefix=label, bar_format=_METER, ascii=True
            )
            log.info("  %s%s", meter, note())


def some(names: Sequence[Any], shown: int = 5) -> str:
    """Join the first few items of a list that may be long, and count the rest."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box, console, table, text  # only some commands pay for the import

    shown = table.Table(box=box.SIMPLE_HEAD)
    for number, name in enumerate(header):
        shown.add_column(text.Text(name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        shown.add_row(*map(text.Text, row))  # as Text, so that brackets are not read as markup
    console.Console(width=None if sys.stdout.isatty() else 200).print(shown)


def duration(seconds: float) -> str:
    units = [("days", 86400), ("h", 3600), ("min", 60)]
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("s", 1))
    return f"{seconds / size:.{int(seconds < 10 * size)}f} {name}"
