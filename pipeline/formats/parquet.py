"""Tables between stages."""

import io
from pathlib import Path

import polars as pl

from pipeline.support.files import is_utf8, write_bytes


def write_table(path: Path, table: pl.DataFrame) -> None:
    """Through memory, so that a full disk raises Python's own OSError and not one of polars'."""
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    write_bytes(path, buffer.getvalue())


def scan_table(path: Path) -> pl.LazyFrame:
    """polars would read brackets in a path as a pattern, and takes none that is not UTF-8."""
    return pl.scan_parquet(path if is_utf8(str(path)) else path.read_bytes(), glob=False)
