"""`model=baseline`: the dataset paper's network (arXiv 2308.13490).

Tensors are (nodes, configs, channels). Config features join the nodes before the graph layers
(early), or the pooled vector after them (late).
"""

from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.models.footprint import Footprint
from pipeline.models.layers import mlp, opcode_embedding
from pipeline.models.network import Inputs, Network
from pipeline.models.whole import Graphs, KernelCollator, Kernels, LayoutCollator, Layouts
from pipeline.settings import PositiveCount, settings

_OPCODE_SIZE = 32


@settings
class Settings:
    width: PositiveCount
    rounds: PositiveCount
    convolution: Literal["sage", "gcn"]
    join: Literal["early", "late"]


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (BaselineLayout if inputs.kind == "layout" else BaselineTile)(options, inputs)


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

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.options = options
        self.config_width = len(inputs.config_columns) + LAYOUT_WIDTH * (inputs.kind == "layout")
        self.early = options.join == "early"
        self.footprint = Footprint(0, 8 * options.width + inputs.node_width, padded=True)
        self.opcode = opcode_embedding(_OPCODE_SIZE)
        fan_in = inputs.node_width + _OPCODE_SIZE + MAX_RANK + self.config_width * self.early
        widths = [fan_in, *[options.width] * options.rounds]
        self.layers = nn.ModuleList(
            GraphLayer(*pair, options.convolution) for pair in pairwise(widths)
        )

    def encode(self, graphs: Graphs, config: Tensor) -> Tensor:
        """(nodes, configs, width), from (nodes, configs, k) config features. Late, configs is 1."""
        columns = self.node_scaler(graphs.node_columns)
        x = torch.cat([columns, self.opcode(graphs.opcode), graphs.node_layout], dim=-1)[:, None]
        if self.early:
            x = torch.cat([x.expand(-1, config.shape[1], -1), config], dim=-1)
        for layer in self.layers:
            x = self.run(layer, x, graphs)
        return x

    def site_features(self, batch: Layouts) -> Tensor:
        """(sites, configs, k), all 0 where a layout is left to the compiler."""
        return torch.cat([batch.site_slots + 1, self.config_scaler(batch.site_columns)], dim=-1)


class BaselineLayout(Trunk):
    """Joined late, a config meets the vectors of the configurable nodes, just before pooling."""

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs)
        width = options.width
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
        return LayoutCollator(self.inputs.features, self.device, self.footprint)


class BaselineTile(Trunk):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs)
        late = 0 if self.early else self.config_width
        self.head = mlp(2 * options.width + late, options.width, 1)

    def forward(self, batch: Kernels) -> Tensor:
        graphs, config = batch.graphs, self.config_scaler(batch.config_columns)
        counts = torch.bincount(batch.kernel)
        first = counts.cumsum(dim=0) - counts
        place = torch.arange(len(config), device=self.device) - first[batch.kernel]
        if self.early:  # kernels with fewer configs than the longest are padded
            padded = config.new_zeros(len(counts), int(counts.max()), config.shape[1])
            x = self.encode(graphs, padded.index_put((batch.kernel, place), config)[graphs.graph])
        else:
            x = self.encode(graphs, config)
        pooled = torch.cat([graphs.sum(x), graphs.mean(x)], dim=-1)[
            batch.kernel, place * self.early
        ]
        scores: Tensor = self.head(pooled if self.early else torch.cat([pooled, config], dim=-1))
        return scores.squeeze(-1)

    def collator(self) -> KernelCollator:
        return KernelCollator(self.inputs.features, self.device, self.footprint)
