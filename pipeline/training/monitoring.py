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
from pipeline.models.inference import score
from pipeline.models.network import Network
from pipeline.support.arrays import Floats, tau_between
from pipeline.training.settings import ValidationSettings

_FLUSH_SECONDS = 5


@dataclass
class History:
    """What training has seen so far. A checkpoint keeps it."""

    losses: list[float] = field(default_factory=list)  # by step
    scores: dict[int, float] = field(default_factory=dict)  # by the number of steps done
    best: dict[str, Tensor] | None = None  # the weights at the best score, if those are kept
    cut_to: float = math.inf  # the memory budget, if that kept some steps from their recipe
    out_of_time: bool = False  # it stopped before its last step


@dataclass(frozen=True)
class Validation:
    graphs: Sequence[Callable[[], Example]]
    options: ValidationSettings

    def is_due(self, done: int, steps: int) -> bool:
        times = self.options.times
        return bool(self.graphs) and done * times // steps > (done - 1) * times // steps

    def record(self, network: Network[Any], history: History, memory: float) -> None:
        examples = [load() for load in self.graphs]
        passes, network.passes = network.passes, 1  # more would cost more than the training
        scores = score([network], examples, memory)
        network.train().passes = passes
        mean = float(np.mean([_metric(e, s[0]) for e, s in zip(examples, scores, strict=True)]))
        if self.options.keep_best and mean > max(history.scores.values(), default=-np.inf):
            history.best = {name: value.clone() for name, value in network.state_dict().items()}
        history.scores[len(history.losses)] = mean

    def has_stalled(self, history: History) -> bool:
        scores, patience = list(history.scores.values()), self.options.patience
        return bool(patience and scores and len(scores) - 1 - np.argmax(scores) >= patience)


def _metric(example: Example, scores: Floats) -> float:
    """As the competition's, but for ties and with duplicates at their mean runtime."""
    counts = example.configs.counts * ~np.isnan(example.runtime)
    scores, runtime = scores.repeat(counts), example.runtime.repeat(counts)
    if example.kind == "layout" or not len(runtime):
        return tau_between(scores, runtime)
    return float(2 - runtime[np.argsort(scores, kind="stable")[:TILE_TOP]].min() / runtime.min())


@contextmanager
def tracking(folder: Path | None) -> Iterator[Callable[[History], None]]:
    """Each call of the watcher writes the steps that are new, also those from before a resume."""
    if folder is None:
        yield lambda _: None
        return
    from torch.utils.tensorboard import SummaryWriter  # an extra

    written = 0

    def watch(history: History) -> None:
        nonlocal written
        for step, loss in enumerate(history.losses[written:], start=written + 1):
            writer.add_scalar("loss", loss, step)
            if step in history.scores:
                writer.add_scalar("valid_score", history.scores[step], step)
        written = len(history.losses)

    with SummaryWriter(folder, flush_secs=_FLUSH_SECONDS) as writer:
        yield watch
