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
_METER = "{desc}: {percentage:3.0f}% |{bar:20}| {unit} [{elapsed}<{remaining}]"


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def log_to_terminal() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PlainFormatter())
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)


def track(
    items: Iterable[T],
    label: str,
    total: int,
    note: Callable[[], str] = str,
    progress: Sequence[float] = (),
) -> Iterator[T]:
    """Yield `items`, and say how far the work has come if it takes long.

    Items count as equals, unless `progress` has the share of the work that is done after each.
    """
    began = last_logged = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - last_logged >= _SECONDS_BETWEEN_LINES:
            last_logged = now
            share = progress[done - 1] if progress else done / total
            count = f"{done}/{total}"
            meter = tqdm.format_meter(
                share, 1, now - began, prefix=label, unit=count, bar_format=_METER, ascii=True
            )
            log.info("  %s%s", meter, note())


def join_first_few(names: Sequence[Any], shown: int = 5) -> str:
    """Join the first few items of a list that may be long, and count the rest."""
    text = ", ".join(str(name) for name in names[:shown])
    if len(names) > shown:
        text += f" and {len(names) - shown} more"
    return text


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # Only some commands pay for importing rich.
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=SIMPLE_HEAD)
    for number, name in enumerate(header):
        table.add_column(Text(name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        cells = [Text(cell) for cell in row]  # so that brackets are not read as markup
        table.add_row(*cells)
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def format_duration(seconds: float) -> str:
    """Format a time in the largest unit of which it has two, as in "90 s" or "2.5 h"."""
    for unit, unit_seconds in [("days", 86400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * unit_seconds:
            return _format_amount(seconds / unit_seconds, unit)
    return _format_amount(seconds, "s")


def format_size(size: float) -> str:
    """Format a number of bytes, as in "250 MB" or "2.5 GB"."""
    if size >= 1e9:
        return _format_amount(size / 1e9, "GB")
    return _format_amount(size / 1e6, "MB")


def _format_amount(amount: float, unit: str) -> str:
    return f"{amount:.1f} {unit}" if amount < 10 else f"{amount:.0f} {unit}"
