"""The Hydra commands as functions, for scripts and notebooks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt

from pipeline.cli.hydra_commands import compose, values_of
from pipeline.cli.jobs import checked, execute
from pipeline.engine.code import sources_at_start
from pipeline.support.errors import failures_explained
from pipeline.support.progress import log, log_to_terminal
from pipeline.support.settings import argument

if TYPE_CHECKING:
    from pipeline.workflows.torch_dataset import GraphDataset


def run(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """`tpurank run`. Returns what is in metrics.json, and the folder as `out`."""
    return _call("run", overrides)


def cv(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """`tpurank cv`. Returns what is in cv.json, and the folder as `out`."""
    return _call("cv", overrides)


def torch_dataset(
    overrides: Sequence[str] = (), split: str = "train", *, configs: int | None = 1000
) -> "GraphDataset":
    """The pruned, featurized graphs of a split, as `run` with those overrides would see them."""
    split = argument("split", split, Literal["train", "valid", "test"])
    configs = argument("configs", configs, PositiveInt | None)
    with _as_a_guest():
        from pipeline.workflows.torch_dataset import open_split

        return open_split(compose("run", _words(overrides)), split, configs)


def _call(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    with _as_a_guest():
        values, overrides = values_of(command, _words(arguments))
        out = checked(command, values).out
        return execute(command, values, out, overrides) | {"out": out}


def _words(overrides: Sequence[str]) -> list[str]:
    return list(map(str, argument("overrides", overrides, list[str | Path])))


@contextmanager
def _as_a_guest() -> Iterator[None]:
    """The caller keeps its own logging, threads and random numbers."""
    sources_at_start()
    import torch

    if not log.hasHandlers():
        log_to_terminal()
    threads = torch.get_num_threads()
    try:
        with failures_explained(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
