"""Losses and validation scores for TensorBoard, written to local files as training goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.training.validation import History

_FLUSH_SECONDS = 5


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
