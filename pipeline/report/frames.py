"""Data, runs and sweeps as pandas frames, for notebooks."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from pipeline.data.dataset import open_dataset
from pipeline.errors import InputError
from pipeline.files import read_json
from pipeline.formats.job import read_job
from pipeline.formats.npz import read_runtime
from pipeline.report.sweep import summarize


def dataset_frame(root: Path) -> pd.DataFrame:
    rows = []
    for file in open_dataset(root).files:
        runtime = read_runtime(file.path, file.kind)
        measured = runtime[~np.isnan(runtime)]
        spread = measured.max() / measured.min() if len(measured) else np.nan
        rows.append([file.id, file.collection, file.split, str(file.path), len(runtime), spread])
    return pd.DataFrame(rows, columns=["id", "collection", "split", "path", "configs", "spread"])


def run_frames(folder: Path) -> dict[str, pd.DataFrame]:
    if not (folder / "metrics.json").is_file():
        raise InputError(f"{folder} has no metrics.json; name the `out` folder of `tpurank run`")
    read_job(folder)  # refuses a folder of a newer format
    metrics = read_json(folder / "metrics.json")
    scores = {
        name: scorer["collections"]
        for name, scorer in (metrics["scorers"] | metrics.get("baselines", {})).items()
    }
    return {
        "scores": pd.DataFrame(scores),
        "valid": pd.json_normalize([{"id": name} | row for name, row in metrics["graphs"].items()]),
        **{
            name: pd.DataFrame(pl.read_parquet(folder / f"{name}.parquet").to_dict(as_series=False))
            for name in ("graphs", "curves")
        },
    }


def sweep_frame(folder: Path) -> pd.DataFrame:
    return pd.DataFrame(summarize(folder).rows)
