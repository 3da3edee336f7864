"""The commands that use a graph's cost model: `explain` and `search`."""

import json
from collections.abc import Sequence
from math import isnan
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.data.inputs import read_graph
from pipeline.data.tree import collection_of
from pipeline.graph.graph import Graph
from pipeline.support.arrays import fixed_sample
from pipeline.support.errors import InputError
from pipeline.support.outputs import require_apart
from pipeline.support.progress import log, print_table
from pipeline.tools.autotune import search as workflow
from pipeline.tools.autotune.candidates import or_candidates
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.measuring import Command, Replay, keys_of
from pipeline.tools.loaded_bundle import load

_SHOWN = 15
_NEGLIGIBLE = 0.05  # per cent
_FEWEST_LEARNT_FROM, _MOST_LEARNT_FROM = 10, 300  # measured configs


def explain(
    bundle: Path,
    graph: Path,
    config: int,
    against: int | None,
    history: bool,
    as_json: bool,
    plugins: Sequence[str],
) -> None:
    model, read = _cost_model(bundle, graph, read_graph(graph), history, 0, plugins)
    has_sizes = _learn_from_the_file(model, read, [config, against])
    table, (total, low, high) = model.explain(config, against), model.difference(config, against)
    measured = _measured(read, config, against)
    if as_json:
        told = {"config": config, "against": against, "percent": total, "interval": [low, high]}
        told |= {"from_measurements": has_sizes, "measured_percent": measured}
        rows = json.loads(table.to_json(orient="records"))
        print(json.dumps(told | {"rows": rows, "best": model.layouts(model.best())}))
        return
    other = "the predicted best" if against is None else f"config {against}"
    if has_sizes or not total:
        interval = f"80 % interval: {_in_words(low)} to {_in_words(high)}"
        print(f"Config {config} is predicted to be {_in_words(total)} than {other} ({interval}).")
    else:
        way = "faster" if total < 0 else "slower"
        print(
            f"Config {config} is predicted to be {way} than {other}. Only measurements can tell by"
        )
        print("how much, so the table gives each cause's share, in per cent of all the causes.")
        table["percent"] *= 100 / table["percent"].abs().sum()
    if measured is not None:
        other = "the file's fastest" if against is None else other
        print(f"The file measures it as {_in_words(measured)} than {other}.")
    if table["percent"].abs().max() >= _NEGLIGIBLE:
        header, cells = _explained_rows(table, _SHOWN)
        print_table([*header[:-1], "percent" if has_sizes else "share"], cells)


def _learn_from_the_file(model: CostModel, graph: Graph, compared: Sequence[int | None]) -> bool:
    """Whether its other configs have enough runtimes. Without any, a size can be off tenfold."""
    keys = keys_of(graph.configs)
    usable = ~np.isnan(graph.runtime)
    for row in (each for each in compared if each in range(len(keys))):
        usable &= (keys != keys[row]).any(axis=1)
    rows = np.flatnonzero(usable)[fixed_sample(int(usable.sum()), _MOST_LEARNT_FROM)]
    rows = rows[model.space.allows(keys[rows])]
    if len(rows) >= _FEWEST_LEARNT_FROM:
        model.update(rows, graph.runtime[rows])
    return len(rows) >= _FEWEST_LEARNT_FROM


def _measured(graph: Graph, config: int, against: int | None) -> float | None:
    """In per cent of the other's runtime. A config that the file repeats takes their mean."""
    if not graph.labelled:
        return None
    replay, keys = Replay(graph), keys_of(graph.configs)
    first = replay.measure(keys[config])
    second = replay.runtimes.min() if against is None else replay.measure(keys[against])
    return None if isnan(first - second) else 100 * (first / second - 1)


def _in_words(percent: float) -> str:
    return f"{abs(percent):.2f} % {'faster' if percent < 0 else 'slower'}"


def search(
    bundle: Path,
    graph: Path,
    measure: str | None,
    replay: bool,
    budget: int,
    output: Path,
    timeout: float,
    history: bool,
    seed: int,
    plugins: Sequence[str],
) -> None:
    if budget < 1 or not timeout > 0 or seed < 0:
        raise InputError("--budget and --timeout must be above 0, and --seed at least 0")
    require_apart([graph], [output / name for name in workflow.WRITTEN])
    command = None if replay else Command.parse(measure or "", timeout)
    model, read = _cost_model(
        bundle, graph, workflow.graph_for(graph, output), history, seed, plugins
    )
    workflow.search(model, read, command or Replay(read), budget, output)


def _cost_model(
    bundle: Path, path: Path, graph: Graph, history: bool, seed: int, plugins: Sequence[str]
) -> tuple[CostModel, Graph]:
    loaded = load(bundle, plugins=plugins)
    if loaded.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    collection = found.name if (found := collection_of(path)) else None
    try:
        model = loaded.cost_model(graph, history, collection=collection, seed=seed)
        return model, or_candidates(graph)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _explained_rows(table: pd.DataFrame, most: int) -> tuple[list[str], list[list[str]]]:
    """The header and the cells of an explanation's largest rows, with one for all the others."""
    table = _merged(table)
    largest = table["percent"].astype(float).abs().nlargest(most)
    shown = table.dropna(axis=1, how="all") if len(table) else table
    shown = shown[table.index.isin(largest.index[largest >= _NEGLIGIBLE])]
    rows = [
        [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.itertuples(index=False)
    ]
    if abs(rest := table["percent"].sum() - shown["percent"].sum()) >= _NEGLIGIBLE:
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
