"""`tpurank tune`: trials as jobs of `cv`, and the best one as an experiment file."""

import json
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from pipeline.cli.folders import summarize
from pipeline.cli.jobs import checked, execute
from pipeline.data.dataset import open_dataset
from pipeline.engine.run_folder import locked
from pipeline.formats.job import FORMAT, JOB, JobResult, flattened, read_job
from pipeline.support.errors import InputError, bulleted
from pipeline.support.files import read_json, write_json, write_text
from pipeline.support.progress import log
from pipeline.workflows.config import TuneConfig
from pipeline.workflows.tune import Setting, Tried, next_setting

_STUDY, _EXPERIMENT = "tune.json", "experiment/tuned.yaml"
_RECIPE = "plugins init ingest prune featurize model train predict rerank".split()
# Valid is for judging the result, so no trial may see it.
_IN_EVERY_TRIAL = {
    "train.include_valid": False,
    "cv.pool_valid": False,
    "submit.scores": False,
    "submit.report": False,
}
_GIVE_UP_AFTER = 3  # failures, with no success


def tune(
    config: TuneConfig,
    values: dict[str, Any],
    overrides: Mapping[str, str],
    model: str,
    defaults: Callable[..., dict[str, Any]],
) -> float:
    """`model` is the chosen option of that group, and `defaults` composes `run` from overrides."""
    base, out = flattened({key: each for key, each in values.items() if key != "tune"}), config.out
    space = dict(_space(flattened(config.tune.space), base, overrides))
    in_trials = base | flattened(config.tune.in_trials) | _IN_EVERY_TRIAL
    for key, choices in space.items():  # so that a typo costs no trial
        for choice in choices:
            checked("cv", _nested(in_trials | {key: choice}))
    deadline = time.monotonic() + 3600 * (config.tune.hours or float("inf"))
    with locked(out):
        tried = _resumed(out, _study(config, in_trials, space), space)
        while len(tried) < config.tune.trials and (not tried or time.monotonic() < deadline):
            current = {key: base[key] for key in space}
            if (setting := next_setting(space, tried, config.seed) if tried else current) is None:
                log.info("tune: there is nothing left to try")
                break
            tried.append(_trial(out / str(len(tried)), in_trials, setting, config.tune.trials))
            if len(tried) >= _GIVE_UP_AFTER and not _scored(tried):
                break
            if _scored(tried):  # after each trial, so that a search can be stopped at any time
                _write_experiment(out / _EXPERIMENT, tried, base, model, defaults)
    if not (scores := _scored(tried)):
        causes = [f"trial {i}: {read_job(out / str(i)).error}" for i in range(len(tried))]
        raise InputError(bulleted("No trial gave a score:", causes))
    _write_experiment(out / _EXPERIMENT, tried, base, model, defaults)
    summarize(out, None)
    best = max(scores, key=scores.__getitem__)
    log.info(
        "tune: trial %d is the best, at %.4f. That is a development score: see its verdict above, "
        'and judge it on valid with\n  make submission ARGS="--config-dir %s experiment=tuned"',
        *(best, scores[best], out),
    )
    return scores[best]


def _space(
    listed: Setting, base: Setting, overrides: Mapping[str, str]
) -> Iterator[tuple[str, list[Any]]]:
    """Each key's values, with its current one. A setting that this model lacks is left out."""
    given = {key.lstrip("+") for key in overrides}
    for key, choices in listed.items():
        if choices is None or key in given or (key not in base and key.startswith("model.")):
            continue
        if key not in base or not isinstance(choices, list):
            raise InputError(f"tune.space.{key} must be a list of values for a key of `run`")
        choices = choices + [base[key]] * (base[key] not in choices)
        if len(choices) > 1:
            numbers = all(type(each) in (int, float) for each in choices)
            yield key, sorted(choices) if numbers else choices


def _study(config: TuneConfig, in_trials: Setting, space: Setting) -> Setting:
    """All that makes scores comparable. The machine, and where the data lies, may change."""
    sections = (*_RECIPE, "cv", "collections", "seed")
    dataset = open_dataset(config.data.root)
    names = "\n".join(file.id for file in dataset.select(config.collections, ["train"]))
    return {key: each for key, each in in_trials.items() if key.split(".")[0] in sections} | {
        "tune.space": space,
        "list of train files": zlib.crc32(names.encode()),
    }


def _resumed(out: Path, study: Setting, space: Mapping[str, list[Any]]) -> list[Tried]:
    """The trials that have ended. Where none gave a score, the search starts again."""
    jobs: list[JobResult] = []
    while (job := read_job(out / str(len(jobs)))).ended:
        jobs.append(job)
    if all(job.error for job in jobs):
        write_json(out / _STUDY, {"format": FORMAT, "study": study})
        return []
    try:
        earlier = read_json(out / _STUDY)["study"]
    except (OSError, ValueError, LookupError):
        raise InputError(f"{out} holds other jobs; choose another folder for out=") from None
    if changed := [key for key in earlier if earlier[key] != study.get(key)]:
        raise InputError(
            f"{out} holds a search with another {changed[0]}; choose another folder for out="
        )
    log.info("tune: resuming after %d trials", len(jobs))
    return [
        Tried(
            {k: next(v for v in space[k] if _spelt(v) == job.overrides[k]) for k in space},
            job.score,
        )
        for job in jobs
    ]


def _trial(folder: Path, in_trials: Setting, setting: Setting, trials: int) -> Tried:
    overrides = {key: _spelt(value) for key, value in setting.items()}
    shown = " ".join(f"{key}={value}" for key, value in overrides.items())
    log.info("tune: trial %s (the last is %d): %s", folder.name, trials - 1, shown)
    try:
        values = _nested(in_trials | setting | {"out": str(folder)})
        return Tried(setting, execute("cv", values, folder, overrides).get("score"))
    except OSError:  # such as a full disk, which says nothing of the setting
        (folder / JOB).unlink(missing_ok=True)
        raise
    except Exception as error:
        log.warning("tune: trial %s failed: %s", folder.name, error)
        return Tried(setting, None)


def _scored(tried: list[Tried]) -> dict[int, float]:
    return {number: each.score for number, each in enumerate(tried) if each.score is not None}


def _write_experiment(
    path: Path, tried: list[Tried], base: Setting, model: str, defaults: Callable[..., Any]
) -> None:
    """It has the tuned keys, and what else the search did otherwise than a plain `run`."""
    scores = _scored(tried)
    best = max(scores, key=scores.__getitem__)
    model = model if (files("pipeline.conf") / "model" / f"{model}.yaml").is_file() else "plugin"
    usual = flattened(defaults(f"model={model}"))
    changed = {
        key: value
        for key, value in base.items()
        if key.split(".")[0] in _RECIPE and (key not in usual or usual[key] != value)
    }
    body = {"defaults": [{"override /model": model}]} | _nested(changed | tried[best].setting)
    write_text(
        path,
        f"# @package _global_\n# Trial {best}, the best of {len(tried)}: {scores[best]:.4f} on "
        f"folds of the train split, a development score.\n{yaml.safe_dump(body, sort_keys=False)}",
    )


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _nested(flat: Setting) -> Any:
    values = OmegaConf.create()
    for key, value in flat.items():
        OmegaConf.update(values, key, value)
    return OmegaConf.to_container(values)
