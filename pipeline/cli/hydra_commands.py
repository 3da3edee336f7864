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

from pipeline.errors import InputError
from pipeline.files import write_text
from pipeline.progress import log, log_to_terminal
from pipeline.report.results import recording

_INPUT_PATHS = ("data.root", "bundle", "evaluate.eval_indices")
_PATHS = (*_INPUT_PATHS, "out", "cache")


def launch(command: str, arguments: Sequence[str]) -> None:
    log_to_terminal()
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    sys.argv = [
        f"tpurank {command}",
        *_flags_first([_literal(a, sweeping=sweeping) for a in arguments]),
    ]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints no traceback itself
    try:
        hydra.main("pkg://pipeline.conf", command, version_base="1.3")(partial(_job, command))()
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"a config file is not valid YAML in UTF-8: {error}") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if type(error) is ValueError and "sweep" not in str(error).lower():
            raise
        raise InputError(_explain(error)) from None


def _job(command: str, composed: DictConfig) -> None:
    log_to_terminal()  # a launcher may run this in another process, and another folder
    about = HydraConfig.get()
    values: Any = OmegaConf.to_container(composed, resolve=True)
    overrides = dict(each.replace("\\", "").partition("=")[::2] for each in about.overrides.task)
    with contextlib.chdir(about.runtime.cwd):
        if about.mode != RunMode.MULTIRUN:
            _, config = _checked(command, values)  # so that a typo leaves `out` untouched
            _run(command, values, config.out, overrides)
            return
        shown = [f"{key}={value}" for key, value in overrides.items() if key not in _PATHS]
        log.info("job %s: %s", about.job.num, " ".join(shown))
        out = about.runtime.output_dir
        try:
            _run(command, values | {"out": out}, Path(out), overrides)
        except InputError as error:
            log.warning("job %s failed: %s", about.job.num, error)
            raise


def _run(command: str, values: dict[str, Any], out: Path, overrides: dict[str, str]) -> None:
    from pipeline.stages.runner import running

    with recording(out, command, overrides, values["seed"]) as job:
        work, config = _checked(command, values)
        with running(config.workers) as runner:
            work(runner, config)
        # Written last, so that a failed run leaves an earlier one's config with its results.
        write_text(out / "config.yaml", OmegaConf.to_yaml(values))
        job["stages"] = runner.stages


def _checked(command: str, values: dict[str, Any]) -> tuple[Callable[[Any, Any], None], Any]:
    """The command's function and its settings. The imports take seconds; --help needs none."""
    from pipeline.models.registry import model_settings
    from pipeline.ranker import choose_device
    from pipeline.settings import parse
    from pipeline.stages import compress, config, cv, run

    commands: dict[str, tuple[Callable[[Any, Any], None], Any]] = {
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
