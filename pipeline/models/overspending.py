"""Saying beforehand that a published model cannot keep to the memory budget."""

from collections.abc import Iterable
from typing import Any

from pipeline.models.footprint import Load
from pipeline.models.registry import least_bytes
from pipeline.progress import log


def warn_of_overspending(work: Iterable[tuple[str, dict[str, Any], Load]], memory: float) -> bool:
    """Of the worst among (graph's name, model, load). True if it warned."""
    needs = [(least_bytes(model, load), name, model["name"]) for name, model, load in work]
    needed, graph, model = max(needs, default=(0, "", ""))
    if needed > memory:
        log.warning(
            "model=%s cannot keep to memory_mb=%d without changing its results: on %s each worker "
            "needs about %s MB. If that is too much, lower workers%s.",
            *(model, memory / 2**20, graph, f"{needed / 2**20:,.0f}"),
            ", or train with less train.layout.configs and model.score_batch" * (model == "tgraph"),
        )
    return needed > memory
