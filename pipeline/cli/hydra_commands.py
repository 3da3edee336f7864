"""`run`, `cv`, `tune` and `compress`: from Hydra's overrides to plain values."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from pipeline.cli.jobs import execute, parse_config, record_skipped
from pipeline.cli.overrides import (
    ADDED_KEYS,
    CHANGED_KEYS,
    PATHS,
    choose_out,
    explain_hydra_errors,
    move_flags_first,
    quote,
    resolve_values,
    to_hydra_syntax,
    unquote_overrides,
)
from pipeline.cli.saved_config import prepare_saved_config
from pipeline.cli.sweep_time import SweepPass, print_total, run_within, take_total_time
from pipeline.engine.run_folder import claim_job_folder
from pipeline.formats.job import STUDY
from pipeline.support.code import sources_at_start
from pipeline.support.errors import InputError
from pipeline.support.processes import with_local_rank
from pipeline.support.progress import log, log_to_terminal

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_CHOOSES_ABLATION = re.compile(r"\+*ablation=")


class _ErrorCarrier(BaseException):
    """Carries a single job's error past Hydra, which would preface it with all the overrides."""


class _Composition(NamedTuple):
    """What Hydra composed for one job."""

    values: dict[str, Any]
    overrides: dict[str, str]
    hydra_config: Any  # Hydra's own section of the config


class _Launch(NamedTuple):
    """What all the jobs of one command line have in common."""

    command: str
    visible_gpus: str | None
    saved_overrides: dict[str, str]  # those that made the saved config that it repeats
    sweep: SweepPass


def _gpus_to_ask_for(device: str) -> int | None:
    """Return the GPUs that a job asks of a cluster.

    With `auto`, the machine that submits the job stands for the cluster's nodes.
    """
    if device == "auto":
        from pipeline.models.device import gpus_for

        return 1 if gpus_for(device) else None
    return 1 if device.startswith("cuda") else None


OmegaConf.register_new_resolver("gpus_for", _gpus_to_ask_for, replace=True)


