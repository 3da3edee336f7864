"""`run`, `cv`, `tune` and `compress`: from Hydra's overrides to plain values."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipeline.cli.jobs import checked, execute
from pipeline.engine.code import sources_at_start
from pipeline.errors import InputError
from pipeline.processes import seated
from pipeline.progress import log, log_to_terminal

_INPUT_PATHS = ("data.root", "bundle", "init", "evaluate.eval_indices")
_PATHS = (*_INPUT_PATHS, "out", "cache", "hydra.run.dir")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_NO_RUN_DIR = "./."  # as in conf/common.yaml; a user who asks for "." gets it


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
    sys.argv = [
        f"tpurank {command}",
        *_flags_first([_literal(a, sweeping=sweeping) for a in arguments]),
    ]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and prints no traceback itself
    job = partial(_job, command, os.environ.get(_VISIBLE_GPUS))
    with _mistakes_explained():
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
    with _mistakes_explained(), _own_hydra():
        flags, given = parser.parse_known_args(arguments)
        if others := [each for each in given if each.startswith("-")]:
            raise InputError(f"{others[0]} is for the command line; here, give KEY=VALUE")
        given = [_literal(each, sweeping=False) for each in given]
        if flags.config_dir:
            given.append(f"hydra.searchpath=[{_quoted(f'file://{flags.config_dir}')}]")
        composed = hydra.compose(command, given, return_hydra_config=True)
        with open_dict(composed):
            about = composed.pop("hydra")
        values, overrides = _plain(composed, about)
        return values | {"out": _single_out(values["out"], about.run.dir, overrides)}, overrides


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


@contextlib.contextmanager
def _mistakes_explained() -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"a config file is not valid YAML in UTF-8: {error}") from None
    except (HydraException, OmegaConfBaseException, argparse.ArgumentError, ValueError) as error:
        if type(error) is ValueError and not re.search("sweep|no trials", str(error).lower()):
            raise
        raise InputError(_explain(error)) from None


def _plain(composed: DictConfig, about: Any) -> tuple[Any, dict[str, str]]:
    """The values, and the overrides as the user meant them: without quotes and escapes."""
    overrides = {}
    for each in OverridesParser.create().parse_overrides(list(about.overrides.task)):
        key, _, written = (each.input_line or "").partition("=")
        value = None if each.is_delete() else each.value()
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = f"[{','.join(map(str, value))}]"
        overrides[key] = value if isinstance(value, str) else written
    return OmegaConf.to_container(composed, resolve=True), overrides


def _job(command: str, visible_gpus: str | None, composed: DictConfig) -> float | None:
    """Returns the score, which Hydra's sweepers maximise."""
    log_to_terminal()  # a launcher may run this in another process, and another folder
    sources_at_start()
    if "SUBMITIT_LOCAL_JOB_ID" in os.environ:  # that launcher hides the GPUs that the user can see
        os.environ.pop(_VISIBLE_GPUS, None)
        os.environ.update({} if visible_gpus is None else {_VISIBLE_GPUS: visible_gpus})
    about = HydraConfig.get()
    values, overrides = _plain(composed, about)
    with contextlib.chdir(about.runtime.cwd):
        if about.mode == RunMode.MULTIRUN:
            return _swept(command, values, overrides, about)
        try:
            return _single(command, values, overrides, about)
        except (InputError, OSError) as error:
            raise _PastHydra(error) from None


def _single(command: str, values: Any, overrides: dict[str, str], about: Any) -> float | None:
    values["out"] = _single_out(values["out"], about.run.dir, overrides)
    config = checked(command, values)  # so that a typo leaves `out` untouched
    if command == "tune":
        from pipeline.cli.tuning import tune

        model = about.runtime.choices["model"]
        return tune(config, values, overrides, model, lambda *given: values_of("run", given)[0])
    return execute(command, values, config.out, overrides).get("score")


def _swept(command: str, values: Any, overrides: dict[str, str], about: Any) -> float | None:
    if command == "tune":
        raise InputError("tune is a sweep itself; drop -m")
    shown = [f"{key}={value}" for key, value in overrides.items() if key not in _PATHS]
    log.info("job %s: %s", about.job.num, " ".join(shown))
    out, direction = about.runtime.output_dir, str(about.sweeper.get("direction", ""))
    if "minimize" in direction:
        log.warning("a higher score is better: give hydra.sweeper.direction=maximize")
    try:
        with seated(about.job.num):
            score = execute(command, values | {"out": out}, Path(out), overrides).get("score")
        if direction and score is None:
            raise InputError("it has no score for the sweeper; add labelled valid files, or use cv")
    except InputError as error:
        log.warning("job %s failed: %s", about.job.num, error)
        raise
    return score


def _single_out(out: Any, run_dir: str, overrides: dict[str, str]) -> Any:
    """`hydra.run.dir` is another name for `out`."""
    if run_dir == _NO_RUN_DIR:
        return out
    if "out" in overrides and Path(out).resolve() != Path(run_dir).resolve():
        raise InputError(f"out={out} and hydra.run.dir={run_dir} disagree; give only one of them")
    return run_dir


def _literal(argument: str, *, sweeping: bool) -> str:
    """Quote a path, since Hydra's grammar gives a meaning to commas, brackets, spaces and more."""
    key, _, value = argument.partition("=")
    if key in (
        "+experiment",
        "+ablation",
        "+launcher",
        "+logger",
    ):  # as other Hydra projects spell it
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
    return f"{key}={_quoted(str(path))}"


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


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
    if plugin := re.search(r"Could not find 'hydra/(launcher|sweeper)/([a-z]+)", text):
        extra = plugin[2] if plugin[1] == "launcher" else "sweeper"
        return (
            f"the {plugin[2]} {plugin[1]} is not installed: run `pip install '.[{extra}]'` in the "
            "checkout"
        )
    return text
