"""What one worker may use."""

from dataclasses import dataclass

import torch

from pipeline.models.device import choose_device, gpus_for

_TASKS_PER_GPU = 2  # one plans on the CPU while the other computes


@dataclass(frozen=True)
class Resources:
    device: str
    threads: int
    memory: float  # bytes for one batch; half as much again may hold graphs and plans
    checkpoint_seconds: float

    @property
    def at_once(self) -> int | None:
        """How many tasks on the device should run side by side; None for one per worker."""
        return _TASKS_PER_GPU * gpus_for(self.device) or None

    def claim(self) -> torch.device:
        """A fixed number of threads makes results the same for any number of workers."""
        torch.set_num_threads(self.threads)
        return choose_device(self.device)