def launch(command: str, arguments: Sequence[str]) -> None:
    """Run a command as a Hydra application, which may be a single job or a sweep."""
    log_to_terminal()
    is_sweep = "-m" in arguments or "--multirun" in arguments
    with explain_hydra_errors():
        total_time, arguments = take_total_time(arguments)
        arguments, saved_overrides = prepare_saved_config(command, arguments)
    hydra_arguments = [to_hydra_syntax(argument, is_sweep=is_sweep) for argument in arguments]
    sys.argv = [f"tpurank {command}", *move_flags_first(hydra_arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints no traceback itself

    def run_jobs(sweep: SweepPass) -> None:
        _run_application(_Launch(command, os.environ.get(_VISIBLE_GPUS), saved_overrides, sweep))
        if sweep.plans and not sweep.dry_run:  # the user asked for this dry run
            print_total(sweep)

    if total_time is None:
        run_jobs(SweepPass())
    elif is_sweep and command in ("run", "cv"):
        run_within(total_time, sys.argv, run_jobs)
    else:
        raise InputError("--total-time is for `run -m` and `cv -m`; one job takes time_limit=")


def _run_application(launched: _Launch) -> None:
    as_application = hydra.main("pkg://pipeline.conf", launched.command, version_base="1.3")
    with explain_hydra_errors():
        try:
            as_application(partial(_run_job, launched))()
        except _ErrorCarrier as carrier:
            raise carrier.args[0] from None


def compose(command: str, overrides: Sequence[str]) -> Any:
    """Return the typed config that the command would run with."""
    values, _ = compose_values(command, overrides)
    return parse_config(command, values)


def compose_values(command: str, arguments: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a single job's config as plain values, and its overrides. Hydra is left as it was."""
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--config-dir", type=lambda path: Path(path).expanduser().absolute())
    with explain_hydra_errors():
        args, remaining = parser.parse_known_args(arguments)
    for argument in remaining:
        if argument.startswith("-"):
            raise InputError(f"{argument} is for the command line; here, give KEY=VALUE")
    config_dirs = [f"file://{args.config_dir}"] if args.config_dir else []
    values, overrides, hydra_config = _compose_with_hydra(command, config_dirs, remaining)
    values["out"] = choose_out(values["out"], hydra_config.run.dir, overrides)
    return _add_ensemble_models(values, hydra_config), overrides


def _compose_with_hydra(
    command: str, config_dirs: Sequence[str], arguments: Sequence[str]
) -> _Composition:
    """Compose a config outside a Hydra application. `config_dirs` hold the user's config files."""
    with explain_hydra_errors(), _use_separate_hydra():
        hydra_arguments = [to_hydra_syntax(argument, is_sweep=False) for argument in arguments]
        if config_dirs:
            search_path = ",".join(quote(folder) for folder in config_dirs)
            hydra_arguments.append(f"hydra.searchpath=[{search_path}]")
        config = hydra.compose(command, hydra_arguments, return_hydra_config=True)
        with open_dict(config):
            hydra_config = config.pop("hydra")
        overrides = unquote_overrides(hydra_config)
        return _Composition(resolve_values(config), overrides, hydra_config)


def _add_ensemble_models(values: dict[str, Any], hydra_config: Any) -> dict[str, Any]:
    if not any(values.get(key) for key in ("ensemble", ADDED_KEYS, CHANGED_KEYS)):
        return values
    from pipeline.cli.ensemble import resolve_further_models

    def compose_run(arguments: Sequence[str]) -> dict[str, Any]:
        return _compose_with_hydra("run", _list_config_dirs(hydra_config), arguments).values

    return resolve_further_models(values, compose_run)


def _list_config_dirs(hydra_config: Any) -> list[str]:
    sources = hydra_config.runtime.config_sources
    return [f"file://{source.path}" for source in sources if source.schema == "file"]


def _check_ablation(command: str, composition: _Composition) -> str | None:
    """Return a message if the job has an ablation that does not apply to its model."""
    values, _, hydra_config = composition
    ablation = hydra_config.runtime.choices.get("ablation")
    if ablation in (None, "reference") or hydra_config.job.config_name != command:
        return None
    from pipeline.cli.ablations import why_inapplicable

    others = [text for text in hydra_config.overrides.task if not _CHOOSES_ABLATION.match(text)]
    config_dirs = _list_config_dirs(hydra_config)
    reference = _compose_with_hydra(command, config_dirs, [*others, "ablation=reference"]).values
    cause = why_inapplicable(ablation, values, reference)
    return f"ablation={ablation} does not apply: {cause}" if cause else None


@contextlib.contextmanager
def _use_separate_hydra() -> Iterator[None]:
    """Set aside the Hydra application that the caller may be in, since Hydra allows only one."""
    callers_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().hydra = None
    try:
        with hydra.initialize_config_module("pipeline.conf", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers_hydra


def _run_job(launched: _Launch, config: DictConfig) -> float | None:
    """Run one job for Hydra, and return its score, which Hydra's sweepers maximise."""
    log_to_terminal()  # a launcher may run this in another process, and another folder
    sources_at_start()
    if "SUBMITIT_LOCAL_JOB_ID" in os.environ:  # that launcher hides the GPUs that the user can see
        if launched.visible_gpus is None:
            os.environ.pop(_VISIBLE_GPUS, None)
        else:
            os.environ[_VISIBLE_GPUS] = launched.visible_gpus
    hydra_config = HydraConfig.get()
    overrides = launched.saved_overrides | unquote_overrides(hydra_config)
    composition = _Composition(resolve_values(config), overrides, hydra_config)
    with contextlib.chdir(hydra_config.runtime.cwd):
        if hydra_config.mode == RunMode.MULTIRUN:
            return _run_sweep_job(launched.command, composition, launched.sweep)
        try:
            return _run_single_job(launched.command, composition)
        except (InputError, OSError) as error:
            raise _ErrorCarrier(error) from None


def _run_single_job(command: str, composition: _Composition) -> float | None:
    values, overrides, hydra_config = composition
    if reason := _check_ablation(command, composition):
        log.warning("%s", reason)
    values["out"] = choose_out(values["out"], hydra_config.run.dir, overrides)
    values = _add_ensemble_models(values, hydra_config)
    config = parse_config(command, values)  # so that a typo leaves `out` untouched
    if command == "tune":
        from pipeline.cli.tuning import tune

        model = hydra_config.runtime.choices["model"]
        return tune(config, values, overrides, model, _default_run_values)
    return execute(command, values, config.out, overrides).get("score")


def _default_run_values(*arguments: str) -> dict[str, Any]:
    values, _ = compose_values("run", arguments)
    return values


def _run_sweep_job(command: str, composition: _Composition, sweep: SweepPass) -> float | None:
    if command == "tune":
        raise InputError("tune is a sweep itself; drop -m")
    values, overrides, hydra_config = composition
    job_number = hydra_config.job.num
    shown = [f"{key}={value}" for key, value in overrides.items() if key not in PATHS]
    log.info("job %s: %s", job_number, " ".join(shown))
    out = _choose_sweep_job_folder(hydra_config)
    direction = str(hydra_config.sweeper.get("direction", ""))  # only an optimising sweeper has one
    if "minimize" in direction:
        log.warning("a higher score is better: give hydra.sweeper.direction=maximize")
    if reason := _check_ablation(command, composition):
        log.info("job %s is not run: %s", job_number, reason)
        if not (sweep.dry_run or values["dry_run"]):
            record_skipped(command, values | {"out": out}, overrides, job_number, reason)
        return None
    try:
        with with_local_rank(job_number):
            values = _add_ensemble_models(values, hydra_config) | {"out": str(out)}
            sweep.adjust(values)
            results = execute(command, values, out, overrides, job_number)
        if values.get("dry_run") and results:
            sweep.plans.append(results)
            sweep.folder = Path(hydra_config.sweep.dir).absolute()
        score = results.get("score")
        if direction and score is None:
            raise InputError("it has no score for the sweeper; add labelled valid files, or use cv")
    except InputError as error:
        log.warning("job %s failed: %s", job_number, error)
        raise
    return score


def _choose_sweep_job_folder(hydra_config: Any) -> Path:
    out = Path(hydra_config.runtime.output_dir)
    if (out.parent / STUDY).exists():
        raise InputError(f"{out.parent} holds the trials of `tune`; choose another folder for out=")
    if hydra_config.sweeper.get("storage"):  # a study that is resumed numbers its jobs from 0 again
        return claim_job_folder(out)
    return out
