"""`run`, `cv` and `compress`: from Hydra's overrides to checked settings, and on to the stages."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.engine.code import sources_at_start
from pipeline.errors import InputError
from pipeline.files import write_text
from pipeline.formats.job import CONFIG
from pipeline.processes import seated
from pipeline.progress import log, log_to_terminal

_INPUT_PATHS = ("data.root", "bundle", "evaluate.eval_indices")
_PATHS = (*_INPUT_PATHS, "out", "cache", "hydra.run.dir")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_NO_RUN_DIR = "./."  # as in conf/common.yaml; a user who asks for "." gets it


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
    sys.argv = [
        f"tpurank {command}",
        *_flags_first([_literal(a, sweeping=sweeping) for a in arguments]),
    ]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints no traceback itself
    job = partial(_job, command, os.environ.get(_VISIBLE_GPUS))
    try:
        hydra.main("pkg://pipeline.conf", command, version_base="1.3")(job)()
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"a config file is not valid YAML in UTF-8: {error}") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if type(error) is ValueError and "sweep" not in str(error).lower():
            raise
        raise InputError(_explain(error)) from None


def compose(command: str, overrides: Sequence[str]) -> Any:
    """The checked config that the command would run with."""
    with hydra.initialize_config_module("pipeline.conf", version_base="1.3"):
        values: Any = OmegaConf.to_container(hydra.compose(command, list(overrides)), resolve=True)
    return _checked(command, values)[1]


def _job(command: str, visible_gpus: str | None, composed: DictConfig) -> None:
    log_to_terminal()  # a launcher may run this in another process, and another folder
    sources_at_start()
    if "SUBMITIT_LOCAL_JOB_ID" in os.environ:  # that launcher hides the GPUs that the user can see
        os.environ.pop(_VISIBLE_GPUS, None)
        os.environ.update({} if visible_gpus is None else {_VISIBLE_GPUS: visible_gpus})
    about = HydraConfig.get()
    values: Any = OmegaConf.to_container(composed, resolve=True)
    overrides = dict(each.replace("\\", "").partition("=")[::2] for each in about.overrides.task)
    with contextlib.chdir(about.runtime.cwd):
        if about.mode != RunMode.MULTIRUN:
            values["out"] = _single_out(values["out"], about.run.dir, overrides)
            _, config = _checked(command, values)  # so that a typo leaves `out` untouched
            _run(command, values, config.out, overrides)
            return
        shown = [f"{key}={value}" for key, value in overrides.items() if key not in _PATHS]
        log.info("job %s: %s", about.job.num, " ".join(shown))
        out = about.runtime.output_dir
        try:
            with seated(about.job.num):
                _run(command, values | {"out": out}, Path(out), overrides)
        except InputError as error:
            log.warning("job %s failed: %s", about.job.num, error)
            raise


def _single_out(out: Any, run_dir: str, overrides: dict[str, str]) -> Any:
    """`hydra.run.dir` is another name for `out`."""
    if run_dir == _NO_RUN_DIR:
        return out
    if "out" in overrides and Path(out).resolve() != Path(run_dir).resolve():
        raise InputError(f"out={out} and hydra.run.dir={run_dir} disagree; give only one of them")
    return run_dir


def _run(command: str, values: dict[str, Any], out: Path, overrides: dict[str, str]) -> None:
    from pipeline.engine.run_folder import writing_to
    from pipeline.engine.runner import running
    from pipeline.models.device import gpu_memory_explained
    from pipeline.scoring.stored import copy_bundle

    job = {"command": command, "overrides": overrides, "seed": values["seed"]}
    with writing_to(out, job, copy_bundle) as draft, gpu_memory_explained():
        work, config = _checked(command, values)
        with running(config.cache, config.workers, config.unwanted_stages) as runner:
            work(runner, config, draft.folder)
        write_text(draft.folder / CONFIG, OmegaConf.to_yaml(values))
        draft.job["stages"] = runner.stages
    log.info("wrote %s in %s", ", ".join(draft.job["files"]), out)


def _checked(command: str, values: dict[str, Any]) -> tuple[Callable[..., None], Any]:
    """The command's function and its settings. The imports take seconds; --help needs none."""
    from pipeline.models.device import choose_device
    from pipeline.models.registry import model_settings
    from pipeline.settings import parse
    from pipeline.workflows import compress, config, cv, run

    commands: dict[str, tuple[Callable[..., None], Any]] = {
        "run": (run.run, config.RunConfig),
        "cv": (cv.cross_validate, config.CvConfig),
        "compress": (compress.compress, config.CompressConfig),
    }
    if "experiment" in values:
        raise InputError("an experiment file's first line must be `# @package _global_`; add it")
    work, schema = commands[command]
    parsed = parse(schema, values)
    choose_device(parsed.device)
    if isinstance(parsed, config.RunConfig):
        model_settings(parsed.model)
    return work, parsed


def _literal(argument: str, *, sweeping: bool) -> str:
    """Quote a path, since Hydra's grammar gives a meaning to commas, brackets, spaces and more."""
    key, _, value = argument.partition("=")
    if key in ("+experiment", "+ablation", "+launcher"):  # as other Hydra projects spell it
        return argument[1:]
    if key not in _PATHS or value == "null":
        return argument
    if not value:
        raise InputError(f"{key}= is empty; give it a folder")
    path = Path(value).expanduser()
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    swept = sweeping and key in _INPUT_PATHS and "," in value
    if (quoted or swept) and not path.exists():
        return argument
    return f"{key}={QuotedString(str(path), Quote.single).with_quotes()}"


def _flags_first(arguments: Sequence[str]) -> list[str]:
    """Hydra's parser refuses a flag that stands between two overrides."""
    is_override = [bool(re.match(r"[+~]*[\w./@]+=", argument)) for argument in arguments]
    return [
        argument
        for _, argument in sorted(
            zip(is_override, arguments, strict=True), key=lambda pair: pair[0]
        )
    ]


def _explain(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        return f"{error.override}: not a valid KEY=VALUE; put an unusual value in quotes"
    text = str(error).split("Config search path:")[0].split("\n    full_key:")[0].strip()
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return f"{unknown[1]}: unknown key; `tpurank run --help` lists the keys"
    if launcher := re.search(r"Could not find 'hydra/launcher/([a-z]+)", text):
        extra = launcher[1]
        return (
            f"the {extra} launcher is not installed: run `pip install '.[{extra}]'` in the checkout"
        )
    return text
