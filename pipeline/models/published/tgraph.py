"""`model=tgraph`: the competition's winner (arXiv 2405.16623), as published.

Tensors are (nodes, configs, channels), so that a sparse product serves all configs at once.

Instance norm, channel gates, SAGE, attention across a batch's configs, and ten shuffles at test
time. The layout network has the published 215,013 parameters. With `experiment=winner`, ours
departs from theirs in that:

- It has five seeds on the official split, where they dropped weak folds by hand.
- Their tile script turns attention on, but the trunk runs once per kernel. We read that as
  attention over a batch of one, which changes only the blocks' widths.
- 64 configs per tile step are our choice, and training on a CPU is in float32.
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
from pipeline.models.dense_batch import Graphs, KernelCollator, Kernels, LayoutCollator, Layouts
from pipeline.models.layers import NOT_CONFIGURABLE, ChannelGate, LayoutEmbedding, mlp
from pipeline.models.network import Footprint, Inputs, Load, Model, Network
from pipeline.models.published.microbatches import in_microbatches, microbatch_bytes
from pipeline.support.arrays import Ints
from pipeline.support.settings import PositiveCount, ProperFraction, settings

_OPCODE_SIZE, _AXIS_SIZE, _GATE_REDUCTION, _EPSILON = 16, 4, 8, 1e-5
_OPCODES = 120  # one row short, as the published parameter count implies: `tan` reads as unknown
_STEM_BIAS = 0.01
# The tensors of the full width that are alive at once.
_WHEN_SCORING, _WHEN_RECOMPUTING, _WHEN_TRAINING = 6, 14, 30


@settings
class Settings:
    width: PositiveCount
    attention: bool | Literal["default"]
    dropout: ProperFraction
    shuffles: PositiveCount
    score_batch: PositiveCount
    revision: Literal[1, 2] = 1  # 1 is in legacy/networks.py

    def attends(self, collection: str | None) -> bool:
        search = collection and COLLECTIONS[collection].search
        return self.attention is True or (self.attention == "default" and search != "random")


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (TGraphLayout if inputs.kind == "layout" else TGraphTile)(options, inputs)


def least_bytes(options: Settings, load: Load) -> int:
    """Attention joins a batch's configs and the norm joins its nodes, so it cannot be cut."""
    if not options.attends(load.collection):
        return microbatch_bytes(
            load.nodes, max(load.trained, load.scored), _WHEN_TRAINING * options.width
        )
    scored = min(load.scored, options.score_batch)
    tensors = max(_WHEN_RECOMPUTING * load.trained, _WHEN_SCORING * scored)
    return 4 * tensors * load.nodes * options.width


def instance_norm(x: Tensor, graphs: Graphs) -> Tensor:
    """Standardise each channel of each config over its graph's nodes."""
    if len(graphs.sizes) == 1 and len(x) > 1:  # the fused kernel, with configs as more channels
        return nn.functional.batch_norm(x.flatten(1), None, None, training=True).view_as(x)
    centred = x - graphs.mean(x)[graphs.graph]
    return centred * (graphs.mean(centred.square()) + _EPSILON).rsqrt()[graphs.graph]


class Attention(nn.Module):
    """A channel gate; then, if `across`, x beside x * softmax over the batch's configs of x / T."""

    def __init__(self, width: int, *, across: bool) -> None:
        super().__init__()
        self.gate = ChannelGate(width, max(width // _GATE_REDUCTION, 1))
        self.temperature = nn.Parameter(torch.tensor(0.5)) if across else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.gate(x)
        if self.temperature is None:
            return x
        return torch.cat([x, x * torch.softmax(x / self.temperature, dim=1)], dim=-1)


class StemBlock(nn.Module):
    def __init__(self, fan_in: int, emitted: int, *, across: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(fan_in, emitted)
        self.attention = Attention(emitted, across=across)

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        return gelu(self.attention(instance_norm(self.linear(x), graphs)))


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
        message = self.own(normed) + graphs.from_consumers @ self.heard(normed)
        return dropout(gelu(self.attention(message) + x), self.dropout, self.training)


class _TGraph(Network[Any]):
    def __init__(self, options: Settings, inputs: Inputs, joined: int, *, across: bool) -> None:
        super().__init__(inputs)
        self.options, self.across = options, across
        emitted = max(options.width // 2, 1) if across else options.width
        self.width = width = 2 * emitted if across else emitted
        self.opcode = nn.Embedding(_OPCODES, _OPCODE_SIZE)
        self.axes = LayoutEmbedding(_AXIS_SIZE)
        fan_in = inputs.node_width + _OPCODE_SIZE + MAX_RANK * _AXIS_SIZE + joined
        stem = [StemBlock(size, emitted, across=across) for size in (fan_in, width)]
        rounds = [GraphBlock(width, emitted, options.dropout, across=across) for _ in range(2)]
        self.blocks = nn.ModuleList([*stem, *rounds])
        for block in stem:
            nn.init.xavier_normal_(block.linear.weight)
            nn.init.constant_(block.linear.bias, _STEM_BIAS)

    def nodes(self, graphs: Graphs) -> Tensor:
        embedded = self.opcode(graphs.opcode % _OPCODES), self.axes(graphs.node_layout)
        return torch.cat([self.node_scaler(graphs.node_columns), *embedded], dim=-1)


class TGraphLayout(_TGraph):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        joined = LAYOUT_WIDTH * _AXIS_SIZE + len(inputs.config_columns)
        super().__init__(options, inputs, joined, across=options.attends(inputs.collection))
        self.head = nn.Linear(self.width, 1)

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
        scores: Tensor = self.head(x.mean(dim=0)).squeeze(-1)
        return scores

    def _first_block(self, batch: Layouts) -> Tensor:
        slots = self.axes(batch.on_nodes(batch.site_slots, NOT_CONFIGURABLE))
        columns = batch.on_nodes(self.config_scaler(batch.site_columns), 0)
        nodes = self.nodes(batch.graphs)[:, None].expand(-1, slots.shape[1], -1)
        x: Tensor = self.blocks[0](torch.cat([nodes, slots, columns], dim=-1), batch.graphs)
        return x

    def collator(self) -> LayoutCollator:
        common = self.device, Footprint(0, _WHEN_SCORING * self.width)
        return ShufflingCollator(*common, self.options) if self.across else LayoutCollator(*common)


@dataclass(frozen=True)
class ShufflingCollator(LayoutCollator):
    """With attention a score depends on its batch, so several shuffles are summed.

    Those batches are part of the method: the memory budget does not shrink them.
    """

    options: Settings

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Layouts]]:
        count, rng = len(example.configs), np.random.default_rng(0)
        batches = -(-count // self.options.score_batch)
        for _ in range(self.options.shuffles):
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

        width, self.activation = self.width, activation()
        self.config = mlp(len(inputs.config_columns), width, width, between=activation)
        self.head = mlp(3 * width, width, width, 1, between=activation)

    def forward(self, batch: Kernels) -> Tensor:
        x = self.nodes(batch.graphs)[:, None]
        for block in self.blocks:
            x = self.run(block, x, batch.graphs)
        pooled = torch.cat([batch.graphs.mean(x), batch.graphs.max(x)], dim=-1)[:, 0]
        config = self.activation(self.config(self.config_scaler(batch.config_columns)))
        scores: Tensor = self.head(torch.cat([pooled[batch.kernel], config], dim=-1)).squeeze(-1)
        return scores

    def collator(self) -> KernelCollator:
        return KernelCollator(self.device, Footprint(8 * self.width))


MODEL = Model(Settings, build, ["shuffles", "score_batch"], least_bytes=least_bytes)
