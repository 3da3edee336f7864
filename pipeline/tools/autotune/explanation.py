"""An explanation as a short table for the terminal."""

import pandas as pd

NEGLIGIBLE = 0.05  # per cent


def explained_rows(table: pd.DataFrame, most: int) -> tuple[list[str], list[list[str]]]:
    """The header and the cells of an explanation's largest rows, with one for all the others."""
    table = _merged(table)
    largest = table["percent"].astype(float).abs().nlargest(most)
    shown = table.dropna(axis=1, how="all") if len(table) else table
    shown = shown[table.index.isin(largest.index[largest >= NEGLIGIBLE])]
    rows = [
        [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.itertuples(index=False)
    ]
    if abs(rest := table["percent"].sum() - shown["percent"].sum()) >= NEGLIGIBLE:
        others = f"{len(table) - len(shown)} others"
        rows.append([others, *[""] * (shown.shape[1] - 2), f"{rest:.2f}"])
    return [name.replace("_", " ") for name in shown], rows


def _merged(table: pd.DataFrame) -> pd.DataFrame:
    """A model repeats its layers, so like operations of one group become one row, with `count`."""
    if "group" not in table or not len(table):
        return table
    alike = table.groupby(["group", "operation", "shape"], sort=False)["percent"]
    merged = table.assign(percent=alike.transform("sum"))
    merged.insert(1, "count", alike.transform("size"))
    return merged[alike.cumcount() == 0].sort_values("percent", ascending=False, kind="stable")
