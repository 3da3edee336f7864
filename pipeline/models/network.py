"""What training and scoring expect of every network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pipeline.arrays import Floats
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.moments import Moments
from pipeline.graph.graph import Kind
from pipeline.models.collator import Batch, Collator
from pipeline.models.experience import Experience

T = TypeVar("T")


@dataclass(frozen=True)
class Inputs:
    """What a network reads."""

    kind: Kind
    features: FeatureSettings
    node_width: int
    config_columns: Sequence[str]
    collection: str | None  # set if the network is for one collection only
    experience: Experience = field(default_factory=Experience)


class Scaler(nn.Module):
    """Standardises columns by the moments of one network's own training graphs.

    A column that was constant in training reads as 0 ever after, since its weights learnt nothing.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, limit: float | None) -> None:
        super().__init__()
        self.limit = limit
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, moments: Floats) -> None:
        mean, square = moments[:2]
        deviation = np.sqrt((square - mean**2).clip(min=0))
        varies = deviation > 1e-5 * (1 + np.abs(mean))
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(varies / np.where(varies, deviation, 1)))

    def fit_range(self, moments: Floats) -> None:
        """To 0 at the least value and 1 at the greatest, instead."""
        least, span = moments[2], moments[3] - moments[2]
        self.mean.copy_(torch.from_numpy(least))
        self.scale.copy_(torch.from_numpy((span > 0) / np.where(span > 0, span, 1)))

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.mean) * self.scale
        return x if self.limit is None else x.clamp_(-self.limit, self.limit)


class Network(nn.Module, Generic[Batch]):
    """Gives each config a score; lower is faster."""

    input_limit: ClassVar[float | None] = None  # standardised inputs are clipped to this

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.checkpointing = False
        self.memory = float("inf")  # bytes for the activations of a training batch
        self.node_scaler = Scaler(inputs.node_width, self.input_limit)
        self.config_scaler = Scaler(len(inputs.config_columns), self.input_limit)

    def fit_scalers(self, moments: Moments) -> None:
        self.node_scaler.fit(moments.node)
        self.config_scaler.fit(moments.config)

    def collator(self) -> Collator[Batch]:
        """What makes this network's batches, on the device that it is on now."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """(configs,) the scores of the examples' configs, one example's after another."""
        raise NotImplementedError

    def contribution(self, piece: Batch) -> Tensor:
        """What a piece adds to its configs' totals."""
        scores: Tensor = self(piece)
        return scores

    def finish(self, totals: Tensor) -> Tensor:
        """Scores, from the sums of all pieces' contributions."""
        return totals

    def begin_step(self, progress: float) -> None:
        """Called before each training step, with the fraction of the steps that is done."""

    def training_state(self) -> dict[str, Any]:
        """Whatever a resumed run needs besides the weights."""
        return {}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """The reverse of `training_state`."""

    def run(self, block: Callable[..., T], *args: Any, recompute: bool = False) -> T:
        """Call a block; with checkpointing, its activations are recomputed and not kept."""
        if (self.checkpointing or recompute) and torch.is_grad_enabled():
            result: T = checkpoint(block, *args, use_reentrant=False)
            return result
        return block(*args)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def device(self) -> torch.device:
        return self.node_scaler.mean.device
