"""The published models as older bundles hold them, where those depart from their papers.

Their tensors are (nodes, configs, channels).
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.models.dense_batch import (
    Graphs,
    KernelCollator,
    Kernels,
    LayoutCollator,
    Layouts,
    collate_layouts,
)
from pipeline.models.layers import mlp, opcode_embedding
from pipeline.models.network import Footprint, Inputs, Network
from pipeline.models.published.segment_training import Method, SegmentCollator, Segmented
from pipeline.models.registry import ModelSpec, model_settings

_OPCODE_SIZE = 32


def early_published(spec: ModelSpec) -> Network[Any]:
    name, inputs, options = spec.model["name"], spec.inputs, model_settings(spec.model)
    if name == "tgraph":  # its tile network's config MLP ended in an activation
        network: Any = spec.build()
        network.config.append(nn.GELU())
        return network
    if name == "baseline":
        design = BaselineLayout if inputs.kind == "layout" else BaselineTile
        return design(inputs, options.width, options.rounds, options.convolution, options.join)
    if inputs.kind == "tile":
        return BaselineTile(inputs, options.width, options.rounds, "sage", "early")
    return SegmentedLayout(options, inputs, options.width, options.rounds)


class GraphLayer(nn.Module):
    """SAGE: relu(W [x, operands' mean, consumers' mean]). GCN: relu(W (the mean of those))."""

    def __init__(self, fan_in: int, width: int, convolution: str) -> None:
        super().__init__()
        self.separate = convolution == "sage"
        self.linear = nn.Linear(fan_in, 3 * width if self.separate else width)

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        x = self.linear(x)
        own, sent_on, sent_back = x.chunk(3, dim=-1) if self.separate else [x / 3] * 3
        return torch.relu(own + graphs.from_operands @ sent_on + graphs.from_consumers @ sent_back)


class Trunk(Network[Any]):
    """An opcode embedding beside the features, and a stack of graph layers."""

    def __init__(
        self, inputs: Inputs, width: int, rounds: int, convolution: str, join: str
    ) -> None:
        super().__init__(inputs)
        self.config_width = len(inputs.config_columns) + LAYOUT_WIDTH * (inputs.kind == "layout")
        self.early = join == "early"
        self.footprint = Footprint(0, 8 * width + inputs.node_width, padded=True)
        self.opcode = opcode_embedding(_OPCODE_SIZE)
        fan_in = inputs.node_width + _OPCODE_SIZE + MAX_RANK + self.config_width * self.early
        widths = [fan_in, *[width] * rounds]
        self.layers = nn.ModuleList(GraphLayer(*pair, convolution) for pair in pairwise(widths))

    def encode(self, graphs: Graphs, config: Tensor) -> Tensor:
        """(nodes, configs, width), from (nodes, configs, k) config features. Late, configs is 1."""
        columns = self.node_scaler(graphs.node_columns)
        x = torch.cat([columns, self.opcode(graphs.opcode), graphs.node_layout], dim=-1)[:, None]
        if self.early:
            x = torch.cat([x.expand(-1, config.shape[1], -1), config], dim=-1)
        for layer in self.layers:
            x = layer(x, graphs)
        return x

    def site_features(self, batch: Layouts) -> Tensor:
        """(sites, configs, k), all 0 where a layout is left to the compiler."""
        return torch.cat([batch.site_slots + 1, self.config_scaler(batch.site_columns)], dim=-1)


class BaselineLayout(Trunk):
    """Joined late, a config meets the vectors of the configurable nodes, just before pooling."""

    def __init__(self, inputs: Inputs, width: int, *design: Any) -> None:
        super().__init__(inputs, width, *design)
        self.late = None if self.early else nn.Linear(width + self.config_width, width)
        self.head = mlp(2 * width, width, 1)

    def forward(self, batch: Layouts) -> Tensor:
        config = self.site_features(batch)
        x = self.encode(batch.graphs, batch.on_nodes(config, 0))
        if self.late:
            x = x.expand(-1, config.shape[1], -1)
            joined = torch.relu(self.late(torch.cat([x[batch.sites], config], dim=-1)))
            x = x.index_copy(0, batch.sites, joined.to(x.dtype))
        scores: Tensor = self.head(torch.cat([x.sum(dim=0), x.mean(dim=0)], dim=-1)).squeeze(-1)
        return scores

    def collator(self) -> LayoutCollator:
        return LayoutCollator(self.device, self.footprint, None)


class BaselineTile(Trunk):
    def __init__(self, inputs: Inputs, width: int, *design: Any) -> None:
        super().__init__(inputs, width, *design)
        late = 0 if self.early else self.config_width
        self.head = mlp(2 * width + late, width, 1)

    def forward(self, batch: Kernels) -> Tensor:
        graphs, config = batch.graphs, self.config_scaler(batch.config_columns)
        x = self.encode(graphs, batch.on_nodes(config) if self.early else config)
        pooled = torch.cat([graphs.sum(x), graphs.mean(x)], dim=-1)
        pooled = pooled[batch.kernel, batch.place * self.early]
        scores: Tensor = self.head(pooled if self.early else torch.cat([pooled, config], dim=-1))
        return scores.squeeze(-1)

    def collator(self) -> KernelCollator:
        return KernelCollator(self.device, self.footprint)


class SegmentedLayout(Trunk):
    """A graph's score is the sum of its segments'. Each piece of a graph is one segment."""

    def __init__(self, method: Method, inputs: Inputs, width: int, rounds: int) -> None:
        super().__init__(inputs, width, rounds, "sage", "early")
        self.method, self.head = method, mlp(width, width, 1)

    def forward(self, piece: Segmented) -> Tensor:
        batch = collate_layouts(self.device, piece.example, (piece.segment == piece.wanted) - 1)
        x = self.encode(batch.graphs, batch.on_nodes(self.site_features(batch), 0))
        scores: Tensor = self.head(normalize(x.amax(dim=0) + batch.graphs.mean(x)[0], dim=-1))
        return scores.squeeze(-1)

    def collator(self) -> SegmentCollator:
        return SegmentCollator(self.device, self.footprint, self.method)
