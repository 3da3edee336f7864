"""`run`, `cv`, `tune` and `compress`: from Hydra's overrides to plain values."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from pipeline.cli.jobs import checked, execute
from pipeline.cli.overrides import (
    PATHS,
    flags_first,
    literal,
    mistakes_explained,
    plain_values,
    quoted,
    single_out,
)
from pipeline.engine.code import sources_at_start
from pipeline.engine.run_folder import unused_folder
from pipeline.formats.job import STUDY
from pipeline.support.errors import InputError
from pipeline.support.processes import with_local_rank
from pipeline.support.progress import log, log_to_terminal

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class _PastHydra(BaseException):
    """Carries a single job's error, which Hydra would preface with all its overrides."""


def _gpus_to_ask_for(device: str) -> int | None:
    """Per job, of a cluster. With `auto`, the submitting machine stands for its nodes."""
    if device == "auto":
        from pipeline.models.device import gpus_for

        return 1 if gpus_for(device) else None
    return 1 if device.startswith("cuda") else None


OmegaConf.register_new_resolver("gpus_for", _gpus_to_ask_for, replace=True)


def launch(command: str, arguments: Sequence[str]) -> None:
    log_to_terminal()
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    quoted_paths = [literal(argument, sweeping=sweeping) for argument in arguments]
    sys.argv = [f"tpurank {command}", *flags_first(quoted_paths)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints no traceback itself
    job = partial(_job, command, os.environ.get(_VISIBLE_GPUS))
    with mistakes_explained():
        try:
            hydra.main("pkg://pipeline.conf", command, version_base="1.3")(job)()
        except _PastHydra as carrier:
            raise carrier.args[0] from None


def compose(command: str, overrides: Sequence[str]) -> Any:
    """The checked config that the command would run with."""
    return checked(command, values_of(command, overrides)[0])


def values_of(command: str, arguments: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """A single job's config and its overrides, from its arguments. It leaves Hydra as it was."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--config-dir", type=lambda path: Path(path).expanduser().absolute())
    with mistakes_explained():
        flags, given = parser.parse_known_args(arguments)
    if others := [each for each in given if each.startswith("-")]:
        raise InputError(f"{others[0]} is for the command line; here, give KEY=VALUE")
    folders = [f"file://{flags.config_dir}"] if flags.config_dir else []
    values, overrides, about = _composed(command, folders, given)
    values["out"] = single_out(values["out"], about.run.dir, overrides)
    return _with_ensemble(values, about), overrides


def _composed(
    command: str, folders: Sequence[str], arguments: Sequence[str]
) -> tuple[dict[str, Any], dict[str, str], Any]:
    """The values, the overrides and Hydra's own config. `folders` have the user's config files."""
    with mistakes_explained(), _own_hydra():
        given = [literal(each, sweeping=False) for each in arguments]
        if folders:
            given.append(f"hydra.searchpath=[{','.join(map(quoted, folders))}]")
        composed = hydra.compose(command, given, return_hydra_config=True)
        with open_dict(composed):
            about = composed.pop("hydra")
        return *plain_values(composed, about), about


def _with_ensemble(values: dict[str, Any], about: Any) -> dict[str, Any]:
    if not values.get("ensemble"):
        return values
    from pipeline.cli.ensemble import with_further_models

    sources = about.runtime.config_sources
    folders = [f"file://{each.path}" for each in sources if each.schema == "file"]
    return with_further_models(values, lambda given: _composed("run", folders, given)[0])


@contextlib.contextmanager
def _own_hydra() -> Iterator[None]:
    """The caller may be in a Hydra application, and Hydra allows one at a time."""
    state = GlobalHydra.instance()
    theirs, state.hydra = state.hydra, None
    try:
        with hydra.initialize_config_module("pipeline.conf", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def _job(command: str, visible_gpus: str | None, composed: DictConfig) -> float | None:
    """Returns the score, which Hydra's sweepers maximise."""
    log_to_terminal()  # a launcher may run this in another process, and another folder
    sources_at_start()
    if "SUBMITIT_LOCAL_JOB_ID" in os.environ:  # that launcher hides the GPUs that the user can see
        os.environ.pop(_VISIBLE_GPUS, None)
        os.environ.update({} if visible_gpus is None else {_VISIBLE_GPUS: visible_gpus})
    about = HydraConfig.get()
    values, overrides = plain_values(composed, about)
    with contextlib.chdir(about.runtime.cwd):
        if about.mode == RunMode.MULTIRUN:
            return _swept(command, values, overrides, about)
        try:
            return _single(command, values, overrides, about)
        except (InputError, OSError) as error:
            raise _PastHydra(error) from None


def _single(command: str, values: Any, overrides: dict[str, str], about: Any) -> float | None:
    values["out"] = single_out(values["out"], about.run.dir, overrides)
    values = _with_ensemble(values, about)
    config = checked(command, values)  # so that a typo leaves `out` untouched
    if command == "tune":
        from pipeline.cli.tuning import tune

        model = about.runtime.choices["model"]
        return tune(config, values, overrides, model, lambda *given: values_of("run", given)[0])
    return execute(command, values, config.out, overrides).get("score")


def _swept(command: str, values: Any, overrides: dict[str, str], about: Any) -> float | None:
    if command == "tune":
        raise InputError("tune is a sweep itself; drop -m")
    shown = [f"{key}={value}" for key, value in overrides.items() if key not in PATHS]
    log.info("job %s: %s", about.job.num, " ".join(shown))
    out, direction = Path(about.runtime.output_dir), str(about.sweeper.get("direction", ""))
    if (out.parent / STUDY).exists():
        raise InputError(f"{out.parent} holds the trials of `tune`; choose another folder for out=")
    if about.sweeper.get("storage"):  # a study that is resumed numbers its jobs from 0 again
        out = unused_folder(out)
    if "minimize" in direction:
        log.warning("a higher score is better: give hydra.sweeper.direction=maximize")
    try:
        with with_local_rank(about.job.num):
            values = _with_ensemble(values, about) | {"out": str(out)}
            score = execute(command, values, out, overrides).get("score")
        if direction and score is None:
            raise InputError("it has no score for the sweeper; add labelled valid files, or use cv")
    except InputError as error:
        log.warning("job %s failed: %s", about.job.num, error)
        raise
    return score
