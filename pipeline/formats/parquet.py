"""Reading and writing the Parquet tables that pass between stages."""

import io
from pathlib import Path

import polars as pl

from pipeline.support.files import is_utf8, write_bytes


def write_table(path: Path, table: pl.DataFrame) -> None:
    # It goes through memory, so that a full disk raises Python's OSError and not one of polars'.
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    write_bytes(path, buffer.getvalue())


def scan_table(path: Path) -> pl.LazyFrame:
    source = path if is_utf8(str(path)) else path.read_bytes()  # polars takes only UTF-8 paths
    return pl.scan_parquet(source, glob=False)  # or brackets in the path would be a pattern
