"""Telling whether an ablation applies, before it runs."""

from collections.abc import Mapping
from typing import Any

from pipeline.formats.job import flatten_config
from pipeline.models.registry import BUILT_IN_MODELS, find_model


def why_inapplicable(
    ablation: str, ablated: Mapping[str, Any], reference: Mapping[str, Any]
) -> str | None:
    """Say why the ablation's config would not answer its question, if so."""
    model = reference["model"]
    before = flatten_config(reference)
    after = flatten_config(ablated)
    if model["name"] in BUILT_IN_MODELS:  # a plug-in's settings are not in `conf/`
        if ablation == "untrained" and not find_model(model).has_weights:
            return "even one tree has learnt from the labels"
        after = {k: v for k, v in after.items() if k in before or not k.startswith("model.")}
    if after == before:
        return f"it changes no setting that model={model['name']} has here"
    return None
