"""What compression cost: each bundle's size and speed, in `compress.json` and as a table."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import torch

from pipeline.bundle.contents import StoredBundle
from pipeline.graph.graph import Graph
from pipeline.report.page import Section, write_page
from pipeline.support.files import write_json
from pipeline.support.progress import log, print_table
from pipeline.tools.loaded_bundle import Bundle

TEACHER = "teacher"
COST_MODEL = "its cost model"
_REFERENCE_IN_WORDS = {TEACHER: "its teacher", COST_MODEL: "its teacher's cost model"}
_MAX_REPEATS = 5
_ENOUGH_SECONDS = 2
_COLUMNS = {  # key: heading, format
    "model": ("model", ""),
    "kind": ("kind", ""),
    "bytes": ("bytes", ","),
    "parameters": ("parameters", ","),
    "whole_ms": ("ms", ".1f"),
    "score": ("metric", ".4f"),
    "agreement": ("agreement", ".3f"),
}


def find_reference(models: Collection[str]) -> str:
    """Return the model that the others are judged against."""
    return COST_MODEL if COST_MODEL in models else TEACHER


def measure_costs(
    stored: StoredBundle, graph: Graph, memory_mb: int, *, alone: bool
) -> dict[str, float]:
    """Measure a bundle's size and speed.

    The time is that of scoring the graph on the CPU, or with `alone` of making a cost model.
    """
    parameter_counts = _count_parameters(stored, graph.kind)
    nbytes = sum(len(content) for content in parameter_counts)
    for reranker in stored.rerankers.get(graph.kind, {}).values():
        nbytes += reranker.nbytes
    bundle = Bundle(stored, "cpu", memory_mb)
    seconds = _time_fastest_run(partial(bundle.cost_model if alone else bundle.score, graph))
    return {
        "bytes": nbytes,
        "parameters": sum(parameter_counts.values()),
        "whole_ms": 1000 * seconds,
    }


def _count_parameters(stored: StoredBundle, kind: str) -> dict[bytes, int]:
    """Count the parameters of each distinct network of that kind, by its stored bytes."""
    counts = {}
    for model in stored.models.values():
        for serves, contents in model.networks.items():
            if serves.startswith(kind):
                for content in contents:
                    counts[content] = model.load(content, torch.device("cpu")).size
    return counts


def _time_fastest_run(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _MAX_REPEATS and sum(times) < _ENOUGH_SECONDS:
        times.append(timeit(work, number=1))
    return min(times)


def write_result(
    out: Path, rows: Sequence[dict[str, Any]], final: str, caveats: Mapping[str, bool]
) -> dict[str, Any]:
    """Write `compress.json`, and return what it holds.

    There is a row per model and kind, and `final` names the model that is the result.
    """
    reference = find_reference([row["model"] for row in rows])
    reference_scores = {row["kind"]: row["score"] for row in rows if row["model"] == reference}
    final_rows = [row for row in rows if row["model"] == final]
    lost = {row["kind"]: reference_scores[row["kind"]] - row["score"] for row in final_rows}
    graphs: dict[str, Any] = {}
    for row in final_rows:
        graphs |= row["graphs"]
    result = {
        "result": final,
        "reference": reference,
        "lost": lost,
        "rows": rows,
        "graphs": graphs,
        **caveats,
    }
    write_json(out / "compress.json", result)
    return result


def show_result(out: Path, result: Mapping[str, Any], tolerance: float) -> None:
    """Write the table of `compress.json` as `report.html`, and print it."""
    rows = result["rows"]
    header = [heading for heading, _ in _COLUMNS.values()]
    cells = [[format(row[key], form) for key, (_, form) in _COLUMNS.items()] for row in rows]
    caption = _describe_table(result)
    warnings = _describe_losses(result["lost"], result["reference"], tolerance)
    section = Section("Size, speed and accuracy", " ".join([caption, *warnings]), header, cells)
    title = f"tpurank compress: {result['result']}"
    write_page(out / "report.html", title, [section], simulated=result["simulated"])

    print(caption)
    print_table(header, cells)
    for warning in warnings:
        log.warning("%s", warning)


def _describe_table(result: Mapping[str, Any]) -> str:
    final_rows = [row for row in result["rows"] if row["model"] == result["result"]]
    timed = [f"{row['timed_configs']:,} configs of {row['timed_on']}" for row in final_rows]
    sentences = [
        f"The time is for scoring {' and '.join(timed)}.",
        f"A model's agreement is its tau with {_REFERENCE_IN_WORDS[result['reference']]}.",
    ]
    if result["trained_on_valid"]:
        sentences.append("The models trained on the graphs that they are scored on.")
    if result["simulated"]:
        sentences.append("The data or the teacher is SIMULATED.")
    return " ".join(sentences)


def _describe_losses(lost: Mapping[str, float], reference: str, tolerance: float) -> list[str]:
    return [
        f"The {kind} model scores {loss:.3f} below {_REFERENCE_IN_WORDS[reference]}, which is more "
        f"than compress.tolerance={tolerance}."
        for kind, loss in lost.items()
        if loss > tolerance
    ]
