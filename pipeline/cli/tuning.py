"""`tpurank tune`: trials as jobs of `cv`, and the best one as an experiment file."""

import json
import math
import shlex
import time
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from pipeline.bundle.migration.study import keep_earlier_defaults, migrate_study
from pipeline.cli.ensemble import choose_model_group
from pipeline.cli.folders import summarize
from pipeline.cli.jobs import execute, parse_config
from pipeline.data.dataset import open_dataset
from pipeline.data.tree import GraphFile
from pipeline.engine.run_folder import lock_folder
from pipeline.formats.job import FORMAT, JOB, STUDY, flatten_config, read_job
from pipeline.formats.npz import read_runtime
from pipeline.report.sweep import ONE_SEED, verdict_of
from pipeline.support.errors import InputError, format_bullets
from pipeline.support.files import read_json, write_json, write_text
from pipeline.support.outputs import protect_user_files, set_aside
from pipeline.support.progress import log
from pipeline.tools.tune import (
    Setting,
    Space,
    Tried,
    TuneConfig,
    are_numbers,
    propose_setting,
    why_untestable,
)

_EXPERIMENT = "experiment/tuned.yaml"
_RECIPE = ("plugins", "init", "ingest", "prune", "featurize", "model", "train", "predict", "rerank")
# Valid is for judging the result, so no trial may see it.
_IN_EVERY_TRIAL = {
    "train.include_valid": False,
    "cv.pool_valid": False,
    "submit.scores": False,
    "submit.report": False,
}
_GIVE_UP_AFTER = 3  # failed proposals, with no success

ComposeRun = Callable[..., dict[str, Any]]  # the values of `run`, from overrides


def tune(
    config: TuneConfig,
    values: dict[str, Any],
    overrides: Mapping[str, str],
    model: str,
    compose_run: ComposeRun,
) -> float:
    """Run the search, and return its best score. `model` is the choice in that config group."""
    out = config.out
    base = flatten_config({key: values[key] for key in values if key not in ("tune", "ensemble")})
    typed = {key.lstrip("+") for key in overrides}
    base = keep_earlier_defaults(out / STUDY, base, typed)
    further = flatten_config({"ensemble": values["ensemble"]})
    in_trials = base | flatten_config(config.tune.in_trials) | _IN_EVERY_TRIAL
    dataset = open_dataset(config.data.root)
    train_files = dataset.select(config.collections, ["train"])
    listed_space = _list_space(flatten_config(config.tune.space), base, typed)
    space = _drop_untestable_keys(listed_space, in_trials, train_files)
    deadline = time.monotonic() + 3600 * (config.tune.hours or math.inf)

    tried: list[Tried] = []
    with lock_folder(out):
        ended = _resume(out, _describe_study(in_trials, listed_space, train_files), space)
        for number in range(max([config.tune.trials - 1, *ended]) + 1):
            if number in ended:
                tried.append(ended[number])
                continue
            if tried and time.monotonic() > deadline:
                break
            current = {key: base[key] for key in space}
            setting = propose_setting(space, tried, config.seed) if tried else current
            if setting is None:
                log.info("tune: there is nothing left to try")
                break
            tried.append(_run_trial(out / str(number), in_trials, setting, config.tune.trials))
            if _scores_of(tried):  # after each trial, so that a search can be stopped at any time
                _write_experiment(out, tried, base | further, model, compose_run)
            failures = len(tried) - len(_scores_of(tried))
            if failures >= _GIVE_UP_AFTER and not _scores_of(tried[1:]):
                break
    if not _scores_of(tried[1:] or tried):
        causes = {number: read_job(out / str(number)).error for number in range(len(tried))}
        problems = [f"trial {number}: {cause}" for number, cause in causes.items() if cause]
        raise InputError(format_bullets("No proposal gave a score:", problems))

    finding = _write_experiment(out, tried, base | further, model, compose_run)
    summarize([out], None)
    arguments = ["--config-dir", str(out), "experiment=tuned"]
    if "collections" in overrides:
        arguments.append(f"collections={overrides['collections']}")
    command = ["make", "submission", f"DATA={dataset.root}", f"ARGS={shlex.join(arguments)}"]
    log.info("tune: %s To judge it on valid:\n  %s", finding, shlex.join(command))
    return max(_scores_of(tried).values())


def _list_space(listed: Setting, base: Setting, fixed: Collection[str]) -> Space:
    """Return each key's values, with its current one. A key that the model lacks is left out."""
    space = {}
    for key, values in listed.items():
        if values is None or key in fixed or (key not in base and key.startswith("model.")):
            continue
        if key not in base or not isinstance(values, list):
            raise InputError(f"tune.space.{key} must be a list of values for a key of `run`")
        if base[key] not in values:
            values = [*values, base[key]]
        if len(values) > 1:
            space[key] = sorted(values) if are_numbers(values) else values
    return space


def _drop_untestable_keys(listed: Space, in_trials: Setting, train: Sequence[GraphFile]) -> Space:
    """Every value is checked here, so that a typo costs no trial."""
    kinds = sorted({file.kind for file in train})
    space = {}
    for key, values in listed.items():
        configs = [parse_config("cv", _nest(in_trials | {key: value})) for value in values]
        reason = why_untestable(key, configs, kinds)
        if reason:
            log.info("tune: %s is not searched, since %s", key, reason)
        else:
            space[key] = values
    return space


