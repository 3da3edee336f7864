"""Following training: its history, the score on graphs that it does not train on, TensorBoard."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pipeline.features.example import Example
from pipeline.graph.metrics import TILE_TOP
from pipeline.models.inference import score_examples
from pipeline.models.network import Network
from pipeline.support.arrays import Floats, tau_between
from pipeline.training.settings import ValidationSettings

_FLUSH_SECONDS = 5
_LOSSES_AVERAGED = 20  # one step's loss says more of its graphs than of the network


@dataclass
class History:
    """What training has seen so far. A checkpoint keeps it."""

    losses: list[float] = field(default_factory=list)  # by step
    scores: dict[int, float] = field(default_factory=dict)  # by the number of steps done
    best: dict[str, Tensor] | None = None  # the weights at the best score, if those are kept
    cut_by_memory: float = math.inf  # the memory budget, if that kept some steps from their recipe
    cut_with_checkpointing: bool = False  # they were cut although activations were recomputed
    out_of_time: bool = False  # it stopped before its last step

    def describe(self) -> str:
        """Return the note that follows the progress bar."""
        note = f", loss {np.mean(self.losses[-_LOSSES_AVERAGED:]):.3f}"
        if self.scores:
            note += f", validation {self.scores[max(self.scores)]:.3f}"
        return note


def may_train_more_fully(
    cut_by_memory: float, memory: float, *, cut_with_checkpointing: bool, checkpointing: bool
) -> bool:
    """Return whether a run has more room than the one that cut a network's steps, if any did."""
    if cut_by_memory == math.inf:
        return False
    return memory > cut_by_memory or (checkpointing and not cut_with_checkpointing)


@dataclass(frozen=True)
class Validation:
    graphs: Sequence[Callable[[], Example]]
    settings: ValidationSettings

    def is_due(self, steps_done: int, steps: int) -> bool:
        """Validation happens `settings.times` times, evenly spaced up to the last step."""
        times = self.settings.times
        return bool(self.graphs) and steps_done * times // steps > (steps_done - 1) * times // steps

    def record(self, network: Network[Any], history: History, memory: float) -> None:
        examples = [load() for load in self.graphs]
        passes = network.passes
        network.passes = 1  # more would cost more than the training
        predictions = score_examples([network], examples, memory)
        network.passes = passes
        network.train()
        scores = [measure_score(e, p[0]) for e, p in zip(examples, predictions, strict=True)]
        mean = float(np.mean(scores))
        if self.settings.keep_best and mean > max(history.scores.values(), default=-np.inf):
            history.best = {name: value.clone() for name, value in network.state_dict().items()}
        history.scores[len(history.losses)] = mean

    def has_stalled(self, history: History) -> bool:
        scores = list(history.scores.values())
        if not (self.settings.patience and scores):
            return False
        since_best = len(scores) - 1 - int(np.argmax(scores))
        return since_best >= self.settings.patience


def measure_score(example: Example, scores: Floats) -> float:
    """Return the competition's metric, but with ties kept and duplicates at their mean runtime."""
    counts = np.where(np.isnan(example.runtime), 0, example.configs.counts)
    if example.kind == "tile":  # the picks are different configs
        counts = counts.clip(max=1)
    by_row = scores.repeat(counts)
    runtime = example.runtime.repeat(counts)
    if example.kind == "layout" or not len(runtime):
        return tau_between(by_row, runtime)
    picks = np.argsort(by_row, kind="stable")[:TILE_TOP]
    return float(2 - runtime[picks].min() / runtime.min())


@contextmanager
def tensorboard_logger(folder: Path | None) -> Iterator[Callable[[History], None]]:
    """Give a function that logs the steps that are new, also those from before a resume."""
    if folder is None:
        yield lambda _: None
        return
    from torch.utils.tensorboard import SummaryWriter  # an extra

    logged = 0

    def log_new_steps(history: History) -> None:
        nonlocal logged
        for step, loss in enumerate(history.losses[logged:], start=logged + 1):
            writer.add_scalar("loss", loss, step)
            if step in history.scores:
                writer.add_scalar("valid_score", history.scores[step], step)
        logged = len(history.losses)

    with SummaryWriter(folder, flush_secs=_FLUSH_SECONDS) as writer:
        yield log_new_steps
