"""The commands that use a graph's cost model: `explain` and `search`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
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
from pipeline.tools.autotune.candidates import ensure_candidates
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.measuring import Command, Replay
from pipeline.tools.autotune.search import OUTPUT_FILES, Search, read_graph_to_search
from pipeline.tools.autotune.space import keys_of
from pipeline.tools.loaded_bundle import load

_SHOWN_ROWS = 15
_NEGLIGIBLE_PERCENT = 0.05
# How many of the file's measured configs `explain` learns from.
_MIN_MEASUREMENTS = 10
_MAX_MEASUREMENTS = 300


@dataclass(frozen=True)
class _Explanation:
    config: int
    against: int | None  # None stands for the predicted best
    table: pd.DataFrame
    percent: float
    interval: tuple[float, float]
    from_measurements: bool  # without them, a size can be off tenfold
    measured_percent: float | None


def explain(
    bundle: Path,
    graph: Path,
    config: int,
    against: int | None,
    history: bool,
    as_trained: bool,
    as_json: bool,
    plugins: Sequence[str],
) -> None:
    model, program = _load_cost_model(
        bundle, read_graph(graph), graph_path=graph, history=history, seed=0, plugins=plugins
    )
    from_measurements = False
    if not as_trained:
        from_measurements = _learn_from_file(model, program, excluded_rows=[config, against])
    table = model.explain(config, against)
    percent, low, high = model.difference(config, against)
    explanation = _Explanation(
        config=config,
        against=against,
        table=table,
        percent=percent,
        interval=(low, high),
        from_measurements=from_measurements,
        measured_percent=_measured_percent(program, config, against),
    )
    if as_json:
        _print_json(explanation, model)
    else:
        _print_summary(explanation)
        _print_causes(explanation)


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
    require_apart([graph], [output / name for name in OUTPUT_FILES])
    command = None if replay else Command.parse(measure or "", timeout)
    model, program = _load_cost_model(
        bundle,
        read_graph_to_search(graph, output),
        graph_path=graph,
        history=history,
        seed=seed,
        plugins=plugins,
    )
    machine = Replay(program) if command is None else command
    Search(model, program, machine, output).run(budget)


def _load_cost_model(
    bundle_path: Path,
    graph: Graph,
    *,
    graph_path: Path,
    history: bool,
    seed: int,
    plugins: Sequence[str],
) -> tuple[CostModel, Graph]:
    """Return the cost model, and the graph with the configs that the model's row numbers name."""
    bundle = load(bundle_path, plugins=plugins)
    if bundle.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    collection = collection_of(graph_path)
    collection_name = collection.name if collection else None
    try:
        model = bundle.cost_model(graph, history, collection=collection_name, seed=seed)
        return model, ensure_candidates(graph)
    except InputError as error:
        raise InputError(f"{graph_path}: {error}") from None


def _learn_from_file(model: CostModel, graph: Graph, excluded_rows: Sequence[int | None]) -> bool:
    """Update the model with the runtimes of the file's other configs, and say if it had enough."""
    keys = keys_of(graph.configs)
    is_usable = ~np.isnan(graph.runtime)
    for row in excluded_rows:
        if row is not None and 0 <= row < len(keys):
            is_usable &= (keys != keys[row]).any(axis=1)
    rows = np.flatnonzero(is_usable)
    rows = rows[fixed_sample(len(rows), _MAX_MEASUREMENTS)]
    rows = rows[model.space.can_predict(keys[rows])]
    if len(rows) < _MIN_MEASUREMENTS:
        return False
    model.update(rows, graph.runtime[rows])
    return True


def _measured_percent(graph: Graph, config: int, against: int | None) -> float | None:
    """Return how much slower the file measures `config` than `against`, or than its fastest."""
    if not graph.labelled:
        return None
    replay = Replay(graph)
    keys = keys_of(graph.configs)
    runtime = replay.measure(keys[config])
    runtime_against = replay.runtimes.min() if against is None else replay.measure(keys[against])
    if isnan(runtime - runtime_against):
        return None
    return 100 * (runtime / runtime_against - 1)


def _print_json(explanation: _Explanation, model: CostModel) -> None:
    document = {
        "config": explanation.config,
        "against": explanation.against,
        "percent": explanation.percent,
        "interval": explanation.interval,
        "from_measurements": explanation.from_measurements,
        "measured_percent": explanation.measured_percent,
        "rows": json.loads(explanation.table.to_json(orient="records")),
        "best": model.layouts(model.best()),
    }
    print(json.dumps(document))


def _shows_sizes(explanation: _Explanation) -> bool:
    """Return whether the size of the difference can be trusted, and not only its direction."""
    return explanation.from_measurements or explanation.percent == 0


def _print_summary(explanation: _Explanation) -> None:
    against = explanation.against
    start = f"Config {explanation.config} is predicted to be"
    other = "the predicted best" if against is None else f"config {against}"
    if _shows_sizes(explanation):
        low, high = explanation.interval
        interval = f"80 % interval: {_in_words(low)} to {_in_words(high)}"
        print(f"{start} {_in_words(explanation.percent)} than {other} ({interval}).")
    else:
        direction = _direction(explanation.percent)
        print(f"{start} {direction} than {other}. Only measurements can tell by")
        print("how much, so the table gives each cause's share, in per cent of all the causes.")
    if explanation.measured_percent is not None:
        measured = _in_words(explanation.measured_percent)
        measured_other = "the file's fastest" if against is None else other
        print(f"The file measures it as {measured} than {measured_other}.")


def _print_causes(explanation: _Explanation) -> None:
    table = explanation.table
    if not _shows_sizes(explanation):
        shares = table["percent"] * (100 / table["percent"].abs().sum())
        table = table.assign(percent=shares)
    if table["percent"].abs().max() >= _NEGLIGIBLE_PERCENT:
        header, cells = _explained_rows(table, _SHOWN_ROWS)
        header[-1] = "percent" if explanation.from_measurements else "share"
        print_table(header, cells)


def _direction(percent: float) -> str:
    return "faster" if percent < 0 else "slower"


def _in_words(percent: float) -> str:
    return f"{abs(percent):.2f} % {_direction(percent)}"


def _explained_rows(table: pd.DataFrame, max_rows: int) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of the largest rows, with one more for all the others."""
    table = _merge_like_rows(table)
    largest = table["percent"].astype(float).abs().nlargest(max_rows)
    shown = table.dropna(axis=1, how="all") if len(table) else table
    shown = shown[table.index.isin(largest.index[largest >= _NEGLIGIBLE_PERCENT])]
    rows = [
        [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.itertuples(index=False)
    ]
    other_percent = table["percent"].sum() - shown["percent"].sum()
    if abs(other_percent) >= _NEGLIGIBLE_PERCENT:
        blanks = [""] * (len(shown.columns) - 2)
        rows.append([f"{len(table) - len(shown)} others", *blanks, f"{other_percent:.2f}"])
    return [name.replace("_", " ") for name in shown], rows


def _merge_like_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A model repeats its layers, so like operations of one group become one row, with `count`."""
    if "group" not in table or not len(table):
        return table
    likeness = ["group", "operation", "shape", "source"]
    grouped = table.groupby(likeness, sort=False, dropna=False)["percent"]
    merged = table.assign(percent=grouped.transform("sum"))
    merged.insert(1, "count", grouped.transform("size"))
    return merged[grouped.cumcount() == 0].sort_values("percent", ascending=False, kind="stable")
