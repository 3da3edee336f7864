"""`tpurank tune`: which settings to try next, from the scores of those that were tried.

The trials' folders are its only state, so a search that is resumed goes as an unbroken one.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from pipeline.formats.job import flattened
from pipeline.graph.graph import Kind
from pipeline.models.registry import settings_read_by
from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.settings import PositiveCount, packaged_conf, settings
from pipeline.workflows.config import CvConfig
from pipeline.workflows.warm_start import find_mismatches, read_init_unchecked

Setting = dict[str, Any]  # by dotted key
_AT_RANDOM = 6  # trials, before there are enough scores to learn from
_TRIES = 50
# Keys that a stored search may have and today's config lacks, with the values that had no effect.
_REMOVED: Setting = {"model.padding_prior": 0, "model.readout": "excess"}
_REMOVED |= {"rerank.robust_fit": False, "featurize.revision": 2}
_CHANGED = "model.pooled train.fold_epochs train.layout.epochs train.layout.learning_rate".split()
_LAST_REVISIONS = {"tgraph": 3, "baseline": 2, "gst": 2}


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


def migrated_study(stored: Setting, model: str) -> Setting:
    """The record of a search that an earlier release began, in today's keys."""
    removed, study = _REMOVED | {"model.revision": _LAST_REVISIONS.get(model)}, Setting()
    if not (stored["rerank.enabled"] and stored.get("rerank.pairs")):  # so they had no effect
        removed |= {key: stored.get(key) for key in ("rerank.pairs", "rerank.anchors")}
    for key, value in stored.items():
        if key.startswith("featurize.prior."):
            study |= {key.replace("featurize", "model"): value} if model == "shared" else {}
        elif key not in removed or value != removed[key]:
            study[key] = value
    # That switch stood for the rules and the calibration too.
    together = dict.fromkeys(["rerank.rules", "predict.calibrate"], study["rerank.enabled"])
    return together | study


def as_it_began(study: Path, current: Setting) -> Setting:
    """Where a default has changed since a search began, it keeps the old one for all its trials."""
    today = flattened({"train": packaged_conf("train/default"), "model": {"pooled": "auto"}})
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = {"model.pooled": 0} | read_json(study)["study"]
        left = [key for key in _CHANGED if key in stored and current.get(key) == today[key]]
        return current | {key: stored[key] for key in left}
    return current


def why_untestable(key: str, configs: Sequence[CvConfig], kinds: Sequence[Kind]) -> str | None:
    """Why trials could not tell a key's values apart, if so. There is a config for each value."""
    first, (section, name, *_) = configs[0], [*key.split("."), ""]
    reads = {
        "layout": not key.startswith("train.tile."),
        "tile": not key.startswith(("train.layout.", "prune.", "train.per_collection"))
        and (section != "model" or name in settings_read_by("tile", first.model)),
    }
    if kinds and not any(reads[kind] for kind in kinds):
        return "no training file is of the kind that reads it"
    if key.endswith(("epochs", "min_steps")) and all(each.train.steps for each in configs):
        return "train.steps sets the length"
    if section == "rerank" and not any(each.rerank.enabled for each in configs):
        return "trials have no reranker"
    if (bundle := read_init_unchecked(first)) and any(
        find_mismatches(each, bundle, kinds) for each in configs
    ):
        return "init holds it fixed"
    return None


def next_setting(
    space: Mapping[str, Sequence[Any]], tried: Sequence[Tried], seed: int
) -> Setting | None:
    """By Optuna's TPE; None if it finds nothing new. A failure counts as the worst score."""
    try:
        import optuna
    except ImportError:
        raise InputError("tune needs Optuna: run `pip install '.[tune]'` in the checkout") from None

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    scores = [each.score for each in tried if each.score is not None]
    seed = int(np.random.SeedSequence([seed, len(tried)]).generate_state(1)[0])
    with warnings.catch_warnings(action="ignore"):  # older versions call `enqueue_trial` new
        sampler = optuna.samplers.TPESampler(n_startup_trials=_AT_RANDOM, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for each in tried:
            study.enqueue_trial({key: space[key].index(each.setting[key]) for key in space})
            _suggest(trial := study.ask(), space)
            study.tell(trial, min(scores, default=0) if each.score is None else each.score)
        known = [each.setting for each in tried]
        # Near a peak TPE proposes only what was tried, and then chance takes over.
        for proposer in (sampler, optuna.samplers.RandomSampler(seed)):
            study.sampler = proposer
            for _ in range(_TRIES):
                if (setting := _suggest(study.ask(), space)) not in known:
                    return setting
    return None


def _suggest(trial: Any, space: Mapping[str, Sequence[Any]]) -> Setting:
    """Numbers go by their places in order, so that a good value speaks for its neighbours."""
    return {
        key: values[
            trial.suggest_int(key, 0, len(values) - 1)
            if all(type(each) in (int, float) for each in values)
            else trial.suggest_categorical(key, list(range(len(values))))
        ]
        for key, values in space.items()
    }
