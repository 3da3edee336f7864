"""`model=gst`: the network that Graph Segment Training's authors ran on TpuGraphs.

segment_training.py has the method. Tensors are (rows, configs, channels). A row is a node, or with
`deduplicate` a class of identical nodes of one segment.

With `experiment=paper_gst`, ours departs from theirs in that:

- Identical nodes share a dropout mask, unless `model.deduplicate=false`.
- The L2 penalty is on the matrices alone, and not on biases.
- It trains for 1,000 epochs, where their config allows 20,000.
- It has no tile network of its own, so kernels get the baseline's at width 256.
- `model.partitioner=metis` and `model.head_finetune` are from the paper, and off as in their code.
"""

from dataclasses import fields
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.models.dense_batch import Graphs, Layouts, ReceptiveField
from pipeline.models.layers import apply_to_joined, mlp, opcode_embedding
from pipeline.models.network import Footprint, Inputs, Model, Network
from pipeline.models.published import baseline
from pipeline.models.published.segment_training import Method, SegmentTraining
from pipeline.support.settings import PositiveCount, ProperFraction, settings

_OPCODE_SIZE = 128
_MAPPED_SIZE = 128
_INITIAL_EMPHASIS = 100.0


@settings
class Settings(Method):
    width: PositiveCount
    rounds: PositiveCount
    dropout: ProperFraction
    attention: Literal[False]
    deduplicate: bool


def build(settings: Settings, inputs: Inputs) -> Network[Any]:
    if inputs.kind == "layout":
        return GstLayout(settings, inputs)
    baseline_settings = baseline.Settings(  # a kernel is smaller than a segment
        width=settings.width,
        rounds=settings.rounds,
        convolution="sage",
        join="early",
        segment_size=settings.segment_size,
        attention=False,
        deduplicate=False,
    )
    return baseline.build(baseline_settings, inputs)


def _values_in_training(settings: Settings) -> int:
    """Return about how many floats training keeps for each node and config."""
    return _MAPPED_SIZE + (7 + 2 * settings.rounds) * settings.width


class MeanSage(nn.Module):
    """Messages come from consumers only. As in the authors' code, no activation follows."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width, bias=False)  # for the node's own vector
        self.heard = nn.Linear(width, width)  # for the mean of its consumers' vectors

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        summed: Tensor = self.own(x) + self.heard(graphs.from_consumers @ x)
        return summed


class _UnitRelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return normalize(torch.relu(x), dim=-1)


class GstLayout(SegmentTraining):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        width = settings.width
        per_config = len(inputs.config_columns) + LAYOUT_WIDTH
        self.method = settings
        self.footprint = Footprint(per_node_and_config=_values_in_training(settings))
        if settings.deduplicate:
            self.field = ReceptiveField("from_consumers", settings.rounds)
        self.opcode = opcode_embedding(_OPCODE_SIZE)
        self.opcode_emphasis = nn.Parameter(torch.tensor([_INITIAL_EMPHASIS]))
        self.config_emphasis = nn.Parameter(torch.full([per_config], _INITIAL_EMPHASIS))
        self.map = nn.Linear(inputs.node_width + MAX_RANK + _OPCODE_SIZE + per_config, _MAPPED_SIZE)
        self.stem = nn.Sequential(
            nn.Linear(_MAPPED_SIZE, width), nn.Dropout(settings.dropout), nn.PReLU()
        )
        self.rounds = nn.ModuleList(MeanSage(width) for _ in range(settings.rounds))
        self.head = mlp(width, width, 1, between=_UnitRelu)

    def node_vectors(self, segment: Layouts) -> Tensor:
        graphs = segment.graphs
        embeddings = self.opcode.weight.renorm(p=2, dim=0, maxnorm=1)
        opcode = embeddings[graphs.opcode] * self.opcode_emphasis
        columns = self.node_scaler(graphs.node_columns)
        nodes = torch.cat([columns, graphs.node_layout, opcode], dim=-1)
        config = torch.cat([segment.site_slots, self.config_scaler(segment.site_columns)], dim=-1)
        x = apply_to_joined(self.map, nodes, segment.on_nodes(config * self.config_emphasis, 0))
        x = normalize(self.stem(x), dim=-1)
        for layer in self.rounds:
            x = self.run(layer, x, graphs)
        return x


_LAYOUT_ONLY = [*(field.name for field in fields(Method)), "dropout", "deduplicate"]
MODEL = Model(Settings, build, _LAYOUT_ONLY)
