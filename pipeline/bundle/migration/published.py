"""The published models as older bundles hold them, where those depart from their papers.

Their tensors are (nodes, configs, channels).
"""

from typing import Any, NamedTuple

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


class Design(NamedTuple):
    width: int
    rounds: int
    convolution: str  # sage or gcn
    join: str  # whether config features join the nodes early or late


def build_early_published(spec: ModelSpec) -> Network[Any]:
    """Build the network that an older bundle's weights fit."""
    name = spec.model["name"]
    inputs = spec.inputs
    settings = model_settings(spec.model)
    if name == "tgraph":  # its tile network's config MLP ended in an activation
        network: Any = spec.build()
        network.config.append(nn.GELU())
        return network
    if name == "baseline":
        design = Design(settings.width, settings.rounds, settings.convolution, settings.join)
        network_class = BaselineLayout if inputs.kind == "layout" else BaselineTile
        return network_class(inputs, design)
    design = Design(settings.width, settings.rounds, convolution="sage", join="early")
    if inputs.kind == "tile":
        return BaselineTile(inputs, design)
    return SegmentedLayout(inputs, design, method=settings)


class GraphLayer(nn.Module):
    """SAGE is relu(W [x, operands' mean, consumers' mean]). GCN is relu(W (the mean of those))."""

    def __init__(self, fan_in: int, width: int, convolution: str) -> None:
        super().__init__()
        self.is_sage = convolution == "sage"
        self.linear = nn.Linear(fan_in, 3 * width if self.is_sage else width)

    def forward(self, x: Tensor, graphs: Graphs) -> Tensor:
        x = self.linear(x)
        if self.is_sage:
            to_self, to_consumers, to_operands = x.chunk(3, dim=-1)
        else:
            to_self = to_consumers = to_operands = x / 3
        return torch.relu(
            to_self + graphs.from_operands @ to_consumers + graphs.from_consumers @ to_operands
        )


class Trunk(Network[Any]):
    """It puts an opcode embedding beside the features, and applies a stack of graph layers."""

    def __init__(self, inputs: Inputs, design: Design) -> None:
        super().__init__(inputs)
        self.config_width = len(inputs.config_columns)
        if inputs.kind == "layout":
            self.config_width += LAYOUT_WIDTH
        self.joins_early = design.join == "early"
        values = 8 * design.width + inputs.node_width
        self.footprint = Footprint(per_node_and_config=values, padded=True)
        self.opcode = opcode_embedding(_OPCODE_SIZE)
        fan_in = inputs.node_width + _OPCODE_SIZE + MAX_RANK
        if self.joins_early:
            fan_in += self.config_width
        self.layers = nn.ModuleList([GraphLayer(fan_in, design.width, design.convolution)])
        for _ in range(design.rounds - 1):
            self.layers.append(GraphLayer(design.width, design.width, design.convolution))

    def encode(self, graphs: Graphs, config: Tensor) -> Tensor:
        """Return (nodes, configs, width) vectors for the (nodes, configs, k) config features.

        If those join late, they are not read here, and the result has one config.
        """
        columns = self.node_scaler(graphs.node_columns)
        x = torch.cat([columns, self.opcode(graphs.opcode), graphs.node_layout], dim=-1)[:, None]
        if self.joins_early:
            x = torch.cat([x.expand(-1, config.shape[1], -1), config], dim=-1)
        for layer in self.layers:
            x = layer(x, graphs)
        return x

    def site_features(self, batch: Layouts) -> Tensor:
        """Return (sites, configs, k) features, all 0 where a layout is left to the compiler."""
        return torch.cat([batch.site_slots + 1, self.config_scaler(batch.site_columns)], dim=-1)


class BaselineLayout(Trunk):
    """Joined late, a config meets the vectors of the configurable nodes, just before pooling."""

    def __init__(self, inputs: Inputs, design: Design) -> None:
        super().__init__(inputs, design)
        width = design.width
        self.late = None if self.joins_early else nn.Linear(width + self.config_width, width)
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
        return LayoutCollator(self.device, self.footprint, field=None)


class BaselineTile(Trunk):
    def __init__(self, inputs: Inputs, design: Design) -> None:
        super().__init__(inputs, design)
        late_width = 0 if self.joins_early else self.config_width
        self.head = mlp(2 * design.width + late_width, design.width, 1)

    def forward(self, batch: Kernels) -> Tensor:
        graphs = batch.graphs
        config = self.config_scaler(batch.config_columns)
        x = self.encode(graphs, batch.on_nodes(config) if self.joins_early else config)
        pooled = torch.cat([graphs.sum(x), graphs.mean(x)], dim=-1)  # (kernels, configs or 1, k)
        if self.joins_early:
            per_config = pooled[batch.kernel, batch.place]
        else:
            per_config = torch.cat([pooled[batch.kernel, 0], config], dim=-1)
        scores: Tensor = self.head(per_config)
        return scores.squeeze(-1)

    def collator(self) -> KernelCollator:
        return KernelCollator(self.device, self.footprint)


class SegmentedLayout(Trunk):
    """A graph's score is the sum of its segments'. Each piece of a graph is one segment."""

    def __init__(self, inputs: Inputs, design: Design, method: Method) -> None:
        super().__init__(inputs, design)
        self.method = method
        self.head = mlp(design.width, design.width, 1)

    def forward(self, piece: Segmented) -> Tensor:
        in_segment = piece.node_segment == piece.segments
        batch = collate_layouts(self.device, piece.example, included=in_segment)
        x = self.encode(batch.graphs, batch.on_nodes(self.site_features(batch), 0))
        scores: Tensor = self.head(normalize(x.amax(dim=0) + batch.graphs.mean(x)[0], dim=-1))
        return scores.squeeze(-1)

    def collator(self) -> SegmentCollator:
        return SegmentCollator(self.device, self.footprint, self.method)
