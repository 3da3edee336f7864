"""The `ensemble` key: from each further model's overrides to that model's own config sections."""

import re
from collections.abc import Callable
from typing import Any

from pipeline.ensemble.score_table import FACTS, FIRST_MODEL
from pipeline.ensemble.scorers import all_scorers
from pipeline.graph.metrics import BY_CHANCE
from pipeline.support.errors import InputError

_SECTIONS = ("model", "prune", "featurize", "train")
_MAY_CHANGE = (*_SECTIONS, "plugins", "experiment", "ablation")
_SHARED_TRAINING = ("out_of_fold", "folds", "include_valid", "threads")
# A model's name becomes a column of scores.parquet, and a key of each graph in metrics.json.
_TAKEN = (*FACTS, *all_scorers([FIRST_MODEL]), BY_CHANCE)
_TAKEN += ("collection", "configs", "ceiling", "baselines", "score", "tau")

Compose = Callable[[list[str]], dict[str, Any]]  # the values of `run`, from overrides


def resolve_further_models(values: dict[str, Any], compose: Compose) -> dict[str, Any]:
    """A further model is what `run` would train with its overrides alone, on this run's data."""
    if not isinstance(values["ensemble"], dict):
        raise InputError(
            "ensemble maps names to lists of overrides. Add a model as in "
            """'+ensemble.small=["model=tgraph","model.width=64"]'."""
        )
    models = {}
    for name, given in values["ensemble"].items():
        try:
            if given is not None:
                _check_name(name)
                models[name] = _compose_sections(_parse_overrides(given), values, compose)
        except InputError as error:
            raise InputError(f"ensemble.{name}: {error}") from None
    return values | {"ensemble": models}


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[^\W\d][\w-]*", name):
        raise InputError("a model's name is a letter, and then letters, digits, _ or -")
    if name in _TAKEN or name.startswith("slowdown_at_"):
        raise InputError("the results use that name themselves; choose another")


def _parse_overrides(given: object) -> list[str]:
    if isinstance(given, dict):  # from a run's config.yaml, which holds what this module made
        given = given.get("overrides")
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, list) or not all("=" in str(o) or "~" in str(o) for o in listed):
        raise InputError('give a list of KEY=VALUE overrides, such as ["model=tgraph"]')
    for key in (str(override).lstrip("+~").partition("=")[0] for override in listed):
        section, _, rest = key.partition(".")
        if section not in _MAY_CHANGE or (section == "train" and rest in _SHARED_TRAINING):
            raise InputError(
                f"{key} is not a model's own setting. A model may change only its model, prune, "
                "featurize and train keys; the data, the folds and the rest are the run's."
            )
    return list(map(str, listed))


def _compose_sections(
    overrides: list[str], run: dict[str, Any], compose: Compose
) -> dict[str, Any]:
    alone = compose(overrides)
    alone["train"] |= {key: run["train"][key] for key in _SHARED_TRAINING}
    sections = {section: alone[section] for section in _SECTIONS}
    return {"overrides": overrides, "plugins": alone["plugins"] or run["plugins"], **sections}
