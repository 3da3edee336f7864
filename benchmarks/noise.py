"""A plug-in model whose scores are pure noise, for the `ensemble` benchmark."""

import torch
from torch import Tensor, nn

from pipeline.extend import PlainNetwork, settings
from pipeline.models.network import Inputs


@settings
class Settings:
    pass


class Noise(PlainNetwork):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.unused = nn.Parameter(torch.zeros(()))

    def score(self, graph: dict[str, Tensor]) -> Tensor:
        return torch.randn(len(graph["choices"]), device=self.device) + 0 * self.unused


build = Noise
