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
_GROUPS_WITH_PLUS = ("+experiment", "+ablation", "+launcher", "+logger")  # as others spell them
_OVERRIDE = re.compile(r"[+~]*[\w./@]+=")
NO_RUN_DIR = "./."  # as in conf/common.yaml; a user who asks for "." gets it
# A further model's keys exist only after its defaults have been composed. Until then, those that
# are typed with a + and without one wait in these two sections.
ADDED_KEYS = "added_to_ensemble"
CHANGED_KEYS = "changed_in_ensemble"
_FURTHER_MODEL_KEY = re.compile(r"(\+*)ensemble(\.[^.]+\..+)")


@contextlib.contextmanager
def explain_hydra_errors() -> Iterator[None]:
    """Turn what Hydra raises for a bad override or config file into an InputError."""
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
        # A plain ValueError is the user's mistake only if it is about a sweep or a config group.
        is_from_hydra = re.search("sweep|no trials|config group", str(error).lower())
        if type(error) is ValueError and not is_from_hydra:
            raise
        raise InputError(_describe_error(error)) from None


def resolve_values(config: DictConfig) -> Any:
    """Return the config as plain dicts and lists, with its interpolations resolved."""
    return OmegaConf.to_container(config, resolve=True)


def unquote_overrides(hydra_config: Any) -> dict[str, str]:
    """Return a job's overrides as the user meant them, without quotes and escapes."""
    overrides = {}
    for override in OverridesParser.create().parse_overrides(list(hydra_config.overrides.task)):
        key, _, as_typed = (override.input_line or "").partition("=")
        key = key.replace(f"++{ADDED_KEYS}", "+ensemble").replace(f"++{CHANGED_KEYS}", "ensemble")
        value = None if override.is_delete() else override.value()
        if isinstance(value, str):
            overrides[key] = value
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            overrides[key] = f"[{','.join(str(item) for item in value)}]"
        else:
            overrides[key] = as_typed
    return overrides


def require_global_package(values: dict[str, Any]) -> None:
    """Without that line, Hydra puts a file's keys under its group's name, and they are lost."""
    for group in ("experiment", "ablation"):
        if group in values:
            raise InputError(f"an {group} file's first line must be `# @package _global_`; add it")


def choose_out(out: Any, run_dir: str, overrides: dict[str, str]) -> Any:
    """Return a single job's folder, which the user may give as `out` or as `hydra.run.dir`."""
    if run_dir == NO_RUN_DIR:
        return out
    if overrides.keys() & {"out", "++out"} and Path(out).resolve() != Path(run_dir).resolve():
        raise InputError(f"out={out} and hydra.run.dir={run_dir} disagree; give only one of them")
    return run_dir


def to_hydra_syntax(argument: str, *, is_sweep: bool) -> str:
    """Rewrite one argument so that Hydra reads it as the user meant it.

    A path is quoted, since Hydra's grammar gives a meaning to commas, brackets, spaces and more.
    """
    key, _, value = argument.partition("=")
    if key in _GROUPS_WITH_PLUS:
        return argument.removeprefix("+")
    if further := _FURTHER_MODEL_KEY.fullmatch(key):
        plus, rest = further.groups()
        return f"++{ADDED_KEYS if plus else CHANGED_KEYS}{rest}={value}"
    if key.lstrip("+") not in PATHS or value == "null":
        return argument
    if not value:
        raise InputError(f"{key}= is empty; give it a folder")
    path = Path(value).expanduser()
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_list_to_sweep = is_sweep and key.lstrip("+") in _INPUT_PATHS and "," in value
    if (is_quoted or is_list_to_sweep) and not path.exists():
        return argument
    return f"{key}={quote(str(path))}"


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def move_flags_first(arguments: Sequence[str]) -> list[str]:
    """Put the flags before the overrides, since Hydra refuses a flag between two overrides."""
    overrides = [argument for argument in arguments if _OVERRIDE.match(argument)]
    flags = [argument for argument in arguments if not _OVERRIDE.match(argument)]
    return flags + overrides


def _describe_error(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        return f"{error.override}: not a valid KEY=VALUE; put an unusual value in quotes"
    text = str(error).split("Config search path:")[0].split("\n    full_key:")[0].strip()
    if unknown := re.match(r"Could not override '([^']+)'", text):
        return f"{unknown[1]}: unknown key; see `tpurank run --help`, and CHANGELOG.md for old keys"
    if plugin := re.search(r"Could not find 'hydra/(launcher|sweeper)/([a-z]+)", text):
        kind, name = plugin.groups()
        extra = name if kind == "launcher" else "sweeper"
        return f"the {name} {kind} is not installed: run `pip install '.[{extra}]'` in the checkout"
    return text
