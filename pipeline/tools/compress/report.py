"""What compression cost: `compress.json`, a table on the terminal, and `report.html`."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from pipeline.report import plots
from pipeline.report.page import Section, write_page
from pipeline.support.files import write_json
from pipeline.support.progress import log, print_table

TEACHER, COST_MODEL = "teacher", "its cost model"
_COLUMNS = {  # key: heading, format
    "model": ("model", ""),
    "kind": ("kind", ""),
    "bytes": ("bytes", ","),
    "parameters": ("parameters", ","),
    "network_ms": ("network ms", ".1f"),
    "whole_ms": ("whole ms", ".1f"),
    "network_mb": ("network MB", ".1f"),
    "whole_mb": ("whole MB", ".1f"),
    "score": ("metric", ".4f"),
    "agreement": ("agreement", ".3f"),
}


def reference_among(models: Collection[str]) -> str:
    """What the others are judged against."""
    return COST_MODEL if COST_MODEL in models else TEACHER


def report_compression(
    out: Path, rows: Sequence[dict[str, Any]], final: str, tolerance: float, *, simulated: bool
) -> None:
    reference = reference_among([row["model"] for row in rows])
    against = {TEACHER: "its teacher", COST_MODEL: "its teacher's cost model"}[reference]
    teachers, results = (
        [row for row in rows if row["model"] == name] for name in (reference, final)
    )
    lost = {
        new["kind"]: old["score"] - new["score"] for old, new in zip(teachers, results, strict=True)
    }
    graphs = {name: graph for row in results for name, graph in row["graphs"].items()}
    write_json(
        out / "compress.json",
        {"result": final, "reference": reference, "lost": lost, "rows": rows, "graphs": graphs},
    )

    header = [heading for heading, _ in _COLUMNS.values()]
    cells = [[format(row[key], form) for key, (_, form) in _COLUMNS.items()] for row in rows]
    timed = " and ".join(
        f"{row['timed_configs']:,} configs of {row['timed_on']}" for row in results
    )
    text = (
        f"Time and peak memory are for scoring {timed}. Agreement is Kendall tau with "
        f"{against.replace('its', 'the')}."
    )
    print(text)
    print_table(header, cells)
    for kind, loss in lost.items():
        if loss > tolerance:
            warning = (
                f"The {kind} model scores {loss:.3f} below {against}, which is more than "
                f"compress.tolerance={tolerance}."
            )
            log.warning("%s", warning)
            text += f" {warning}"
    section = Section(
        "Size, speed and accuracy", text, header, cells, plots.size_against_score(rows)
    )
    write_page(out / "report.html", f"tpurank compress: {final}", [section], simulated=simulated)
