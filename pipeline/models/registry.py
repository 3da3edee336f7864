"""Finding a model by its name, and describing a network well enough to build it again."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pipeline.graph.graph import Kind
from pipeline.models.network import Calibration, Inputs, Model, Network
from pipeline.support.errors import InputError
from pipeline.support.plugins import allowed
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
        return declared(self.model).build(model_settings(self.model), self.inputs)


def module_name(model: Mapping[str, Any]) -> str:
    name = str(model.get("name"))
    if name in BUILT_IN_MODELS:
        return BUILT_IN_MODELS[name]
    if (plugin := allowed().get(name)) and plugin.is_model:
        return plugin.module
    raise InputError(
        f"model.name={model.get('name')!r}: no such model; choose one with model=NAME, or add your "
        "own with model=plugin plugins=[MODULE]"
    )


def declared(model: Mapping[str, Any]) -> Model:
    """What the model of that `model` section declares about itself."""
    module = import_module(module_name(model))
    is_built_in = model["name"] in BUILT_IN_MODELS
    return module.MODEL if is_built_in else Model(module.Settings, module.build)


def model_settings(model: dict[str, Any]) -> Any:
    values = {key: value for key, value in resolved(model, "layout", 1).items() if key != "name"}
    return parse(declared(model).settings, values, "model")


def resolved(model: dict[str, Any], kind: Kind, graphs: int) -> dict[str, Any]:
    """With the settings that are `auto` chosen for that many training graphs."""
    sizes = declared(model).auto_settings(kind, graphs)
    return model | {key: value for key, value in sizes.items() if model.get(key) == "auto"}


def settings_read_by(kind: Kind, model: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that the model's network of this kind ignores."""
    ignored = declared(model).layout_only if kind == "tile" else ()
    return {key: value for key, value in model.items() if key not in ignored}


def calibration_of(kind: Kind, model: dict[str, Any]) -> Calibration | None:
    """What the model wants a run to choose for its networks of this kind, if anything."""
    found = declared(model).calibration if kind == "layout" else None
    return found if found and found.is_wanted(model_settings(model)) else None
