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
    in_microbatches,
)
from pipeline.models.network import Footprint, Inputs, Model, Network
from pipeline.models.published import row_blocks
from pipeline.support.arrays import Ints
from pipeline.support.settings import PositiveCount, ProperFraction, settings

_OPCODE_SIZE, _AXIS_SIZE, _GATE_REDUCTION = 16, 4, 8
_OPCODES = 120  # one row short, as the published parameter count implies: `tan` reads as unknown
_STEM_BIAS, _ROUNDS = 0.01, 2
# The tensors of the full width that are alive at once.
_WHEN_SCORING, _WHEN_TRAINING = 6, 9
_FITS_IN_CACHE = 2**20  # values; on fewer, plain torch is the faster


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

    def attends(self, collection: str | None) -> bool:
        search = collection and COLLECTIONS[collection].search
        return self.attention is True or (self.attention == "default" and search != "random")


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (TGraphLayout if inputs.kind == "layout" else TGraphTile)(options, inputs)


def instance_norm(x: Tensor, graphs: Graphs) -> Tensor:
    """Each channel of each config, standardised over its graph."""
    if _in_row_blocks(x, graphs):
        return row_blocks.instance_norm(x, graphs.shares)
    centred = x - graphs.mean(x)[graphs.graph]
    return centred * (graphs.mean(centred.square()) + row_blocks.EPSILON).rsqrt()[graphs.graph]


def _activated(
    attention: "Attention", message: Tensor, residual: Tensor | None = None, drop: float = 0
) -> Tensor:
    if message.is_cpu and message.numel() > _FITS_IN_CACHE:
        return row_blocks.activate(attention, message, residual, drop)
    attended = attention(message)
    return dropout(gelu(attended if residual is None else attended + residual), drop)


def _in_row_blocks(x: Tensor, graphs: Graphs) -> bool:
    """The faster form has the same results. It is for one graph under many configs, on a CPU."""
    return x.is_cpu and len(graphs.sizes) == 1 and x.shape[1] > 1


