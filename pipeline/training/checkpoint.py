"""Saving a half-trained network, so that a killed run goes on where it was."""

import hashlib
import io
from pathlib import Path
from typing import Any

import torch

from pipeline.files import write_bytes
from pipeline.models.network import Network
from pipeline.progress import log
from pipeline.training.validation import History

_DIGEST_BYTES = 32


def save_checkpoint(
    path: Path, network: Network[Any], optimizer: torch.optim.Optimizer, history: History
) -> None:
    buffer = io.BytesIO()
    state = [network.state_dict(), network.training_state(), optimizer.state_dict(), vars(history)]
    torch.save(state, buffer)
    write_bytes(path, hashlib.sha256(buffer.getvalue()).digest() + buffer.getvalue())


def load_checkpoint(path: Path, network: Network[Any], optimizer: torch.optim.Optimizer) -> History:
    """Restore the network and optimizer if there is a whole checkpoint; return its history."""
    if not path.exists():
        return History()
    content = path.read_bytes()
    digest, saved = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(saved).digest() != digest:
        log.warning("the checkpoint %s is damaged; training starts again", path)
        return History()
    weights, extra, moments, history = torch.load(
        io.BytesIO(saved), network.device, weights_only=True
    )
    network.load_state_dict(weights)
    network.load_training_state(extra)
    optimizer.load_state_dict(moments)
    return History(**history)
