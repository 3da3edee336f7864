"""Importing the plug-ins that a config names, and checking each model's own settings."""

from dataclasses import asdict
from typing import Any

from pipeline.features.settings import BUILT_IN_GROUPS
from pipeline.models.registry import BUILT_IN_MODELS, model_settings
from pipeline.support import plugins
from pipeline.support.errors import InputError


def with_checked_models(values: dict[str, Any]) -> dict[str, Any]:
    values, further = _with_plugins(values), {}
    for name, sections in values.get("ensemble", {}).items():
        try:
            further[name] = _with_plugins(sections)
        except InputError as error:
            raise InputError(f"ensemble.{name}: {error}") from None
    return values | {"ensemble": further} if further else values


def _with_plugins(values: dict[str, Any]) -> dict[str, Any]:
    """A listed feature group is on unless it is switched off."""
    entries = values.get("plugins") or []
    entries = list(map(str, entries if isinstance(entries, list) else [entries]))
    listed, values = list(map(_allow, entries)), values | {"plugins": entries}
    try:
        model, groups = dict(values["model"]), dict(values["featurize"]["groups"])
    except (KeyError, TypeError, ValueError):  # `compress` has neither; checking reports the rest
        return values

    offered = plugins.installed().keys() - {each.name for each in listed}
    for name in offered & {model.get("name"), *(name for name in groups if groups[name])}:
        _allow(name)
    groups = {each.name: True for each in listed if each.is_group} | groups
    theirs = offered | plugins.allowed().keys()  # a bundle must not need one that is off
    groups = {name: on for name, on in groups.items() if on or name not in theirs}

    if model.get("name") is None:
        if len(names := [each.name for each in listed if each.is_model]) != 1:
            raise InputError(
                f"model=plugin needs one model among plugins=[...], and there are {len(names)}; "
                "list one, or choose with model.name=NAME"
            )
        model["name"] = names[0]
    checked = model_settings(model)
    if str(model["name"]) not in BUILT_IN_MODELS:  # its bundle must outlast a change of defaults
        model |= asdict(checked)
    return values | {"model": model, "featurize": values["featurize"] | {"groups": groups}}


def _allow(entry: str) -> plugins.Plugin:
    name = entry.rpartition(".")[2]
    if name in BUILT_IN_GROUPS or name in BUILT_IN_MODELS:
        raise InputError(f"the plug-in {entry} has the name of a part of tpurank; rename it")
    return plugins.allow(entry)
