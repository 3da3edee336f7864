"""Data, runs and sweeps as pandas frames, for notebooks."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from pipeline.data.dataset import open_dataset
from pipeline.ensemble.score_table import SCORES
from pipeline.formats.job import read_job
from pipeline.formats.npz import read_runtime
from pipeline.formats.parquet import scan_table
from pipeline.report.sweep import summarize
from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.settings import argument, path_argument


def dataset_frame(root: object) -> pd.DataFrame:
    rows = []
    for file in open_dataset(path_argument("root", root)).files:
        runtime = read_runtime(file.path, file.kind)
        measured = runtime[~np.isnan(runtime)]
        spread = measured.max() / measured.min() if len(measured) else np.nan
        rows.append([file.id, file.collection, file.split, str(file.path), len(runtime), spread])
    return pd.DataFrame(rows, columns=["id", "collection", "split", "path", "configs", "spread"])


def run_frames(given: object, predictions: bool) -> dict[str, pd.DataFrame]:
    """Those that the folder has: `cv` writes no `valid`, `graphs` or `curves`."""
    folder, predictions = path_argument("folder", given), argument("predictions", predictions, bool)
    results = [path for name in ("metrics.json", "cv.json") if (path := folder / name).is_file()]
    if not results:
        raise InputError(f"{folder} has no metrics.json; name the `out` folder of `run` or `cv`")
    read_job(folder)  # refuses a folder of a newer format
    files = {"graphs": "graphs.parquet", "curves": "curves.parquet"}
    files |= {"predictions": SCORES} if predictions else {}
    try:
        metrics = read_json(results[0])
        scorers = metrics["scorers"] | metrics.get("baselines", {})
        found = {"scores": pd.DataFrame({k: each["collections"] for k, each in scorers.items()})}
        if results[0].name == "metrics.json":
            rows = [{"id": name} | row for name, row in metrics["graphs"].items()]
            found["valid"] = pd.json_normalize(rows)
        paths = {name: path for name, file in files.items() if (path := folder / file).is_file()}
        return found | {name: _frame(path) for name, path in paths.items()}
    except (ValueError, KeyError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the files in {folder} are damaged ({error}); run it again") from None


def _frame(path: Path) -> pd.DataFrame:
    """A column at a time, and scores' names as categories: a full run has millions of rows."""
    table, columns = scan_table(path), {}
    for name, dtype in table.collect_schema().items():
        if dtype == pl.String and path.name == SCORES:
            runs = table.select(pl.col(name).rle()).unnest(name).collect()
            columns[name] = pd.Categorical(runs["value"].to_list()).repeat(runs["len"].to_numpy())
        else:
            columns[name] = table.select(name).collect()[name].to_numpy(writable=True)
    return pd.DataFrame(columns, copy=False)


def sweep_frame(folder: object) -> pd.DataFrame:
    return pd.DataFrame(summarize(path_argument("folder", folder)).rows)
