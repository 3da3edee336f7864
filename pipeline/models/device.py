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
_LIBRARY_BYTES = 7 * 10**8  # per worker, with LightGBM's process
_warn_once = cache(log.warning)


def choose_device(name: str) -> torch.device:
    """Return the device for `device=name`. Unless it names one GPU, ranks take GPUs in turn."""
    if isinstance(name, str) and name == "auto":
        if not _usable_gpus() and _gpus():
            _warn_once(f"{_NO_KERNELS}, so the CPU is used")
        name = "cuda" if _usable_gpus() else "cpu"
    device = _parse_device(name)
    if device.type == "cpu":
        return device
    if not _gpus() and not torch.backends.cuda.is_built():
        raise InputError(
            f"device={name}: this build of torch has no CUDA; use device=cpu, or delete .venv and "
            "run `make install` without CPU=1"
        )
    if (device.index or 0) not in _gpus():
        raise InputError(f"device={name}: torch finds no such GPU; use device=cpu or device=auto")
    usable = [index for index in _usable_gpus() if device.index in (None, index)]
    if not usable:
        raise InputError(f"device={name}: {_NO_KERNELS}; use device=cpu, or another build of torch")
    return torch.device("cuda", usable[local_rank() % len(usable)])


def _parse_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device={name}: unknown device; use auto, cpu, cuda or cuda:N")
    return device


def gpus_for(name: str) -> int:
    """Return how many GPUs the workers of `device=name` use."""
    if choose_device(name).type == "cpu":
        return 0
    return 1 if ":" in name else len(_usable_gpus())


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu._is_avx512_bf16_supported())


def cuda_lost_in_fork() -> bool:
    """Return whether this is a forked child of a process that used CUDA, and so cannot use it."""
    return bool(torch.cuda._is_in_bad_fork())


def _gpus() -> range:
    has_cuda = not cuda_lost_in_fork() and torch.cuda.is_available()
    return range(torch.cuda.device_count() if has_cuda else 0)


def _usable_gpus() -> list[int]:
    return [index for index in _gpus() if _has_kernels(torch.cuda.get_device_capability(index))]


def _has_kernels(capability: tuple[int, int]) -> bool:
    """Return whether this build of torch runs on a GPU of that compute capability.

    A binary, sm_XY, runs on later GPUs of its generation, and compute_XY on all later ones.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # ROCm lists neither
        return True
    for form, major, minor in targets:
        is_new_enough = capability >= (int(major), int(minor))
        if is_new_enough and (form == "compute" or int(major) == capability[0]):
            return True
    return False


def to_float_tensor(values: Floats, device: torch.device) -> Tensor:
    return _tensor(values, np.float32).to(device)


def to_index_tensor(values: Ints, device: torch.device) -> Tensor:
    return _tensor(values, np.int64).to(device)


def _tensor(values: Floats, dtype: type) -> Tensor:
    return torch.from_numpy(np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


@dataclass(frozen=True)
class Resources:
    """What one worker may use of the machine."""

    device: str
    threads: int
    memory: float  # bytes for one batch; half as much again may hold graphs and batches
    checkpoint_seconds: float

    @property
    def device_type(self) -> str:
        """Only `auto` depends on this machine. On a cluster, that has been settled before."""
        if self.device == "auto":
            return choose_device("auto").type
        return self.device.split(":")[0]

    @property
    def demand(self) -> Demand:
        """Return what a task that runs a network asks of the machine."""
        gpus = 1 / _TASKS_PER_GPU if self.device_type == "cuda" else 0
        return Demand(self.threads, gpus, _LIBRARY_BYTES + 1.5 * self.memory)

    def claim(self) -> torch.device:
        """Set this process's threads and GPU, and return its device.

        A fixed number of threads makes results the same for any number of workers.
        """
        torch.set_num_threads(self.threads)
        device = choose_device(self.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)  # or stray calls make a context on GPU 0
        return device
