"""What one worker may use."""

from dataclasses import dataclass

import torch

from pipeline.models.device import choose_device


@dataclass(frozen=True)
class Resources:
    device: str
    threads: int
    memory: float  # bytes for one batch; half as much again may hold graphs and plans
    checkpoint_seconds: float

    def claim(self) -> torch.device:
        """A fixed number of threads makes results the same for any number of workers."""
        torch.set_num_threads(self.threads)
        return choose_device(self.device)
