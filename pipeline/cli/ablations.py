"""Telling whether an ablation applies, before it runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.data.dataset import open_dataset
from pipeline.formats.job import flatten_config
from pipeline.models.registry import BUILT_IN_MODELS, find_model

_LAYOUT_KEYS = ("prune.", "featurize.operand_slots", "train.uniform_draws")


def why_inapplicable(
    ablation: str, ablated: Mapping[str, Any], reference: Mapping[str, Any]
) -> str | None:
    """Say why the ablation's config would not answer its question, if so."""
    name = reference["model"]["name"]
    before = flatten_config(reference)
    after = flatten_config(ablated)
    changed = [key for key in after if key not in before or after[key] != before[key]]
    layout_keys: tuple[str, ...] = _LAYOUT_KEYS
    has_trees = ablated["rerank"]["enabled"]
    if name in BUILT_IN_MODELS:  # a plug-in's settings are not in `conf/`
        model = find_model(reference["model"])
        if ablation == "untrained" and not model.has_weights:
            return "even one tree has learnt from the labels"
        changed = [key for key in changed if key in before or not key.startswith("model.")]
        layout_keys += tuple(f"model.{key}" for key in model.layout_only)
        has_trees = has_trees or not model.has_weights

    if not changed:
        return f"it changes no setting that model={name} has here"
    if ablation == "no_physical" and has_trees:
        return "LightGBM's columns are made of sizes and bytes"
    if all(key.startswith(layout_keys) for key in changed) and not _has_layout_files(reference):
        return "it changes only how layouts are ranked, and the run has none"
    return None


def _has_layout_files(values: Mapping[str, Any]) -> bool:
    """The values are not yet checked, so they are only read as text."""
    if values["collections"]:
        return "layout" in str(values["collections"])
    root = values["data"]["root"]
    dataset = open_dataset(Path(str(root)) if root else None)
    return any(file.kind == "layout" for file in dataset.files)
