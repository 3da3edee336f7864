"""Finding a model by its name, and describing a network well enough to build it again."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from pipeline import models
from pipeline.errors import InputError
from pipeline.graph.graph import Kind
from pipeline.models.footprint import Load
from pipeline.models.network import Inputs, Network
from pipeline.plugins import allowed
from pipeline.settings import parse

_MODULES = [module.name for module in pkgutil.iter_modules(models.__path__)]


@dataclass(frozen=True)
class Blueprint:
    model: dict[str, Any]  # `name`, and that model's settings
    inputs: Inputs

    def build(self) -> Network[Any]:
        network: Network[Any] = _module(self.model).build(model_settings(self.model), self.inputs)
        return network


def model_settings(model: dict[str, Any]) -> Any:
    values = {key: value for key, value in grown(model, "layout", 1).items() if key != "name"}
    return parse(_module(model).Settings, values, "model")


def built_in(name: object) -> ModuleType | None:
    if name in _MODULES:
        module = import_module(f"{models.__name__}.{name}")
        if hasattr(module, "build"):
            return module
    return None


def _module(model: Mapping[str, Any]) -> ModuleType:
    name = model.get("name")
    if module := built_in(name):
        return module
    if (plugin := allowed().get(str(name))) and plugin.is_model:
        return plugin.load()
    raise InputError(
        f"model.name={name!r}: no such model; choose one with model=NAME, or add your own with "
        "model=plugin plugins=[MODULE]"
    )


def grown(model: dict[str, Any], kind: Kind, graphs: int) -> dict[str, Any]:
    """With the settings that are `auto` chosen for that many training graphs."""
    sizes: dict[str, Any] = getattr(_module(model), "auto_settings", lambda *_: {})(kind, graphs)
    return model | {key: value for key, value in sizes.items() if model.get(key) == "auto"}


def least_bytes(model: dict[str, Any], load: Load) -> int:
    """What it needs whatever the budget. 0 for a model that shrinks its batches to fit."""
    needs = getattr(_module(model), "least_bytes", None)
    return needs(model_settings(model), load) if needs else 0


def module_name(model: Mapping[str, Any]) -> str:
    return _module(model).__name__


def settings_read_by(kind: Kind, model: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that the model's network of this kind ignores."""
    ignored = getattr(_module(model), "LAYOUT_ONLY", ()) if kind == "tile" else ()
    return {key: value for key, value in model.items() if key not in ignored}
