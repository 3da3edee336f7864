"""The commands that use a graph's cost model: `explain` and `search`."""

import json
from collections.abc import Sequence
from math import isnan
from pathlib import Path

from pipeline import DEFAULT_MEMORY_MB
from pipeline.data.inputs import read_graph
from pipeline.data.tree import collection_of
from pipeline.graph.graph import Graph
from pipeline.support.errors import InputError
from pipeline.support.files import require_apart
from pipeline.support.progress import log, print_table
from pipeline.tools.autotune import search as workflow
from pipeline.tools.autotune.candidates import or_candidates
from pipeline.tools.autotune.cost_model import CostModel
from pipeline.tools.autotune.explanation import NEGLIGIBLE, explained_rows
from pipeline.tools.autotune.measuring import Command, Replay, keys_of
from pipeline.tools.loaded_bundle import load_bundle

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
    model, read = _cost_model(bundle, graph, history, 0, plugins)
    table, (total, low, high) = model.explain(config, against), model.difference(config, against)
    measured = _measured(read, config, against)
    if as_json:
        told = {"config": config, "against": against, "percent": total, "interval": [low, high]}
        rows = json.loads(table.to_json(orient="records"))
        best = model.layouts(model.best())
        print(json.dumps(told | {"measured_percent": measured, "rows": rows, "best": best}))
        return
    other = "the predicted best" if against is None else f"config {against}"
    print(
        f"Config {config} is predicted to be {_in_words(total)} than {other} "
        f"(80 % interval: {_in_words(low)} to {_in_words(high)})."
    )
    if measured is not None:
        other = "the file's fastest" if against is None else other
        print(f"The file measures it as {_in_words(measured)} than {other}.")
    if table["percent"].abs().max() >= NEGLIGIBLE:
        print_table(*explained_rows(table, _SHOWN))


def _measured(graph: Graph, config: int, against: int | None) -> float | None:
    """In per cent of the faster one's runtime. A config that the file repeats takes their mean."""
    if not graph.labelled:
        return None
    replay, keys = Replay(graph), keys_of(graph.configs)
    first = replay.measure(keys[config])
    second = replay.runtimes.min() if against is None else replay.measure(keys[against])
    return None if isnan(first - second) else 100 * (first - second) / min(first, second)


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
        return loaded.cost_model(graph, history, collection=collection, seed=seed), or_candidates(
            graph
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
