"""What compression cost: each bundle's size and speed, in `compress.json` and as a table."""

from collections.abc import Collection, Mapping, Sequence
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

TEACHER, COST_MODEL = "teacher", "its cost model"
_REPEATS, _ENOUGH_SECONDS = 5, 2
_COLUMNS = {  # key: heading, format
    "model": ("model", ""),
    "kind": ("kind", ""),
    "bytes": ("bytes", ","),
    "parameters": ("parameters", ","),
    "whole_ms": ("ms", ".1f"),
    "score": ("metric", ".4f"),
    "agreement": ("agreement", ".3f"),
}


def reference_among(models: Collection[str]) -> str:
    """What the others are judged against."""
    return COST_MODEL if COST_MODEL in models else TEACHER


def costs(stored: StoredBundle, graph: Graph, memory_mb: int, *, alone: bool) -> dict[str, float]:
    """The time is that of scoring the graph on the CPU, or with `alone` of making a cost model."""
    networks = {
        content: model.load(content, torch.device("cpu"))
        for model in stored.models.values()
        for serves, contents in model.networks.items()
        for content in contents
        if serves.startswith(graph.kind)
    }
    reranker, bundle = stored.rerankers.get(graph.kind), Bundle(stored, "cpu", memory_mb)
    work, times = partial(bundle.cost_model if alone else bundle.score, graph), list[float]()
    while len(times) < _REPEATS and sum(times) < _ENOUGH_SECONDS:
        times.append(timeit(work, number=1))
    return {
        "bytes": sum(map(len, networks)) + (reranker.nbytes if reranker else 0),
        "parameters": sum(network.size for network in networks.values()),
        "whole_ms": 1000 * min(times),
    }


def write(
    out: Path,
    rows: Sequence[dict[str, Any]],
    final: str,
    tolerance: float,
    caveats: Mapping[str, bool],
) -> None:
    reference = reference_among([row["model"] for row in rows])
    against = {TEACHER: "its teacher", COST_MODEL: "its teacher's cost model"}[reference]
    before = {row["kind"]: row["score"] for row in rows if row["model"] == reference}
    results = [row for row in rows if row["model"] == final]
    lost = {row["kind"]: before[row["kind"]] - row["score"] for row in results}
    graphs = {name: graph for row in results for name, graph in row["graphs"].items()}
    found = {"result": final, "reference": reference, "lost": lost, "rows": rows, "graphs": graphs}
    write_json(out / "compress.json", found | dict(caveats))

    header = [heading for heading, _ in _COLUMNS.values()]
    cells = [[format(row[key], form) for key, (_, form) in _COLUMNS.items()] for row in rows]
    timed = " and ".join(f"{r['timed_configs']:,} configs of {r['timed_on']}" for r in results)
    text = f"The time is for scoring {timed}. A model's agreement is its tau with {against}."
    text += (
        " The models trained on the graphs that they are scored on." * caveats["trained_on_valid"]
    )
    text += " The data or the teacher is SIMULATED." * caveats["simulated"]
    print(text)
    print_table(header, cells)
    for kind in (kind for kind in lost if lost[kind] > tolerance):
        warning = (
            f"The {kind} model scores {lost[kind]:.3f} below {against}, which is more than "
            f"compress.tolerance={tolerance}."
        )
        log.warning("%s", warning)
        text += f" {warning}"
    section = Section("Size, speed and accuracy", text, header, cells)
    title = f"tpurank compress: {final}"
    write_page(out / "report.html", title, [section], simulated=caveats["simulated"])
