"""Saving a network in training, so that an interrupted run can go on from there."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from pipeline.models.network import Network
from pipeline.support.files import write_bytes
from pipeline.support.progress import log
from pipeline.training.monitoring import History, may_train_more_fully

_DIGEST_BYTES = 32  # a file begins with the SHA-256 of its rest


def save_checkpoint(
    path: Path, network: Network[Any], scheduler: LRScheduler, history: History
) -> None:
    state = {
        "weights": network.state_dict(),
        "training_state": network.training_state(),
        "optimizer": scheduler.optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "history": vars(history),
    }
    buffer = io.BytesIO()
    torch.save(state, buffer)
    content = buffer.getvalue()
    write_bytes(path, hashlib.sha256(content).digest() + content)


def load_checkpoint(path: Path, network: Network[Any], scheduler: LRScheduler) -> History:
    """Restore the network and its optimizer if there is a usable checkpoint; return its history."""
    if not path.exists():
        return History()
    stored = path.read_bytes()
    content = stored[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != stored[:_DIGEST_BYTES]:
        log.warning("the checkpoint %s is damaged; training starts again", path)
        return History()
    state = torch.load(io.BytesIO(content), network.device, weights_only=True)
    history = History(**state["history"])
    if may_train_more_fully(
        history.cut_by_memory,
        network.memory,
        cut_with_checkpointing=history.cut_with_checkpointing,
        checkpointing=network.checkpointing,
    ):
        log.info("  %s was trained in less memory, so training starts again", path.name)
        return History()
    network.load_state_dict(state["weights"])
    network.load_training_state(state["training_state"])
    scheduler.optimizer.load_state_dict(state["optimizer"])
    scheduler.load_state_dict(state["scheduler"])
    return history
