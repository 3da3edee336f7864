"""Repeating a run from its `config.yaml`, with `--config-path RUN --config-name config`."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from pipeline.cli.overrides import NO_RUN_DIR, quote
from pipeline.formats.job import CONFIG, JOB
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, sha256_of

# What the files in conf/ tell Hydra, and a saved config does not.
_HYDRA_SETTINGS = {
    "hydra.run.dir": quote(NO_RUN_DIR),
    "hydra.sweep.dir": "${out}",
    "hydra.output_subdir": "null",
    "hydra/job_logging": "none",
    "hydra/hydra_logging": "none",
}


def prepare_saved_config(
    command: str, arguments: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the arguments for Hydra, and the overrides that made the config, if it is a run's."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-path", "-cp", type=Path)
    parser.add_argument("--config-name", "-cn", default=command)
    args, remaining = parser.parse_known_args(arguments)
    if not args.config_path:
        return list(arguments), {}
    folder = args.config_path.expanduser().absolute()  # Hydra would look inside the package
    path = folder / f"{args.config_name.removesuffix('.yaml')}.yaml"
    if not path.is_file():
        raise InputError(
            f"{path} does not exist; repeat a run with --config-path RUN --config-name config"
        )
    values = yaml.safe_load(path.read_bytes())
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no settings; name a run's config.yaml")
    prepared = [f"--config-path={folder}", f"--config-name={args.config_name}", *remaining]
    if not values.keys() & {"defaults", "hydra"}:
        typed = {argument.partition("=")[0].lstrip("+") for argument in remaining}
        prepared += [f"{key}={value}" for key, value in _HYDRA_SETTINGS.items() if key not in typed]
    return prepared, _read_overrides(path)


def _read_overrides(path: Path) -> dict[str, str]:
    """Return the overrides of the run that saved the file, unless it has been edited since."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        job = read_json(path.with_name(JOB))
        if job["sha256"][CONFIG] == sha256_of(path):
            return {key: value for key, value in job["overrides"].items() if key != "out"}
    return {}
