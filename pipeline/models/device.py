"""Choosing a device, what one worker may use of the machine, and putting arrays on the device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError
from pipeline.support.processes import local_rank


def choose_device(name: str) -> torch.device:
    """Unless a GPU is named, those that there are go round the local ranks."""
    if isinstance(name, str) and name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device={name}: unknown device; use auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={name}: torch finds no such GPU; use device=cpu or device=auto")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", local_rank() % torch.cuda.device_count())
    return device


def gpus_for(name: str) -> int:
    """How many GPUs the workers of `device=name` use."""
    if choose_device(name).type == "cpu":
        return 0
    return 1 if ":" in name else torch.cuda.device_count()


def floats(values: Floats, device: torch.device) -> Tensor:
    return _tensor(values, np.float32).to(device)


def indices(values: Ints, device: torch.device) -> Tensor:
    return _tensor(values, np.int64).to(device)


def _tensor(values: Floats, dtype: type) -> Tensor:
    return torch.from_numpy(np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


_TASKS_PER_GPU = 2  # one collates on the CPU while the other computes


@dataclass(frozen=True)
class Resources:
    device: str
    threads: int
    memory: float  # bytes for one batch; half as much again may hold graphs and batches
    checkpoint_seconds: float

    @property
    def at_once(self) -> int | None:
        """How many tasks on the device should run side by side; None for one per worker."""
        return _TASKS_PER_GPU * gpus_for(self.device) or None

    def claim(self) -> torch.device:
        """A fixed number of threads makes results the same for any number of workers."""
        torch.set_num_threads(self.threads)
        return choose_device(self.device)
