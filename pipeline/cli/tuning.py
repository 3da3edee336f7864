"""`tpurank tune`: trials as jobs of `cv`, and the best one as an experiment file."""

import json
import shlex
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from pipeline.cli.folders import summarize
from pipeline.cli.jobs import checked, execute
from pipeline.data.dataset import open_dataset
from pipeline.data.tree import GraphFile
from pipeline.engine.run_folder import locked
from pipeline.formats.job import FORMAT, JOB, STUDY, flattened, read_job
from pipeline.formats.npz import read_runtime
from pipeline.report.sweep import verdict_of
from pipeline.support.errors import InputError, bulleted
from pipeline.support.files import read_json, write_json, write_text
from pipeline.support.outputs import replacing_own, set_aside
from pipeline.support.progress import log
from pipeline.tools import tune as search
from pipeline.tools.tune import Setting, Tried, TuneConfig

_EXPERIMENT = "experiment/tuned.yaml"
_RECIPE = "plugins init ingest prune featurize model train predict rerank".split()
# Valid is for judging the result, so no trial may see it.
_IN_EVERY_TRIAL = {
    "train.include_valid": False,
    "cv.pool_valid": False,
    "submit.scores": False,
    "submit.report": False,
}
_GIVE_UP_AFTER = 3  # failed proposals, with no success


def tune(
    config: TuneConfig,
    values: dict[str, Any],
    overrides: Mapping[str, str],
    model: str,
    defaults: Callable[..., dict[str, Any]],
) -> float:
    """`model` is the chosen option of that group, and `defaults` composes `run` from overrides."""
    base = flattened({key: each for key, each in values.items() if key not in ("tune", "ensemble")})
    further = {f"ensemble.{name}": each["overrides"] for name, each in values["ensemble"].items()}
    out = config.out
    base = search.as_it_began(out / STUDY, base)
    listed = dict(_space(flattened(config.tune.space), base, overrides))
    in_trials = base | flattened(config.tune.in_trials) | _IN_EVERY_TRIAL
    dataset = open_dataset(config.data.root)
    train = dataset.select(config.collections, ["train"])
    space = _testable(listed, in_trials, train)
    deadline = time.monotonic() + 3600 * (config.tune.hours or float("inf"))
    with locked(out):
        ended, tried = _resumed(out, _study(in_trials, listed, train), space), list[Tried]()
        for number in range(max([config.tune.trials - 1, *ended]) + 1):
            if number in ended:
                tried.append(ended[number])
                continue
            if tried and time.monotonic() > deadline:
                break
            current = {key: base[key] for key in space}
            setting = search.next_setting(space, tried, config.seed) if tried else current
            if setting is None:
                log.info("tune: there is nothing left to try")
                break
            tried.append(_trial(out / str(number), in_trials, setting, config.tune.trials))
            if _scored(tried):  # after each trial, so that a search can be stopped at any time
                _write_experiment(out, tried, base | further, model, defaults)
            if len(tried) - len(_scored(tried)) >= _GIVE_UP_AFTER and not _scored(tried[1:]):
                break
    if not _scored(tried[1:] or tried):
        causes = {i: read_job(out / str(i)).error for i in range(len(tried))}
        failures = [f"trial {i}: {cause}" for i, cause in causes.items() if cause]
        raise InputError(bulleted("No proposal gave a score:", failures))
    finding = _write_experiment(out, tried, base | further, model, defaults)
    summarize(out, None)
    kept = [f"{key}={overrides[key]}" for key in ("collections",) if key in overrides]
    arguments = shlex.join(["--config-dir", str(out), "experiment=tuned", *kept])
    command = shlex.join(["make", "submission", f"DATA={dataset.root}", f"ARGS={arguments}"])
    log.info("tune: %s To judge it on valid:\n  %s", finding, command)
    return max(_scored(tried).values())


def _testable(
    listed: Mapping[str, list[Any]], in_trials: Setting, train: Sequence[GraphFile]
) -> dict[str, list[Any]]:
    """Every value is checked first, so that a typo costs no trial."""
    space, kinds = {}, sorted({file.kind for file in train})
    for key, choices in listed.items():
        configs = [checked("cv", _nested(in_trials | {key: choice})) for choice in choices]
        if reason := search.why_untestable(key, configs, kinds):
            log.info("tune: %s is not searched, since %s", key, reason)
        else:
            space[key] = choices
    return space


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


