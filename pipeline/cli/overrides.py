"""Between what users type and Hydra's grammar: quoting, unquoting, and its errors in words."""

import argparse
import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.support.errors import InputError

_INPUT_PATHS = ("data.root", "bundle", "init", "evaluate.eval_indices")
PATHS = (*_INPUT_PATHS, "out", "cache", "hydra.run.dir")
_NO_RUN_DIR = "./."  # as in conf/common.yaml; a user who asks for "." gets it


@contextlib.contextmanager
def mistakes_explained() -> Iterator[None]:
    try:
        yield
    except AttributeError:
        if not sys.flags.optimize:
            raise
        raise InputError(
            "Hydra cannot parse these overrides under `python -O`; drop -O and PYTHONOPTIMIZE"
        ) from None
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"a config file is not valid YAML in UTF-8: {error}") from None
    except (HydraException, OmegaConfBaseException, argparse.ArgumentError, ValueError) as error:
        if type(error) is ValueError and not re.search(
            "sweep|no trials|config group", str(error).lower()
        ):
            raise
        raise InputError(_explain(error)) from None


def plain_values(composed: DictConfig, about: Any) -> tuple[Any, dict[str, str]]:
    """The values, and the overrides as the user meant them: without quotes and escapes."""
    overrides = {}
    for each in OverridesParser.create().parse_overrides(list(about.overrides.task)):
        key, _, written = (each.input_line or "").partition("=")
        value = None if each.is_delete() else each.value()
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = f"[{','.join(map(str, value))}]"
        overrides[key] = value if isinstance(value, str) else written
    return OmegaConf.to_container(composed, resolve=True), overrides


def single_out(out: Any, run_dir: str, overrides: dict[str, str]) -> Any:
    """`hydra.run.dir` is another name for `out`."""
    if run_dir == _NO_RUN_DIR:
        return out
    if "out" in overrides and Path(out).resolve() != Path(run_dir).resolve():
        raise InputError(f"out={out} and hydra.run.dir={run_dir} disagree; give only one of them")
    return run_dir


def literal(argument: str, *, sweeping: bool) -> str:
    """Quote a path, since Hydra's grammar gives a meaning to commas, brackets, spaces and more."""
    key, _, value = argument.partition("=")
    if key in ("+experiment", "+ablation", "+launcher", "+logger"):  # as other projects spell it
        return argument[1:]
    if key not in PATHS or value == "null":
        return argument
    if not value:
        raise InputError(f"{key}= is empty; give it a folder")
    path = Path(value).expanduser()
    in_quotes = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    swept = sweeping and key in _INPUT_PATHS and "," in value
    if (in_quotes or swept) and not path.exists():
        return argument
    return f"{key}={quoted(str(path))}"


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def flags_first(arguments: Sequence[str]) -> list[str]:
    """Hydra's parser refuses a flag that stands between two overrides."""
    return sorted(arguments, key=lambda each: bool(re.match(r"[+~]*[\w./@]+=", each)))


def _explain(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        return f"{error.override}: not a valid KEY=VALUE; put an unusual value in quotes"
    text = str(error).split("Config search path:")[0].split("\n    full_key:")[0].strip()
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return f"{unknown[1]}: unknown key; see `tpurank run --help`, and CHANGELOG.md for old keys"
    if plugin := re.search(r"Could not find 'hydra/(launcher|sweeper)/([a-z]+)", text):
        extra = plugin[2] if plugin[1] == "launcher" else "sweeper"
        return (
            f"the {plugin[2]} {plugin[1]} is not installed: run `pip install '.[{extra}]'` in the "
            "checkout"
        )
    return text
