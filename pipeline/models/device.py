"""Choosing a device, what one worker may use of the machine, and putting arrays on the device."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError
from pipeline.support.processes import Demand, local_rank
from pipeline.support.progress import log

_NO_KERNELS = "this build of torch has no kernels for the GPU"
_TASKS_PER_GPU = 2  # one collates on the CPU while the other computes
_LIBRARIES = 7 * 10**8  # bytes per worker, with LightGBM's process
_warn_once = cache(log.warning)


def choose_device(name: str) -> torch.device:
    """Unless a GPU is named, those that can be used go round the local ranks."""
    if isinstance(name, str) and name == "auto":
        if not _usable_gpus() and _gpus():
            _warn_once(f"{_NO_KERNELS}, so the CPU is used")
        name = "cuda" if _usable_gpus() else "cpu"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device={name}: unknown device; use auto, cpu, cuda or cuda:N")
    if device.type == "cpu":
        return device
    if (device.index or 0) not in _gpus():
        raise InputError(f"device={name}: torch finds no such GPU; use device=cpu or device=auto")
    if not (usable := [each for each in _usable_gpus() if device.index in (None, each)]):
        raise InputError(f"device={name}: {_NO_KERNELS}; use device=cpu, or another build of torch")
    return torch.device("cuda", usable[local_rank() % len(usable)])


def gpus_for(name: str) -> int:
    """How many GPUs the workers of `device=name` use."""
    if choose_device(name).type == "cpu":
        return 0
    return 1 if ":" in name else len(_usable_gpus())


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def cuda_lost_in_fork() -> bool:
    """A child cannot use CUDA once its parent has."""
    return bool(torch.cuda._is_in_bad_fork())


def _gpus() -> range:
    has_cuda = not cuda_lost_in_fork() and torch.cuda.is_available()
    return range(torch.cuda.device_count() if has_cuda else 0)


def _usable_gpus() -> list[int]:
    return [index for index in _gpus() if _has_kernels(torch.cuda.get_device_capability(index))]


def _has_kernels(capability: tuple[int, int]) -> bool:
    """A binary, sm_XY, runs on later GPUs of its generation, and compute_XY on all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(  # ROCm lists neither
        (int(major), int(minor)) <= capability
        and (form == "compute" or int(major) == capability[0])
        for form, major, minor in built
    )


def floats(values: Floats, device: torch.device) -> Tensor:
    return _tensor(values, np.float32).to(device)


def indices(values: Ints, device: torch.device) -> Tensor:
    return _tensor(values, np.int64).to(device)


def _tensor(values: Floats, dtype: type) -> Tensor:
    return torch.from_numpy(np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


@dataclass(frozen=True)
class Resources:
    device: str
    threads: int
    memory: float  # bytes for one batch; half as much again may hold graphs and batches
    checkpoint_seconds: float

    @property
    def device_type(self) -> str:
        """Only `auto` depends on this machine. On a cluster, that has been settled before."""
        return choose_device("auto").type if self.device == "auto" else self.device.split(":")[0]

    @property
    def demand(self) -> Demand:
        """Of a task that runs a network."""
        gpus = 1 / _TASKS_PER_GPU if self.device_type == "cuda" else 0
        return Demand(self.threads, gpus, _LIBRARIES + 1.5 * self.memory)

    def claim(self) -> torch.device:
        """A fixed number of threads makes results the same for any number of workers."""
        torch.set_num_threads(self.threads)
        if (device := choose_device(self.device)).type == "cuda":
            torch.cuda.set_device(device)  # or stray calls make a context on GPU 0
        return device
