"""What training and scoring expect of every network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pipeline.arrays import Floats, Ints, starts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.moments import Moments
from pipeline.graph.graph import Kind

Batch = TypeVar("Batch")
T = TypeVar("T")


@dataclass(frozen=True)
class Inputs:
    """What a network reads."""

    kind: Kind
    features: FeatureSettings
    node_width: int
    config_columns: Sequence[str]
    collection: str | None  # set if the network is for one collection only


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
        mean, square = moments
        deviation = np.sqrt((square - mean**2).clip(min=0))
        varies = deviation > 1e-5 * (1 + np.abs(mean))
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(varies / np.where(varies, deviation, 1)))

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.mean) * self.scale
        return x if self.limit is None else x.clamp_(-self.limit, self.limit)


class Network(nn.Module, Generic[Batch]):
    """Gives each config a score; lower is faster.

    `collate` does the work that needs no weights, so its batch serves many steps and every member
    of an ensemble. A layout network collates one example, a tile network any number.
    """

    input_limit: ClassVar[float | None] = None  # standardised inputs are clipped to this

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.checkpointing = False
        self.node_scaler = Scaler(inputs.node_width, self.input_limit)
        self.config_scaler = Scaler(len(inputs.config_columns), self.input_limit)

    def fit_scalers(self, moments: Moments) -> None:
        self.node_scaler.fit(moments.node)
        self.config_scaler.fit(moments.config)

    def collate(self, examples: Sequence[Example], memory: float) -> Batch:
        """A training batch. Raises OverBudgetError if it would need more than `memory` bytes."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """(configs,) the scores of the examples' configs, one example's after another."""
        raise NotImplementedError

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Batch]]:
        """Batches for scoring within about `memory` bytes, each with the configs it covers."""
        step = int(np.clip(memory / self.bytes_per_config(example), 1, len(example.configs)))
        for first in range(0, len(example.configs), step):
            rows = np.arange(first, min(first + step, len(example.configs)))
            yield rows, self.collate([example.take(rows)], memory)

    def bytes_per_config(self, example: Example) -> int:
        """What one config takes while it is scored."""
        raise NotImplementedError

    def batch_bytes(self, examples: Sequence[Example]) -> int:
        """What scoring these tile kernels in one batch takes."""
        return sum(self.bytes_per_config(e) * (len(e.configs) + len(e.opcode)) for e in examples)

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

    def run(self, block: Callable[..., T], *args: Any) -> T:
        """Call a block; with checkpointing, its activations are recomputed and not kept."""
        if self.checkpointing and torch.is_grad_enabled():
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

    def floats(self, values: Floats) -> Tensor:
        return _tensor(values, np.float32).to(self.device)

    def indices(self, values: Ints) -> Tensor:
        return _tensor(values, np.int64).to(self.device)


def _tensor(values: Floats, dtype: type) -> Tensor:
    return torch.from_numpy(np.require(values, dtype, ["C_CONTIGUOUS", "WRITEABLE"]))


@torch.inference_mode()
def score(
    networks: Sequence[Network[Any]], examples: Sequence[Example], memory: float
) -> list[Floats]:
    """Per example, (networks, configs) scores. The networks must be of one model.

    Each batch is prepared once and serves them all.
    """
    lead = networks[0]
    for network in networks:
        network.eval()
    scores = []
    for together in _small_kernels_together(lead, examples, memory):
        bounds = starts(np.array([len(example.configs) for example in together]))
        totals = torch.zeros(len(networks), int(bounds[-1]), dtype=torch.float64)
        whole = [(slice(None), lead.collate(together, memory))] if len(together) > 1 else None
        for rows, piece in whole or lead.pieces(together[0], memory):
            totals[:, rows] += torch.stack([n.contribution(piece) for n in networks]).cpu()
        scores += np.split(lead.finish(totals).numpy(), bounds[1:-1], axis=1)
    return scores


def _small_kernels_together(
    network: Network[Any], examples: Sequence[Example], memory: float
) -> Iterator[list[Example]]:
    room = min(memory, 2**25)  # a larger batch is no faster
    together: list[Example] = []
    for example in examples:
        if together and (
            example.kind == "layout" or network.batch_bytes([*together, example]) > room
        ):
            yield together
            together = []
        together.append(example)
    if together:
        yield together
