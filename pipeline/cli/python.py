"""The Hydra commands as functions, for scripts and notebooks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from pipeline.cli.hydra_commands import values_of
from pipeline.cli.jobs import checked, execute
from pipeline.engine.code import sources_at_start
from pipeline.support.progress import log, log_to_terminal
from pipeline.support.settings import argument

if TYPE_CHECKING:
    from pipeline.workflows.torch_dataset import GraphDataset


def call(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    with _as_a_guest():
        values, overrides = _values_of(command, arguments)
        out = checked(command, values).out
        return execute(command, values, out, overrides) | {"out": out}


def dataset(arguments: Sequence[str], split: str, configs: int | None) -> "GraphDataset":
    split = argument("split", split, Literal["train", "valid", "test"])
    configs = argument("configs", configs, PositiveInt | None)
    with _as_a_guest():
        from pipeline.workflows.torch_dataset import open_split

        return open_split(checked("run", _values_of("run", arguments)[0]), split, configs)


def _values_of(command: str, arguments: Sequence[str]) -> tuple[dict[str, Any], dict[str, str]]:
    return values_of(command, list(map(str, argument("overrides", arguments, list[str | Path]))))


@contextmanager
def _as_a_guest() -> Iterator[None]:
    """The caller keeps its own logging, threads and random numbers."""
    sources_at_start()
    import torch

    if not log.hasHandlers():
        log_to_terminal()
    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
