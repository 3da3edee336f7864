"""One job of `run`, `cv` or `compress`: from plain values to a finished folder.

The imports take seconds, and `--help` needs none of them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from pipeline.formats.job import CONFIG, PLAN, RESULT_OF
from pipeline.support.errors import InputError, explain_memory_errors
from pipeline.support.files import read_json, write_text
from pipeline.support.progress import log


def parse_config(command: str, values: dict[str, Any]) -> Any:
    """Check the values, and return them as the command's config class."""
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
    if "experiment" in values:
        raise InputError("an experiment file's first line must be `# @package _global_`; add it")
    parsed = parse(schemas[command], load_plugins(values))
    if parsed.executor.name == "local":
        choose_device(parsed.device)
    elif parsed.device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device={parsed.device}: Ray assigns the GPUs; use auto, cpu or cuda")
    return parsed


def execute(
    command: str, values: dict[str, Any], out: Path, overrides: dict[str, str]
) -> dict[str, Any]:
    """Run the job, and return its results' JSON file. That is empty if it stopped before them."""
    from pipeline.bundle.folder import copy_bundle
    from pipeline.engine.run_folder import open_draft
    from pipeline.tools.compress.workflow import compress
    from pipeline.workflows import cv, run
    from pipeline.workflows.executors import start_runner

    workflows: dict[str, Callable[..., None]] = {
        "run": run.run,
        "cv": cv.cross_validate,
        "compress": compress,
    }
    if values.get("dry_run"):  # it leaves the folder's run as it is
        config = parse_config(command, values)
        with start_runner(config) as (runner, config), explain_memory_errors():
            workflows[command](runner, config, out, lambda: None)
        return dict(read_json(out / PLAN)) if config.reaches("train") else {}
    job = {"command": command, "overrides": overrides, "seed": values["seed"]}
    with open_draft(out, job, copy_bundle) as draft, explain_memory_errors():
        config = parse_config(command, values)
        write_text(draft.folder / CONFIG, OmegaConf.to_yaml(values))
        with start_runner(config) as (runner, config):
            draft.job["stages"] = runner.stages
            workflows[command](runner, config, draft.folder, draft.publish)
        draft.job["cpu_seconds"] = runner.cpu_seconds
        draft.job["peak_gb"] = max((s["peak_gb"] for s in runner.stages.values()), default=0)
    if draft.published:
        log.info("wrote %s in %s", ", ".join(draft.published), out)
    else:
        log.info("this run has no results, so %s keeps the earlier ones", out)
    name = RESULT_OF[command]
    return dict(read_json(out / name)) if name in draft.published else {}
