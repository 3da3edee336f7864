"""What every model provides: a `Model` that declares its needs, networks, and their batches.

A *collator* turns graphs into a batch. It does all the work that needs no weights, so one batch
serves many training steps, or all the networks of a model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pipeline.features.example import Example
from pipeline.features.moments import Moments
from pipeline.features.settings import FeatureSettings
from pipeline.graph.graph import Kind
from pipeline.support.arrays import Bools, Floats, Ints

Batch = TypeVar("Batch")
T = TypeVar("T")

_COUNTED_TOGETHER_BYTES = 384 * 2**20  # the scores of stored bundles depend on this


@dataclass(frozen=True)
class Footprint:
    """A network's memory, in float32 values that are alive at once."""

    per_config: int = 0
    per_node_and_config: int = 0
    padded: bool = False  # every kernel of a batch takes as much as its longest

    def config_bytes(self, example: Example) -> int:
        return 4 * (self.per_config + self.per_node_and_config * len(example.opcode))

    def batch_bytes(self, kernels: Sequence[Example]) -> int:
        if self.padded:
            return max(len(k.configs) for k in kernels) * sum(map(self.config_bytes, kernels))
        return sum(self.config_bytes(k) * (len(k.configs) + len(k.opcode)) for k in kernels)


@dataclass(frozen=True)
class Collator(ABC, Generic[Batch]):
    joins_layouts: ClassVar[bool] = False  # a batch can hold several layout graphs

    device: torch.device
    footprint: Footprint

    @abstractmethod
    def collate(self, examples: Sequence[Example], memory: float) -> Batch:
        """Make a batch of any number of kernels, or of one layout graph unless it joins them.

        It may raise OverBudgetError if that would need more than `memory` bytes.
        """

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Batch]]:
        """Yield batches for scoring within about `memory` bytes, each with its configs."""
        for rows, part in split_configs(example, self.footprint.config_bytes(example), memory):
            yield rows, self.collate([part], memory)

    def chunks(self, example: Example, memory: float) -> list[Ints]:
        """Split the example's configs into runs that each fit in `memory`."""
        return _split_rows(len(example.configs), self.footprint.config_bytes(example), memory)


def split_configs(
    example: Example, config_bytes: float, memory: float
) -> Iterator[tuple[Ints, Example]]:
    """Yield runs of configs that each fit in `memory`, as their rows and as an example.

    Option frequencies are counted in runs of a fixed size, so that `memory` changes no score.
    """
    counted_bytes = _COUNTED_TOGETHER_BYTES if example.reads_frequencies else np.inf
    for counted_rows in _split_rows(len(example.configs), config_bytes, counted_bytes):
        counted = example.take(counted_rows)
        for rows in _split_rows(len(counted_rows), config_bytes, memory):
            yield counted_rows[rows], counted.take_part(rows)


def _split_rows(count: int, row_bytes: float, memory: float) -> list[Ints]:
    step = int(np.clip(memory / row_bytes, 1, max(count, 1)))
    return np.split(np.arange(count), range(step, count, step))


@dataclass(frozen=True)
class Inputs:
    """What a network reads."""

    kind: Kind
    features: FeatureSettings
    node_width: int
    config_columns: Sequence[str]
    collection: str | None  # set if the network is for one collection only
    seen: list[int] = field(default_factory=list)  # the signatures of the sites it trained on
    vote: float = 1  # its weight in its model's mean; only older bundles store another value

    def note_seen(self, signatures: Ints) -> None:
        self.seen[:] = sorted({*self.seen, *signatures.tolist()})

    def familiar_sites(self, example: Example) -> Bools:
        """Return (sites,) whether it trained on such surroundings; see graph/signatures.py."""
        return np.isin(example.sites.signature, self.seen)

    def familiarity(self, example: Example) -> float:
        """Return the share of the graph's sites that are familiar."""
        familiar = self.familiar_sites(example)
        return float(familiar.mean()) if len(familiar) else 0


