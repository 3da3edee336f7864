"""`tpurank tune`: which settings to try next, from the scores of those that were tried.

The trials' folders are its only state, so a search that is resumed goes as an unbroken one.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from pipeline.graph.graph import Kind
from pipeline.models.registry import settings_read_by
from pipeline.support.errors import InputError
from pipeline.support.settings import PositiveCount, settings
from pipeline.workflows.config import CvConfig
from pipeline.workflows.warm_start import find_mismatches, read_init_unchecked

Setting = dict[str, Any]  # by dotted key
Space = Mapping[str, Sequence[Any]]  # by dotted key, the values to try

_RANDOM_TRIALS = 6  # before there are enough scores to learn from
_PROPOSALS = 50  # that a sampler gets, to find a setting that is new


@settings
class TuneSettings:
    trials: PositiveCount
    hours: PositiveFloat | None
    in_trials: dict[str, Any]
    space: dict[str, Any]


@settings
class TuneConfig(CvConfig):
    tune: TuneSettings


@dataclass(frozen=True)
class Tried:
    setting: Setting
    score: float | None  # None if it failed


def why_untestable(key: str, configs: Sequence[CvConfig], kinds: Sequence[Kind]) -> str | None:
    """Say why trials could not tell a key's values apart, if so. There is a config per value."""
    if kinds and not any(_is_read_by(kind, key, configs[0]) for kind in kinds):
        return "no training file is of the kind that reads it"
    if key.endswith(("epochs", "min_steps")) and all(config.train.steps for config in configs):
        return "train.steps sets the length"
    if key.startswith("rerank.") and not any(config.rerank.enabled for config in configs):
        return "trials have no reranker"
    init = read_init_unchecked(configs[0])
    if init and any(find_mismatches(config, init, kinds) for config in configs):
        return "init holds it fixed"
    return None


def _is_read_by(kind: Kind, key: str, config: CvConfig) -> bool:
    if kind == "layout":
        return not key.startswith("train.tile.")
    if key.startswith("model."):
        return key.split(".")[1] in settings_read_by("tile", config.model)
    return not key.startswith(("train.layout.", "prune.", "train.per_collection"))


def propose_setting(space: Space, tried: Sequence[Tried], seed: int) -> Setting | None:
    """Return a new setting by Optuna's TPE, if one is left. A failure counts as the worst score."""
    try:
        import optuna
    except ImportError:
        raise InputError("tune needs Optuna: run `pip install '.[tune]'` in the checkout") from None

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    worst = min((trial.score for trial in tried if trial.score is not None), default=0)
    sampler_seed = int(np.random.SeedSequence([seed, len(tried)]).generate_state(1)[0])
    with warnings.catch_warnings(action="ignore"):  # older versions call `enqueue_trial` new
        tpe = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=sampler_seed)
        study = optuna.create_study(direction="maximize", sampler=tpe)
        for trial in tried:
            study.enqueue_trial({key: space[key].index(trial.setting[key]) for key in space})
            replayed = study.ask()
            _suggest(replayed, space)
            study.tell(replayed, worst if trial.score is None else trial.score)
        known = [trial.setting for trial in tried]
        # Near a peak TPE proposes only what was tried, and then chance takes over.
        for sampler in (tpe, optuna.samplers.RandomSampler(sampler_seed)):
            study.sampler = sampler
            for _ in range(_PROPOSALS):
                setting = _suggest(study.ask(), space)
                if setting not in known:
                    return setting
    return None


def _suggest(trial: Any, space: Space) -> Setting:
    """Numbers go by their places in order, so that a good value speaks for its neighbours."""
    setting = {}
    for key, values in space.items():
        if are_numbers(values):
            place = trial.suggest_int(key, 0, len(values) - 1)
        else:
            place = trial.suggest_categorical(key, list(range(len(values))))
        setting[key] = values[place]
    return setting


def are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)
