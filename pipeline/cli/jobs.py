"""One job of `run`, `cv` or `compress`: from plain values to a finished folder.

The imports take seconds, and `--help` needs none of them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from pipeline.cli.overrides import require_global_package
from pipeline.formats.job import CONFIG, PLAN, RESULT_OF
from pipeline.support.errors import InputError, explain_memory_errors
from pipeline.support.files import read_json, write_text
from pipeline.support.progress import format_duration, log
from pipeline.support.provenance import describe_code


def parse_config(command: str, values: dict[str, Any]) -> Any:
    """Check the values, and return them as the command's config class."""
    from pipeline.cli.ensemble import share_training_keys
    from pipeline.models.device import choose_device
    from pipeline.support.settings import parse
    from pipeline.tools.compress.workflow import CompressConfig
    from pipeline.tools.tune import TuneConfig
    from pipeline.workflows import config
    from pipeline.workflows.plugging import load_plugins

    schemas: dict[str, Any] = {
        "run": config.RunConfig,
        "cv": config.CvConfig,
        "tune": TuneConfig,
        "compress": CompressConfig,
    }
    require_global_package(values)
    parsed = parse(schemas[command], load_plugins(share_training_keys(values)))
    if parsed.executor.name == "local":
        choose_device(parsed.device)
    elif parsed.device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device={parsed.device}: Ray assigns the GPUs; use auto, cpu or cuda")
    return parsed


def execute(
    command: str,
    values: dict[str, Any],
    out: Path,
    overrides: dict[str, str],
    number: int | None = None,
) -> dict[str, Any]:
    """Run the job, and return its results' JSON file. That is empty if it stopped before them.

    A job of a sweep has a `number`.
    """
    from pipeline.bundle.folder import copy_bundle
    from pipeline.engine.run_folder import Draft, open_draft
    from pipeline.tools.compress.workflow import compress
    from pipeline.workflows import cv, run
    from pipeline.workflows.executors import start_runner
    from pipeline.workflows.forecast import print_forecast

    workflows: dict[str, Callable[..., None]] = {
        "run": run.run,
        "cv": cv.cross_validate,
        "compress": compress,
    }
    if values.get("dry_run"):  # it leaves the folder's run as it is
        config = parse_config(command, values)
        unpublished = Draft(out, {}, {}, copy_bundle)
        with start_runner(config) as (runner, config), explain_memory_errors():
            workflows[command](runner, config, unpublished)
        if not config.reaches("train"):
            return {}
        plan = dict(read_json(out / PLAN))
        if number is None:
            print_forecast(plan, runner.executor.place)
        else:
            log.info("job %d will take about %s", number, format_duration(plan["seconds"]))
        return plan
    job = _describe_job(command, values, overrides, number)
    with open_draft(out, job, copy_bundle) as draft, explain_memory_errors():
        config = parse_config(command, values)
        draft.job["code"] = describe_code()  # with the plug-ins that the config has loaded
        write_text(draft.folder / CONFIG, OmegaConf.to_yaml(values))
        with start_runner(config) as (runner, config):
            draft.job["stages"] = runner.stages
            workflows[command](runner, config, draft)
        draft.job["cpu_seconds"] = runner.cpu_seconds
        draft.job["peak_gb"] = max((s["peak_gb"] for s in runner.stages.values()), default=0)
    if draft.is_reused:
        log.info("%s has these results already, and they are unchanged", out)
    elif draft.published:
        log.info("wrote %s in %s", ", ".join(draft.published), out)
    else:
        log.info("this run has no results, so %s keeps the earlier ones", out)
    name = RESULT_OF[command]
    return dict(read_json(out / name)) if name in draft.published else {}


def record_skipped(
    command: str, values: dict[str, Any], overrides: dict[str, str], number: int, reason: str
) -> None:
    """Leave the reason why a sweep's job was not run in its folder, where `summarize` finds it."""
    from pipeline.bundle.folder import copy_bundle
    from pipeline.engine.run_folder import Draft, lock_folder, read_last_success

    out = Path(values["out"])
    with lock_folder(out):
        job = _describe_job(command, values, overrides, number)
        draft = Draft(out, job, read_last_success(out), copy_bundle)
        draft.record_status("skipped", error=reason)


def _describe_job(
    command: str, values: dict[str, Any], overrides: dict[str, str], number: int | None
) -> dict[str, Any]:
    return {"command": command, "overrides": overrides, "seed": values["seed"], "number": number}
