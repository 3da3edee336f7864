"""The Hydra commands as functions, for scripts and notebooks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from pipeline.cli.hydra_commands import compose, compose_values
from pipeline.cli.jobs import execute, parse_config
from pipeline.support.code import sources_at_start
from pipeline.support.errors import explain_failures
from pipeline.support.progress import log, log_to_terminal
from pipeline.support.settings import parse_argument

if TYPE_CHECKING:
    from pipeline.workflows.torch_dataset import GraphDataset


def run(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Do what `tpurank run` does. Return what is in metrics.json, and the folder as `out`."""
    return _run_command("run", overrides)


def cv(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Do what `tpurank cv` does. Return what is in cv.json, and the folder as `out`."""
    return _run_command("cv", overrides)


def torch_dataset(
    overrides: Sequence[str] = (), split: str = "train", *, configs: int | None = 1000
) -> "GraphDataset":
    """Return a split's pruned, featurized graphs, as `run` with those overrides would see them."""
    split = parse_argument("split", split, Literal["train", "valid", "test"])
    configs = parse_argument("configs", configs, PositiveInt | None)
    with _preserve_caller_state():
        from pipeline.workflows.torch_dataset import open_split

        return open_split(compose("run", _check_overrides(overrides)), split, configs)


def _run_command(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    with _preserve_caller_state():
        values, overrides = compose_values(command, _check_overrides(arguments))
        out = parse_config(command, values).out
        return execute(command, values, out, overrides) | {"out": out}


def _check_overrides(overrides: Sequence[str]) -> list[str]:
    return [str(override) for override in parse_argument("overrides", overrides, list[str | Path])]


@contextmanager
def _preserve_caller_state() -> Iterator[None]:
    """Run a command in a user's program, which keeps its logging, threads and random numbers."""
    sources_at_start()
    import torch

    if not log.hasHandlers():
        log_to_terminal()
    threads = torch.get_num_threads()
    try:
        with explain_failures(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
