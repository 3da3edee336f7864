"""Finding a model by its name, and describing a network well enough to build it again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pipeline.graph.graph import Kind
from pipeline.models.network import Inputs, Load, Model, Network
from pipeline.support.errors import InputError
from pipeline.support.plugins import allowed
from pipeline.support.progress import log
from pipeline.support.settings import parse

# These are loaded by name, so that a cache key covers the code of the chosen model alone.
BUILT_IN_MODELS = {
    "shared": "pipeline.models.gnn.network",
    "tgraph": "pipeline.models.published.tgraph",
    "baseline": "pipeline.models.published.baseline",
    "gst": "pipeline.models.published.gst",
}
_REVISIONS = {"shared": 2, "tgraph": 3, "baseline": 2, "gst": 2}  # today's
_EARLIER = "pipeline.legacy.networks"


@dataclass(frozen=True)
class ModelSpec:
    model: dict[str, Any]  # `name`, and that model's settings
    inputs: Inputs

    def build(self) -> Network[Any]:
        return _find(self.model).build(model_settings(self.model), self.inputs)


def module_name(model: Mapping[str, Any]) -> str:
    name = str(model.get("name"))
    if name in BUILT_IN_MODELS:
        is_old = model.get("revision", 2 if name == "shared" else 1) in range(_REVISIONS[name])
        return _EARLIER if is_old else BUILT_IN_MODELS[name]
    if (plugin := allowed().get(name)) and plugin.is_model:
        return plugin.module
    raise InputError(
        f"model.name={model.get('name')!r}: no such model; choose one with model=NAME, or add your "
        "own with model=plugin plugins=[MODULE]"
    )


def _find(model: Mapping[str, Any]) -> Model:
    module, name = import_module(module_name(model)), model["name"]
    if name not in BUILT_IN_MODELS:
        return Model(module.Settings, module.build)
    return module.MODELS[name] if module.__name__ == _EARLIER else module.MODEL


def model_settings(model: dict[str, Any]) -> Any:
    values = {key: value for key, value in resolved(model, "layout", 1).items() if key != "name"}
    return parse(_find(model).settings, values, "model")


def resolved(model: dict[str, Any], kind: Kind, graphs: int) -> dict[str, Any]:
    """With the settings that are `auto` chosen for that many training graphs."""
    sizes = _find(model).auto_settings(kind, graphs)
    return model | {key: value for key, value in sizes.items() if model.get(key) == "auto"}


def settings_read_by(kind: Kind, model: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that the model's network of this kind ignores."""
    ignored = _find(model).layout_only if kind == "tile" else ()
    return {key: value for key, value in model.items() if key not in ignored}


def warn_if_over_budget(work: Iterable[tuple[str, dict[str, Any], Load]], memory: float) -> bool:
    """Of the worst among (graph's name, model, load). True if it warned."""
    needs = [
        (_find(m).least_bytes(model_settings(m), load), name, m["name"]) for name, m, load in work
    ]
    needed, graph, model = max(needs, default=(0, "", ""))
    if needed > memory:
        log.warning(
            "model=%s cannot keep to memory_mb=%d without changing its results: on %s each worker "
            "needs about %s MB. If that is too much, lower workers%s.",
            *(model, memory / 2**20, graph, f"{needed / 2**20:,.0f}"),
            ", or train with less train.layout.configs and model.score_batch" * (model == "tgraph"),
        )
    return needed > memory
