"""`model=tgraph`: the competition's winner (arXiv 2405.16623), as published.

Tensors are (rows, configs, channels), so that a sparse product serves all configs at once. A row is
a node, or with `deduplicate` a class of identical nodes (models/dense_batch.py).

Instance norm, channel gates, SAGE, attention across a batch's configs, and ten shuffles at test
time. The layout network has the published 215,013 parameters. With `experiment=winner`, ours
departs from theirs in that:

- Identical nodes share a dropout mask, unless `model.deduplicate=false`.
- It has five seeds on the official split, where they dropped weak folds by hand.
- It averages the runtimes of duplicate configs, where they keep the first.
- It scores every collection in batches of `model.score_batch`, 128. They take 256 for nlp:default.
- Their tile script turns attention on, but the trunk runs once per kernel. We read that as
  attention over a batch of one, which changes only the blocks' widths.
- It scores a tile kernel once and not in ten shuffles, since no config there sees another.
- Tile kernels get the -1 filler too. They have it in their layout files only.
- In the scaler every graph counts the same. They pool all nodes, so large graphs count for more.
- It is validated 20 times, where they validate every 2,000 steps.
- A processor without bfloat16 trains in float32.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu

from pipeline.features.example import Example
from pipeline.graph.collections import COLLECTIONS
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.models import layers
from pipeline.models.dense_batch import (
    Graphs,
    KernelCollator,
    Kernels,
    LayoutCollator,
    Layouts,
    ReceptiveField,
    run_in_microbatches,
)
from pipeline.models.network import Footprint, Inputs, Model, Network
from pipeline.models.published import row_blocks
from pipeline.support.arrays import Ints
from pipeline.support.settings import PositiveCount, ProperFraction, settings

_OPCODE_SIZE = 16
_AXIS_SIZE = 4
_GATE_REDUCTION = 8
_OPCODES = 120  # one row short, as the published parameter count implies: `tan` reads as unknown
_STEM_BIAS = 0.01
_ROUNDS = 2
# How many tensors of the full width are alive at once.
_TENSORS_IN_SCORING = 6
_TENSORS_IN_TRAINING = 9
_TENSORS_IN_TRAINING_ON_GPU = 25  # row_blocks.py, which keeps fewer, is only for a CPU
_FITS_IN_CACHE = 2**20  # values; on fewer, plain torch is faster than row_blocks.py


@settings
class Settings:
    width: PositiveCount
    attention: bool | Literal["default"]
    dropout: ProperFraction
    shuffles: PositiveCount
    score_batch: PositiveCount
    deduplicate: bool

    @property
    def field(self) -> ReceptiveField | None:
        return ReceptiveField("from_consumers", _ROUNDS) if self.deduplicate else None

    def has_attention(self, collection: str | None) -> bool:
        """With `attention: default`, only a network for one random collection has none."""
        if self.attention == "default":
            return not collection or COLLECTIONS[collection].search != "random"
        return self.attention


def build(settings: Settings, inputs: Inputs) -> Network[Any]:
    if inputs.kind == "layout":
        return TGraphLayout(settings, inputs)
    return TGraphTile(settings, inputs)


def instance_norm(x: Tensor, graphs: Graphs) -> Tensor:
    """Standardise each channel of each config over its graph."""
    if _can_norm_in_row_blocks(x, graphs):
        return row_blocks.instance_norm(x, graphs.shares)
    centred = x - graphs.on_rows(graphs.mean(x))
    variance = graphs.mean(centred.square())
    return centred * graphs.on_rows((variance + row_blocks.EPSILON).rsqrt())


def _can_norm_in_row_blocks(x: Tensor, graphs: Graphs) -> bool:
    """That faster form has the same results. It is for one graph under many configs, on a CPU."""
    return x.is_cpu and len(graphs.sizes) == 1 and x.shape[1] > 1


def _activate(
    attention: "Attention", message: Tensor, residual: Tensor | None = None, drop: float = 0
) -> Tensor:
    """Return dropout(gelu(attention(message) + residual))."""
    if message.is_cpu and message.numel() > _FITS_IN_CACHE:
        return row_blocks.activate(attention, message, residual, drop)
    x = attention(message)
    if residual is not None:
        x = x + residual
    return dropout(gelu(x), drop)


class Attention(nn.Module):
    """It gates the channels. If `across` configs, it puts x * softmax(x / T) beside x."""

    def __init__(self, width: int, *, across: bool) -> None:
        super().__init__()
        self.output_width = 2 * width if across else width
        self.gate = layers.ChannelGate(width, max(width // _GATE_REDUCTION, 1))
        self.temperature = nn.Parameter(torch.tensor(0.5)) if across else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.gate(x)
        if self.temperature is None:
            return x
        weights = torch.softmax(x * self.temperature.reciprocal(), dim=1)
        return torch.cat([x, x * weights], dim=-1)


class StemBlock(nn.Module):
    """A block without messages."""

    def __init__(self, fan_in: int, inner_width: int, *, across: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(fan_in, inner_width)
        self.attention = Attention(inner_width, across=across)

    def forward(self, x: Tensor, graphs: Graphs, per_config: Tensor | None = None) -> Tensor:
        """With `per_config`, `x` is the (rows, k) that all configs have in common."""
        if per_config is None:
            x = self.linear(x)
        else:
            x = layers.apply_to_joined(self.linear, x, per_config)
        return _activate(self.attention, instance_norm(x, graphs))


class GraphBlock(nn.Module):
    """A block of mean SAGE, with messages from consumers only."""

    def __init__(self, width: int, inner_width: int, drop: float, *, across: bool) -> None:
        super().__init__()
        self.dropout = drop
        self.own = nn.Linear(width, inner_width)  # for the node's own vector
        self.heard = nn.Linear(width, inner_width, bias=False)  # for its consumers'
        self.attention = Attention(inner_width, across=across)

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        normed = instance_norm(x, graphs)
        message = self.own(normed).add_(graphs.from_consumers.multiply(self.heard(normed)))
        drop = self.dropout if self.training else 0
        return _activate(self.attention, message, residual=x, drop=drop)


class _TGraph(Network[Any]):
    """The trunk. `config_width` columns join a node's features under each config."""

    def __init__(
        self, settings: Settings, inputs: Inputs, *, config_width: int, across: bool
    ) -> None:
        super().__init__(inputs)
        self.settings = settings
        self.across = across
        # Attention across configs doubles the channels, so the layers before it make only half.
        inner_width = max(settings.width // 2, 1) if across else settings.width
        self.width = 2 * inner_width if across else inner_width
        self.opcode = nn.Embedding(_OPCODES, _OPCODE_SIZE)
        self.axes = layers.LayoutEmbedding(_AXIS_SIZE)
        fan_in = inputs.node_width + _OPCODE_SIZE + MAX_RANK * _AXIS_SIZE + config_width
        stem = [
            StemBlock(fan_in, inner_width, across=across),
            StemBlock(self.width, inner_width, across=across),
        ]
        self.blocks = nn.ModuleList(stem)
        for _ in range(_ROUNDS):
            self.blocks.append(GraphBlock(self.width, inner_width, settings.dropout, across=across))
        for block in stem:
            nn.init.xavier_normal_(block.linear.weight)
            nn.init.constant_(block.linear.bias, _STEM_BIAS)

    def embed_nodes(self, graphs: Graphs) -> Tensor:
        opcode = self.opcode(graphs.opcode % _OPCODES)
        layout = self.axes(graphs.node_layout)
        return torch.cat([self.node_scaler(graphs.node_columns), opcode, layout], dim=-1)


class TGraphLayout(_TGraph):
    gains_from_bfloat16 = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(
            settings,
            inputs,
            config_width=LAYOUT_WIDTH * _AXIS_SIZE + len(inputs.config_columns),
            across=settings.has_attention(inputs.collection),
        )
        self.head = nn.Linear(self.width, 1)
        self.passes = settings.shuffles if self.across else 1

    def forward(self, batch: Layouts) -> Tensor:
        tensors = _TENSORS_IN_TRAINING_ON_GPU if batch.sites.is_cuda else _TENSORS_IN_TRAINING
        values = tensors * self.width
        if not self.across:
            return run_in_microbatches(self._score, batch, values, self.memory)
        needed_bytes = 4 * values * len(batch.graphs.opcode) * batch.site_slots.shape[1]
        return self._score(batch, recompute=needed_bytes > self.memory)

    def _score(self, batch: Layouts, *, recompute: bool = False) -> Tensor:
        x = self.run(self._run_first_block, batch, recompute=recompute)
        for block in self.blocks[1:]:
            x = self.run(block, x, batch.graphs, recompute=recompute)
        return layers.apply_head(self.head, batch.graphs.mean(x)[0])

    def _run_first_block(self, batch: Layouts) -> Tensor:
        layouts = self.axes.embed_by_product(
            batch.on_nodes(batch.site_slots, layers.NOT_CONFIGURABLE)
        )
        columns = batch.on_nodes(self.config_scaler(batch.site_columns), 0)
        per_config = torch.cat([layouts, columns], dim=-1)
        x: Tensor = self.blocks[0](self.embed_nodes(batch.graphs), batch.graphs, per_config)
        return x

    def collator(self) -> LayoutCollator:
        footprint = Footprint(per_node_and_config=_TENSORS_IN_SCORING * self.width)
        if not self.across:
            return LayoutCollator(self.device, footprint, self.settings.field)
        return ShufflingCollator(
            device=self.device,
            footprint=footprint,
            field=self.settings.field,
            batch_size=self.settings.score_batch,
            shuffles=self.passes,
        )


@dataclass(frozen=True)
class ShufflingCollator(LayoutCollator):
    """With attention a score depends on its batch, so several shuffles are summed.

    Those batches are part of the method: the memory budget does not shrink them.
    """

    batch_size: int
    shuffles: int

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Layouts]]:
        rng = np.random.default_rng(0)
        config_count = len(example.configs)
        batch_count = math.ceil(config_count / self.batch_size)
        for _ in range(self.shuffles):
            for rows in np.array_split(rng.permutation(config_count), batch_count):
                yield rows, self.collate([example.take(rows)], memory)


class TGraphTile(_TGraph):
    """The trunk runs once per kernel, and each config joins its pooled vector.

    So the blocks' attention is over a batch of one, and no config's score depends on another's.
    """

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs, config_width=0, across=settings.has_attention(None))

        def activation() -> nn.Module:
            return nn.Sequential(nn.GELU(), nn.Dropout(settings.dropout))

        width = self.width
        self.config = layers.mlp(len(inputs.config_columns), width, width, between=activation)
        self.head = layers.mlp(3 * width, width, width, 1, between=activation)

    def forward(self, batch: Kernels) -> Tensor:
        x = self.embed_nodes(batch.graphs)[:, None]
        for block in self.blocks:
            x = self.run(block, x, batch.graphs)
        pooled = torch.cat([batch.graphs.mean(x), batch.graphs.max(x)], dim=-1)[:, 0]
        kernel = pooled.index_select(0, batch.kernel)
        config = self.config(self.config_scaler(batch.config_columns))
        return layers.apply_head(self.head, torch.cat([kernel, config], dim=-1))

    def collator(self) -> KernelCollator:
        return KernelCollator(self.device, Footprint(per_config=8 * self.width))


MODEL = Model(Settings, build, ["shuffles", "score_batch", "deduplicate"], passes="shuffles")
