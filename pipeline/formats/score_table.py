"""`scores.parquet`: every scorer's score, by graph and config."""

import errno
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pipeline.formats.parquet import scan_table, write_table
from pipeline.support.arrays import Floats
from pipeline.support.errors import InputError
from pipeline.support.files import replacing

SCORES = "scores.parquet"
SCORERS = ("network", "reranker", "options", "blend")
_SCHEMA = pl.Schema(
    {"id": pl.String, "split": pl.String, "config": pl.Int32, "seed": pl.Int64}
    | dict.fromkeys(["runtime", *SCORERS], pl.Float64)
)


def rows_of(columns: Mapping[str, Any]) -> pl.DataFrame:
    """One graph's, from arrays and single values. A column that is not given is null."""
    table = pl.DataFrame({name: columns.get(name) for name in ("runtime", "config", *SCORERS)})
    fixed = {name: pl.lit(columns.get(name)) for name in ("id", "split", "seed")}
    return table.with_columns(**fixed).select(*_SCHEMA).cast(_SCHEMA)


def write_scores(path: Path, parts: Iterable[pl.LazyFrame]) -> None:
    """The parts stream through, so memory does not grow with their number."""
    table = pl.concat([pl.LazyFrame(schema=_SCHEMA), *(part.cast(_SCHEMA) for part in parts)])
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            table.sink_parquet(file)
        except pl.exceptions.ComputeError as error:  # polars reports a failed write as this
            raise OSError(errno.ENOSPC, str(error)) from None


class ScoreSpool:
    """Collects whole graphs' rows in a folder, until all can be written."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._parts = folder, list[Path]()

    def add(self, columns: Mapping[str, Any]) -> None:
        self._parts.append(self._folder / str(len(self._parts)))
        configs = np.arange(len(columns["blend"]))
        write_table(self._parts[-1], rows_of({**columns, "config": configs}))

    def write(self, path: Path) -> None:
        write_scores(path, (scan_table(part) for part in self._parts))


def read_blend(path: Path, split: str) -> dict[str, Floats]:
    """By graph, one score per config. Rows without a split, as `rank` writes some, count too."""
    try:
        rows = scan_table(path).filter(pl.col("split").fill_null(split) == split)
        graphs = rows.group_by("id", maintain_order=True).agg("config", "blend").collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is no {SCORES}, which blending by score needs: {cause}") from None
    if not len(graphs):
        raise InputError(f"{path} has no {split} rows")
    found = {}
    for name, listed, scores in zip(graphs["id"], graphs["config"], graphs["blend"], strict=True):
        configs, values = listed.to_numpy(), scores.to_numpy()
        whole = np.array_equal(np.sort(configs), np.arange(len(configs)))
        if not whole or not np.isfinite(values).all():
            raise InputError(f"{path}: {name} does not have one finite score for each config")
        found[name] = values[configs.argsort()]
    return found


def read_runtimes(path: Path, split: str) -> dict[str, Floats]:
    """By graph, one runtime per config."""
    rows = scan_table(path).filter(split=split).sort("config").group_by("id").agg("runtime")
    return {name: np.array(runtimes, float) for name, runtimes in rows.collect().iter_rows()}
