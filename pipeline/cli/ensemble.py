"""The `ensemble` key: from what is given for each further model to all of that model's sections.

A further model has the keys of a run under `model`, `prune`, `featurize` and `train`. Those that
are not given come from the defaults, or from a list of overrides that is given in their place.
"""

import re
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

from pipeline.cli.overrides import ADDED_KEYS, CHANGED_KEYS, require_global_package
from pipeline.ensemble.score_table import FACTS, FIRST_MODEL
from pipeline.ensemble.scorers import all_scorers
from pipeline.formats.job import flatten_config
from pipeline.graph.metrics import BY_CHANCE
from pipeline.support.errors import InputError

_SECTIONS = ("model", "prune", "featurize", "train")
_GROUPS = (*_SECTIONS, "experiment", "ablation")
_SHARED_TRAINING = ("out_of_fold", "folds", "include_valid", "threads")
# A model's name becomes a column of scores.parquet, and a key of each graph in metrics.json.
_TAKEN = (*FACTS, *all_scorers([FIRST_MODEL]), BY_CHANCE)
_TAKEN += ("collection", "configs", "ceiling", "baselines", "score", "tau")

Compose = Callable[[list[str]], dict[str, Any]]  # the values of `run`, from overrides


def resolve_further_models(values: dict[str, Any], compose: Compose) -> dict[str, Any]:
    """A further model is what `run` would train with its keys alone, on this run's data."""
    values = dict(values)
    added = values.pop(ADDED_KEYS, {})
    changed = values.pop(CHANGED_KEYS, {})
    if not isinstance(values.get("ensemble"), dict):
        raise InputError(
            "ensemble maps names to models, in `run`, `cv` and `tune`. Add one as in "
            "+ensemble.small.model.name=tgraph."
        )
    given_by_name = dict(values["ensemble"])
    for name in added:
        given_by_name.setdefault(name, {})
    if unknown := sorted(changed.keys() - given_by_name.keys()):
        raise InputError(f"ensemble.{unknown[0]}: there is no such model; a + before a key adds it")
    models = {}
    for name, given in given_by_name.items():
        try:
            if given is not None:
                _check_name(name)
                typed = _merge(added.get(name, {}), changed.get(name, {}))
                models[name] = _compose_sections(given, typed, values["plugins"], compose)
        except InputError as error:
            raise InputError(f"ensemble.{name}: {error}") from None
    return values | {"ensemble": models}


def share_training_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Give each further model the keys of `train` that are the run's, and are saved only once."""
    if not values.get("ensemble"):
        return values
    shared = {"train": {key: values["train"].get(key) for key in _SHARED_TRAINING}}
    models = {name: _merge(model, shared) for name, model in values["ensemble"].items()}
    return values | {"ensemble": models}


def choose_model_group(name: object) -> str:
    """Return the file of conf/model/ that has the defaults of the model with that name."""
    return str(name) if (files("pipeline.conf") / "model" / f"{name}.yaml").is_file() else "plugin"


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise InputError("a model's name is a letter, and then letters, digits, _ or -")
    if name in _TAKEN or name.startswith("slowdown_at_"):
        raise InputError("the results use that name themselves; choose another")


def _compose_sections(
    given: object, typed: dict[str, Any], run_plugins: list[str], compose: Compose
) -> dict[str, Any]:
    overrides = [] if isinstance(given, dict) else _parse_overrides(given)
    keys = _merge(given, typed) if isinstance(given, dict) else typed
    for key in [
        *flatten_config(keys),
        *(text.lstrip("+~").partition("=")[0] for text in overrides),
    ]:
        _require_own_setting(key)

    groups = {group: keys[group] for group in _GROUPS if isinstance(keys.get(group), str)}
    keys = {key: value for key, value in keys.items() if key not in groups}
    if isinstance(keys.get("model"), dict) and "name" in keys["model"]:
        groups["model"] = choose_model_group(keys["model"]["name"])
    alone = compose([*overrides, *(f"{group}={choice}" for group, choice in groups.items())])
    require_global_package(alone)

    sections = {section: alone[section] for section in _SECTIONS}
    sections["train"] = {k: v for k, v in alone["train"].items() if k not in _SHARED_TRAINING}
    return _merge({"plugins": alone["plugins"] or run_plugins, **sections}, keys)


def _parse_overrides(given: object) -> list[str]:
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, list) or not all("=" in str(o) or "~" in str(o) for o in listed):
        raise InputError("give its keys, as in +ensemble.NAME.model.name=tgraph")
    return list(map(str, listed))


def _require_own_setting(key: str) -> None:
    section, _, rest = key.partition(".")
    if section not in (*_GROUPS, "plugins") or (section == "train" and rest in _SHARED_TRAINING):
        raise InputError(
            f"{key} is not a model's own setting. A model may change only its model, prune, "
            "featurize and train keys; the data, the folds and the rest are the run's."
        )


def _merge(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(values)
    for key, change in changes.items():
        if isinstance(change, dict) and isinstance(values.get(key), dict):
            merged[key] = _merge(values[key], change)
        else:
            merged[key] = change
    return merged
