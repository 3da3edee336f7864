"""Tables between stages."""

import io
from pathlib import Path

import polars as pl

from pipeline.files import write_bytes


def write_table(path: Path, table: pl.DataFrame) -> None:
    """Through memory, so that a full disk raises Python's own OSError and not one of polars'."""
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    write_bytes(path, buffer.getvalue())
