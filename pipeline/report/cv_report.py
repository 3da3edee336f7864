"""A cross-validation's `report.html`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.ensemble.result import ScoredShard
from pipeline.report.diagnosis import diagnosis
from pipeline.report.metrics import cell
from pipeline.report.page import Section, write_page
from pipeline.report.sections import model_sections, scores_section


def write_cv_report(
    path: Path, title: str, metrics: Mapping[str, Any], shards: Sequence[ScoredShard]
) -> None:
    """`shards` are the held-out graphs of one seed."""
    sections = [scores_section(title, metrics, {}), *model_sections(metrics)]
    if graphs := metrics["layout"]:
        names = list(dict.fromkeys(name for graph in graphs.values() for name in graph))
        rows = [[name, *(cell(g.get(each), ".3f") for each in names)] for name, g in graphs.items()]
        text = "The ceiling is the tau of an additive fit to half of the graph's own measurements."
        sections.append(Section("Each layout graph", text, ["graph", *names], rows))
    if tops := metrics["tile"]:
        rows = [
            [name.replace("_", " "), str(top["kernels"])]
            + [f"{top[key]:.2%}" for key in ("slowdown", "rule", "random_order")]
            for name, top in tops.items()
        ]
        header = ["best of the", "kernels", "blend", "rule", "random order"]
        sections.append(Section("Slowdown over a kernel's fastest config", "", header, rows))
    write_page(path, "tpurank cv", [*sections, *diagnosis(shards)], simulated=metrics["simulated"])