class Attention(nn.Module):
    """A channel gate; then, if `across`, x beside x * softmax over the batch's configs of x / T."""

    def __init__(self, width: int, *, across: bool) -> None:
        super().__init__()
        self.width = width * (1 + across)  # of its output
        self.gate = layers.ChannelGate(width, max(width // _GATE_REDUCTION, 1))
        self.temperature = nn.Parameter(torch.tensor(0.5)) if across else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.gate(x)
        if self.temperature is None:
            return x
        return torch.cat([x, x * torch.softmax(x * self.temperature.reciprocal(), dim=1)], dim=-1)


class StemBlock(nn.Module):
    def __init__(self, fan_in: int, emitted: int, *, across: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(fan_in, emitted)
        self.attention = Attention(emitted, across=across)

    def forward(self, x: Tensor, graphs: Graphs, per_config: Tensor | None = None) -> Tensor:
        """With `per_config`, `x` is the (rows, k) that all configs have in common."""
        x = self.linear(x) if per_config is None else layers.of_joined(self.linear, x, per_config)
        return _activated(self.attention, instance_norm(x, graphs))


class GraphBlock(nn.Module):
    """Mean SAGE, with messages from consumers only."""

    def __init__(self, width: int, emitted: int, drop: float, *, across: bool) -> None:
        super().__init__()
        self.dropout = drop
        self.own = nn.Linear(width, emitted)
        self.heard = nn.Linear(width, emitted, bias=False)
        self.attention = Attention(emitted, across=across)

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        normed = instance_norm(x, graphs)
        message = self.own(normed).add_(graphs.from_consumers.times(self.heard(normed)))
        return _activated(self.attention, message, x, self.dropout * self.training)


class _TGraph(Network[Any]):
    def __init__(self, options: Settings, inputs: Inputs, joined: int, *, across: bool) -> None:
        super().__init__(inputs)
        self.options, self.across = options, across
        emitted = max(options.width // 2, 1) if across else options.width
        self.width = width = 2 * emitted if across else emitted
        self.opcode = nn.Embedding(_OPCODES, _OPCODE_SIZE)
        self.axes = layers.LayoutEmbedding(_AXIS_SIZE)
        fan_in = inputs.node_width + _OPCODE_SIZE + MAX_RANK * _AXIS_SIZE + joined
        stem = [StemBlock(size, emitted, across=across) for size in (fan_in, width)]
        rounds = [
            GraphBlock(width, emitted, options.dropout, across=across) for _ in range(_ROUNDS)
        ]
        self.blocks = nn.ModuleList([*stem, *rounds])
        for block in stem:
            nn.init.xavier_normal_(block.linear.weight)
            nn.init.constant_(block.linear.bias, _STEM_BIAS)

    def nodes(self, graphs: Graphs) -> Tensor:
        embedded = self.opcode(graphs.opcode % _OPCODES), self.axes(graphs.node_layout)
        return torch.cat([self.node_scaler(graphs.node_columns), *embedded], dim=-1)


class TGraphLayout(_TGraph):
    gains_from_bfloat16_on_cpu = True

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        joined = LAYOUT_WIDTH * _AXIS_SIZE + len(inputs.config_columns)
        super().__init__(options, inputs, joined, across=options.attends(inputs.collection))
        self.head = nn.Linear(self.width, 1)
        self.passes = options.shuffles if self.across else 1

    def forward(self, batch: Layouts) -> Tensor:
        values = _WHEN_TRAINING * self.width
        if not self.across:
            return in_microbatches(self._scores, batch, values, self.memory)
        needed = 4 * values * len(batch.graphs.opcode) * batch.site_slots.shape[1]
        return self._scores(batch, recompute=needed > self.memory)

    def _scores(self, batch: Layouts, *, recompute: bool = False) -> Tensor:
        x = self.run(self._first_block, batch, recompute=recompute)
        for block in self.blocks[1:]:
            x = self.run(block, x, batch.graphs, recompute=recompute)
        return layers.scores_of(self.head, batch.graphs.mean(x)[0])

    def _first_block(self, batch: Layouts) -> Tensor:
        slots = self.axes.by_product(batch.on_nodes(batch.site_slots, layers.NOT_CONFIGURABLE))
        columns = batch.on_nodes(self.config_scaler(batch.site_columns), 0)
        per_config = torch.cat([slots, columns], dim=-1)
        x: Tensor = self.blocks[0](self.nodes(batch.graphs), batch.graphs, per_config)
        return x

    def collator(self) -> LayoutCollator:
        common = self.device, Footprint(0, _WHEN_SCORING * self.width), self.options.field
        if self.across:
            return ShufflingCollator(*common, self.options.score_batch, self.passes)
        return LayoutCollator(*common)


@dataclass(frozen=True)
class ShufflingCollator(LayoutCollator):
    """With attention a score depends on its batch, so several shuffles are summed.

    Those batches are part of the method: the memory budget does not shrink them.
    """

    batch: int
    shuffles: int

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Layouts]]:
        count, rng = len(example.configs), np.random.default_rng(0)
        batches = -(-count // self.batch)
        for _ in range(self.shuffles):
            for rows in np.array_split(rng.permutation(count), batches):
                yield rows, self.collate([example.take(rows)], memory)


class TGraphTile(_TGraph):
    """The trunk runs once per kernel, and each config joins its pooled vector.

    So the blocks' attention is over a batch of one, and no config's score depends on another's.
    """

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, 0, across=options.attends(None))

        def activation() -> nn.Module:
            return nn.Sequential(nn.GELU(), nn.Dropout(options.dropout))

        width = self.width
        self.config = layers.mlp(len(inputs.config_columns), width, width, between=activation)
        self.head = layers.mlp(3 * width, width, width, 1, between=activation)

    def forward(self, batch: Kernels) -> Tensor:
        x = self.nodes(batch.graphs)[:, None]
        for block in self.blocks:
            x = self.run(block, x, batch.graphs)
        pooled = torch.cat([batch.graphs.mean(x), batch.graphs.max(x)], dim=-1)[:, 0]
        config = self.config(self.config_scaler(batch.config_columns))
        return layers.scores_of(self.head, torch.cat([pooled[batch.kernel], config], dim=-1))

    def collator(self) -> KernelCollator:
        return KernelCollator(self.device, Footprint(8 * self.width))


MODEL = Model(Settings, build, ["shuffles", "score_batch", "deduplicate"], passes="shuffles")
