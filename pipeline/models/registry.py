"""Finding a model by its name, and describing a network well enough to build it again."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pipeline.graph.graph import Kind
from pipeline.models.network import Inputs, Model, Network
from pipeline.support.errors import InputError
from pipeline.support.plugins import allowed_plugins
from pipeline.support.settings import parse

# These are loaded by name, so that a cache key covers the code of the chosen model alone.
BUILT_IN_MODELS = {
    "shared": "pipeline.models.gnn.network",
    "lightgbm": "pipeline.models.trees.model",
    "tgraph": "pipeline.models.published.tgraph",
    "baseline": "pipeline.models.published.baseline",
    "gst": "pipeline.models.published.gst",
}


@dataclass(frozen=True)
class ModelSpec:
    model: dict[str, Any]  # `name`, and that model's settings
    inputs: Inputs

    def build(self) -> Network[Any]:
        return find_model(self.model).build(model_settings(self.model), self.inputs)


def module_name(model: Mapping[str, Any]) -> str:
    name = str(model.get("name"))
    if name in BUILT_IN_MODELS:
        return BUILT_IN_MODELS[name]
    plugin = allowed_plugins().get(name)
    if plugin and plugin.is_model:
        return plugin.module
    raise InputError(
        f"model.name={model.get('name')!r}: no such model; choose one with model=NAME, or add your "
        "own with model=plugin plugins=[MODULE]"
    )


def find_model(model: Mapping[str, Any]) -> Model:
    """Return what the model of that `model` section declares about itself."""
    module = import_module(module_name(model))
    if model["name"] in BUILT_IN_MODELS:
        return module.MODEL
    return Model(module.Settings, module.build)


def model_settings(model: dict[str, Any]) -> Any:
    """Return the `model` section as the model's own checked dataclass."""
    values = resolve_auto_settings(model, "layout", 1)
    del values["name"]
    return parse(find_model(model).settings, values, "model")


def resolve_auto_settings(model: dict[str, Any], kind: Kind, graphs: int) -> dict[str, Any]:
    """Choose the settings that are `auto`, for that many training graphs."""
    chosen = find_model(model).auto_settings(kind, graphs)
    return model | {key: value for key, value in chosen.items() if model.get(key) == "auto"}


def settings_read_by(kind: Kind, model: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `model` section without the settings that its network of this kind ignores."""
    ignored = find_model(model).layout_only if kind == "tile" else ()
    return {key: value for key, value in model.items() if key not in ignored}
