"""The commands that use a graph's cost model: `explain` and `search`."""

import json
from collections.abc import Sequence
from pathlib import Path

from pipeline import DEFAULT_MEMORY_MB
from pipeline.autotune.cost_model import CostModel
from pipeline.autotune.measuring import Command, Replay
from pipeline.data.inputs import read_graph
from pipeline.data.tree import collection_of
from pipeline.graph.graph import Graph
from pipeline.report.explanation import NEGLIGIBLE, explained_rows
from pipeline.scoring.bundle import load_bundle
from pipeline.support.errors import InputError
from pipeline.support.progress import log, print_table
from pipeline.workflows import search as workflow

_SHOWN = 15


def explain(
    bundle: Path,
    graph: Path,
    config: int,
    against: int | None,
    history: bool,
    as_json: bool,
    plugins: Sequence[str],
) -> None:
    model, _ = _cost_model(bundle, graph, history, 0, plugins)
    table = model.explain(config, against)
    total = float(table["percent"].sum())
    if as_json:
        rows = json.loads(table.to_json(orient="records"))
        print(json.dumps({"config": config, "against": against, "percent": total, "rows": rows}))
        return
    other = "the predicted best" if against is None else f"config {against}"
    direction = "faster" if total < 0 else "slower"
    print(f"Config {config} is predicted to be {abs(total):.2f} % {direction} than {other}.")
    if table["percent"].abs().max() >= NEGLIGIBLE:
        print_table(*explained_rows(table, _SHOWN))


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
    command = None if replay else Command.parse(measure or "", timeout)
    model, read = _cost_model(bundle, graph, history, seed, plugins)
    workflow.search(model, read, command or Replay(read), budget, output)


def _cost_model(
    bundle: Path, path: Path, history: bool, seed: int, plugins: Sequence[str]
) -> tuple[CostModel, Graph]:
    loaded, graph = load_bundle(bundle, "auto", DEFAULT_MEMORY_MB, plugins), read_graph(path)
    if loaded.simulated:
        log.warning("this bundle was trained on SIMULATED data")
    collection = found.name if (found := collection_of(path)) else None
    try:
        return loaded.cost_model(graph, history, collection=collection, seed=seed), graph
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
