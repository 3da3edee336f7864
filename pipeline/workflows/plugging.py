"""Importing the plug-ins that a config names, and checking each model's own settings."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pipeline.features.settings import BUILT_IN_GROUPS
from pipeline.formats.job import flatten_config
from pipeline.models.registry import BUILT_IN_MODELS, model_settings
from pipeline.support import plugins
from pipeline.support.errors import InputError
from pipeline.training.losses import BUILT_IN_LOSSES, find_loss


def load_plugins(values: dict[str, Any]) -> dict[str, Any]:
    """Import the plug-ins of every model, and return the config with what they add to it."""
    values = _load_plugins_of_model(values)
    further_models = {}
    for name, sections in values.get("ensemble", {}).items():
        try:
            further_models[name] = _load_plugins_of_model(sections)
        except InputError as error:
            raise InputError(f"ensemble.{name}: {error}") from None
    return values | {"ensemble": further_models} if further_models else values


def _load_plugins_of_model(values: dict[str, Any]) -> dict[str, Any]:
    given = values.get("plugins") or []
    entries = [str(entry) for entry in (given if isinstance(given, list) else [given])]
    listed = [_allow(entry) for entry in entries]
    values = values | {"plugins": entries}
    _load_losses(values)
    try:
        model = dict(values["model"])
        groups = dict(values["featurize"]["groups"])
    except (KeyError, TypeError, ValueError):  # `compress` has neither; checking reports the rest
        return values

    # An installed plug-in need not be listed: naming it as the model or as a group is enough.
    installed = plugins.installed_plugins().keys() - {plugin.name for plugin in listed}
    named = {model.get("name"), *(name for name, is_on in groups.items() if is_on)}
    for name in installed & named:
        _allow(name)

    # A listed group is on by default. One that is off is removed, so that no bundle needs it.
    groups = {plugin.name: True for plugin in listed if plugin.is_group} | groups
    of_plugins = installed | plugins.allowed_plugins().keys()
    groups = {name: is_on for name, is_on in groups.items() if is_on or name not in of_plugins}

    if model.get("name") is None:
        model["name"] = _only_model_among(listed)
    settings = model_settings(model)
    if str(model["name"]) not in BUILT_IN_MODELS:  # its bundle must outlast a change of defaults
        model |= asdict(settings)
    return values | {"model": model, "featurize": values["featurize"] | {"groups": groups}}


def _load_losses(values: dict[str, Any]) -> None:
    """Import the installed plug-ins that are named as losses, and refuse an unknown name."""
    by_key = flatten_config(values)
    for key in ("train.layout.loss", "train.tile.loss"):
        name = str(by_key.get(key))
        if name not in BUILT_IN_LOSSES and name in plugins.installed_plugins():
            _allow(name)
        try:
            find_loss(name)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None


def _only_model_among(listed: Sequence[plugins.Plugin]) -> str:
    names = [plugin.name for plugin in listed if plugin.is_model]
    if len(names) != 1:
        raise InputError(
            f"model=plugin needs one model among plugins=[...], and there are {len(names)}; "
            "list one, or choose with model.name=NAME"
        )
    return names[0]


def _allow(entry: str) -> plugins.Plugin:
    name = entry.rpartition(".")[2]
    if name in (*BUILT_IN_GROUPS, *BUILT_IN_MODELS, *BUILT_IN_LOSSES):
        raise InputError(f"the plug-in {entry} has the name of a part of tpurank; rename it")
    return plugins.allow_plugin(entry)