def _study(in_trials: Setting, space: Setting, train: Sequence[GraphFile]) -> Setting:
    """All that makes scores comparable. The machine, and where the data lies, may change."""
    sections, runtimes = (*_RECIPE, "cv", "collections", "seed"), 0
    for file in train:
        with suppress(InputError):  # a trial reports a bad file, or skips it
            runtimes = zlib.crc32(read_runtime(file.path, file.kind).tobytes(), runtimes)
    return {key: each for key, each in in_trials.items() if key.split(".")[0] in sections} | {
        "tune.space": space,
        "list of train files": zlib.crc32("\n".join(file.id for file in train).encode()),
        "set of runtimes": runtimes,
    }


def _resumed(out: Path, study: Setting, space: Mapping[str, list[Any]]) -> dict[int, Tried]:
    """The trials that have ended, by number. Where none gave a score, the search starts again."""
    jobs = {int(path.name): read_job(path) for path in out.iterdir() if path.name.isdigit()}
    if all(job.error for job in jobs.values()):
        if not jobs:
            set_aside(out, [STUDY])
        write_json(out / STUDY, {"format": FORMAT, "study": study})
        return {}
    try:
        earlier = search.migrated_study(read_json(out / STUDY)["study"], study["model.name"])
        if changed := [key for key in earlier if earlier[key] != study.get(key)]:
            raise InputError(
                f"{out} holds a search with another {changed[0]}; choose another folder for out="
            )
        spelt = {key: {_spelt(each): each for each in choices} for key, choices in space.items()}
        ended = {
            number: Tried({key: spelt[key][job.overrides[key]] for key in space}, job.score)
            for number, job in jobs.items()
            if job.ended
        }
    except (OSError, ValueError, LookupError):
        raise InputError(f"{out} holds other jobs; choose another folder for out=") from None
    write_json(out / STUDY, {"format": FORMAT, "study": study})  # an older one records less
    log.info("tune: resuming after %d trials", len(ended))
    return ended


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
    out: Path, tried: list[Tried], base: Setting, model: str, defaults: Callable[..., Any]
) -> str:
    """It has the tuned keys, and what else the search did otherwise than a plain `run`.

    Returns what the search found.
    """
    scores = _scored(tried)
    best = max(scores, key=scores.__getitem__)
    model = model if (files("pipeline.conf") / "model" / f"{model}.yaml").is_file() else "plugin"
    usual = flattened(defaults(f"model={model}"))
    changed = {
        key: value
        for key, value in base.items()
        if key.split(".")[0] in (*_RECIPE, "ensemble") and (key not in usual or usual[key] != value)
    }
    body = {"defaults": [{"override /model": model}]} | _nested(changed | tried[best].setting)
    finding = f"trial {best} is the best of {len(tried)}, at {scores[best]:.3f}"
    verdict = verdict_of(out / str(best), out / "0") if best and 0 in scores else "better"
    if verdict != "better":
        doubt = "no trial beats the current settings, trial 0, by more than noise"
        if verdict == "too few seeds":
            doubt = f"one seed cannot tell whether a trial beats trial 0, at {scores[0]:.3f}"
        finding = f"{doubt}. Trial {best} scores highest, at {scores[best]:.3f}"
    finding += ", a development score on folds of the train split"
    caveats = read_job(out / str(best)).caveats
    finding += f" ({'; '.join(caveats)})".replace("simulated", "SIMULATED") * bool(caveats) + "."
    content = yaml.safe_dump(body, sort_keys=False)
    with replacing_own("tune", out / _EXPERIMENT):
        write_text(out / _EXPERIMENT, f"# @package _global_\n# {finding}\n{content}")
    return finding


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _nested(flat: Setting) -> Any:
    values = OmegaConf.create()
    for key, value in flat.items():
        OmegaConf.update(values, key, value)
    return OmegaConf.to_container(values)