def _describe_study(in_trials: Setting, space: Space, train: Sequence[GraphFile]) -> Setting:
    """Return all that makes scores comparable. The machine, and where the data lies, may change."""
    sections = (*_RECIPE, "cv", "collections", "seed")
    runtimes = 0
    for file in train:
        with suppress(InputError):  # a trial reports a bad file, or skips it
            runtimes = zlib.crc32(read_runtime(file.path, file.kind).tobytes(), runtimes)
    return {key: value for key, value in in_trials.items() if key.split(".")[0] in sections} | {
        "tune.space": space,
        "list of train files": zlib.crc32("\n".join(file.id for file in train).encode()),
        "set of runtimes": runtimes,
    }


def _resume(out: Path, study: Setting, space: Space) -> dict[int, Tried]:
    """Return the trials that have ended, by number. If none gave a score, start again."""
    jobs = {int(path.name): read_job(path) for path in out.iterdir() if path.name.isdigit()}
    if all(job.error for job in jobs.values()):
        if not jobs:
            set_aside(out, [STUDY])
        write_json(out / STUDY, {"format": FORMAT, "study": study})
        return {}
    try:
        earlier = migrate_study(read_json(out / STUDY)["study"], study["model.name"])
        changed = [key for key in earlier if earlier[key] != study.get(key)]
        if changed:
            raise InputError(
                f"{out} holds a search with another {changed[0]}; choose another folder for out="
            )
        by_text = {key: {_to_text(value): value for value in space[key]} for key in space}
        ended = {
            number: Tried({key: by_text[key][job.overrides[key]] for key in space}, job.score)
            for number, job in jobs.items()
            if job.ended
        }
    except (OSError, ValueError, LookupError):
        raise InputError(f"{out} holds other jobs; choose another folder for out=") from None
    write_json(out / STUDY, {"format": FORMAT, "study": study})  # an older one records less
    log.info("tune: resuming after %d trials", len(ended))
    return ended


def _run_trial(folder: Path, in_trials: Setting, setting: Setting, trials: int) -> Tried:
    overrides = {key: _to_text(value) for key, value in setting.items()}
    shown = " ".join(f"{key}={value}" for key, value in overrides.items())
    log.info("tune: trial %s (the last is %d): %s", folder.name, trials - 1, shown)
    try:
        values = _nest(in_trials | setting | {"out": str(folder)})
        return Tried(setting, execute("cv", values, folder, overrides).get("score"))
    except OSError:  # such as a full disk, which says nothing of the setting
        (folder / JOB).unlink(missing_ok=True)
        raise
    except Exception as error:
        log.warning("tune: trial %s failed: %s", folder.name, error)
        return Tried(setting, None)


def _scores_of(tried: Sequence[Tried]) -> dict[int, float]:
    return {number: trial.score for number, trial in enumerate(tried) if trial.score is not None}


def _write_experiment(
    out: Path, tried: Sequence[Tried], base: Setting, model: str, compose_run: ComposeRun
) -> str:
    """Write the tuned keys and all else that differs from a plain `run`; return what was found."""
    scores = _scores_of(tried)
    best = max(scores, key=lambda number: scores[number])
    model = choose_model_group(model)
    defaults = flatten_config(compose_run(f"model={model}"))
    changed = {}
    for key, value in base.items():
        is_default = key in defaults and defaults[key] == value
        if key.split(".")[0] in (*_RECIPE, "ensemble") and not is_default:
            changed[key] = value
    body = {"defaults": [{"override /model": model}]} | _nest(changed | tried[best].setting)
    finding = _describe_finding(out, scores, best, len(tried))
    content = yaml.safe_dump(body, sort_keys=False)
    with protect_user_files("tune", out / _EXPERIMENT):
        write_text(out / _EXPERIMENT, f"# @package _global_\n# {finding}\n{content}")
    return finding


def _describe_finding(out: Path, scores: Mapping[int, float], best: int, trials: int) -> str:
    verdict = verdict_of(out / str(best), out / "0") if best and 0 in scores else "better"
    if verdict == "better":
        finding = f"trial {best} is the best of {trials}, at {scores[best]:.3f}"
    else:
        doubt = "no trial beats the current settings, trial 0, by more than noise"
        if verdict.endswith(ONE_SEED):
            doubt = f"one seed cannot tell whether a trial beats trial 0, at {scores[0]:.3f}"
        finding = f"{doubt}. Trial {best} scores highest, at {scores[best]:.3f}"
    finding += ", a development score on folds of the train split"
    caveats = read_job(out / str(best)).caveats
    if caveats:
        finding += f" ({'; '.join(caveats)})".replace("simulated", "SIMULATED")
    return finding + "."


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _nest(flat: Setting) -> Any:
    values = OmegaConf.create()
    for key, value in flat.items():
        OmegaConf.update(values, key, value)
    return OmegaConf.to_container(values)