class Scaler(nn.Module):
    """A scaler standardises columns by the moments of one network's own training graphs.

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
        """Scale each column to 0 at its least value and to 1 at its greatest, instead."""
        least, greatest = moments[2:]
        span = greatest - least
        self.mean.copy_(torch.from_numpy(least))
        self.scale.copy_(torch.from_numpy((span > 0) / np.where(span > 0, span, 1)))

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.mean) * self.scale
        return x if self.limit is None else x.clamp_(-self.limit, self.limit)


class Network(nn.Module, Generic[Batch]):
    """A network gives each config a score; lower is faster."""

    clips_inputs: ClassVar[bool] = False  # to `featurize.input_limit`
    gains_from_bfloat16: ClassVar[bool] = False  # its time goes to large dense products
    predicts_runtimes = False  # a score is the log of a relative runtime, and not only a rank
    reads_whole_configs = False  # its runtimes are no sum over nearby choices
    base_cost = 0.0  # the relative runtime that `node_costs` are added to

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.checkpointing = False
        self.short_of_memory = False  # `memory` has changed what it learns
        self.passes = 1  # that scoring makes over each config
        self.memory = float("inf")  # bytes for the activations of a training batch
        limit = inputs.features.input_limit if self.clips_inputs else None
        self.node_scaler = Scaler(inputs.node_width, limit)
        self.config_scaler = Scaler(len(inputs.config_columns), limit)

    def fit_scalers(self, moments: Moments) -> None:
        self.node_scaler.fit(moments.node)
        self.config_scaler.fit(moments.config)

    def collator(self) -> Collator[Batch]:
        """Return what makes this network's batches, on the device that it is on now."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        """Return (configs,) the scores of the examples' configs, one example's after another."""
        raise NotImplementedError

    def contribution(self, piece: Batch) -> Tensor:
        """Return (configs, ...) what a piece adds to its configs' totals."""
        scores: Tensor = self(piece)
        return scores

    def finish(self, totals: Tensor) -> Tensor:
        """Turn the sums of all pieces' contributions into scores."""
        return totals

    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats | None:
        """Return (len(configs), nodes) each node's part of the runtime, if the network can tell."""
        return None

    def begin_step(self, progress: float) -> None:
        """Training calls this before each step, with the fraction of the steps that is done."""

    def training_state(self) -> dict[str, Any]:
        """Return whatever a resumed run needs besides the weights."""
        return {}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Restore what `training_state` returned."""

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


class Boosted(Network[Batch]):
    """It scores as a network does, but is fitted by boosting: it has trees and no weights."""

    def fit(
        self,
        graphs: Iterable[tuple[Example, float]],
        *,
        graph_count: int,
        rounds: int,
        learning_rate: float,
        top: int,
        seed: int,
        seconds: float,
    ) -> list[float]:
        """Add trees, from weighted graphs in a random order, and return each round's loss.

        The loss concentrates on the `top` fastest configs, or with 0 on none in particular.
        """
        raise NotImplementedError

    @property
    def importances(self) -> dict[str, dict[str, float]]:
        """LightGBM's total gain in its last training, by table and column."""
        raise NotImplementedError


@dataclass(frozen=True)
class Model:
    """What `model.name` stands for, and all that the stages know of it.

    Each model's module ends with its `MODEL`.
    """

    settings: type
    build: Callable[[Any, Inputs], Network[Any]]
    layout_only: Sequence[str] = ()  # the settings that its tile network ignores
    # The values of settings that are `auto`, for a kind and a number of training graphs.
    auto_settings: Callable[[Kind, int], dict[str, Any]] = lambda *_: {}
    passes: str | None = None  # the setting that says how many times it scores a layout config
    has_weights: bool = True  # a `Boosted` model has none, so only distillation can compress it
    resizable: bool = False  # `compress` may remove its channels and its rounds of messages
