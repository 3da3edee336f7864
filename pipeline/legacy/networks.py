"""Earlier values of `model.revision`: the networks that bundles of formats 1 and 2 hold.

The published ones depart from their papers. Their tensors are (nodes, configs, channels).
"""

import zlib
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.features.copies import COPY_WIDTH
from pipeline.features.example import Example
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.models.dense_batch import Graphs, KernelCollator, Kernels, LayoutCollator, Layouts
from pipeline.models.gnn import network as gnn
from pipeline.models.gnn.batch import CopyStates, StateCollator
from pipeline.models.gnn.dedup import Indexer
from pipeline.models.gnn.prior import COPY_TERMS, node_sizes
from pipeline.models.gnn.settings import Settings
from pipeline.models.layers import mlp, opcode_embedding
from pipeline.models.network import Footprint, Inputs, Network
from pipeline.models.published import baseline, gst, tgraph
from pipeline.models.published.segment_training import Method, SegmentTraining
from pipeline.support.arrays import Floats
from pipeline.support.settings import settings

_OPCODE_SIZE = 32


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
            x = self.run(layer, x, graphs)
        return x

    def site_features(self, batch: Layouts) -> Tensor:
        """(sites, configs, k), all 0 where a layout is left to the compiler."""
        return torch.cat([batch.site_slots + 1, self.config_scaler(batch.site_columns)], dim=-1)


class BaselineLayout(Trunk):
    """Joined late, a config meets the vectors of the configurable nodes, just before pooling."""

    def __init__(
        self, inputs: Inputs, width: int, rounds: int, convolution: str, join: str
    ) -> None:
        super().__init__(inputs, width, rounds, convolution, join)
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
    def __init__(
        self, inputs: Inputs, width: int, rounds: int, convolution: str, join: str
    ) -> None:
        super().__init__(inputs, width, rounds, convolution, join)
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


class SegmentedLayout(Trunk, SegmentTraining):
    def __init__(self, method: Method, inputs: Inputs, width: int, rounds: int) -> None:
        super().__init__(inputs, width, rounds, "sage", "early")
        self.method, self.head = method, mlp(width, width, 1)

    def node_vectors(self, segment: Layouts) -> Tensor:
        return self.encode(segment.graphs, segment.on_nodes(self.site_features(segment), 0))


def _baseline(options: baseline.Settings, inputs: Inputs) -> Network[Any]:
    network = BaselineLayout if inputs.kind == "layout" else BaselineTile
    return network(inputs, options.width, options.rounds, options.convolution, options.join)


def _gst(options: gst.Settings, inputs: Inputs) -> Network[Any]:
    if inputs.kind == "tile":
        return BaselineTile(inputs, options.width, options.rounds, "sage", "early")
    return SegmentedLayout(options, inputs, options.width, options.rounds)


def _tgraph(options: tgraph.Settings, inputs: Inputs) -> Network[Any]:
    """The tile network's config MLP ends in an activation.

    Revision 1 also has torch's own initialisation; for tile, no attention or dropout after pooling.
    """
    if options.revision == 1 and inputs.kind == "tile":
        options = replace(options, attention=False)
    network = tgraph.build(options, inputs)
    if isinstance(network, tgraph.TGraphTile):
        network.config.extend([nn.GELU(), nn.Dropout(options.dropout)])
    for module in network.modules() if options.revision == 1 else []:
        if isinstance(module, tgraph.StemBlock):
            module.linear.reset_parameters()
        if isinstance(module, nn.Dropout):
            module.p = 0
    return network


@settings
class SharedSettings(Settings):
    revision: int = 1
    shapes: tuple[int, ...] = ()  # checksums of the sites that it trained on


class ShapeShrunkGnn(gnn.LayoutGnn):
    """Its copy head reads an edge's own columns. A graph has one strength, by its exact shapes."""

    options: SharedSettings

    def __init__(self, options: SharedSettings, inputs: Inputs) -> None:
        super().__init__(options, inputs)
        if options.has_prior:
            self.copies = _EdgeColumns()  # type: ignore[assignment]
            self.heads[-1] = mlp(COPY_WIDTH, 32, 32, COPY_TERMS)

    def collator(self) -> StateCollator:
        return _OutputsJudgedAlone(**vars(super().collator()))

    def site_strengths(self, example: Example) -> Floats:
        shape, work = example.sites.tensors.shape, node_sizes(example)[example.layouts.nodes]
        sizes = np.sort(shape.prod(axis=-1), axis=1)
        facts = np.column_stack([example.sites.opcode, sizes, shape[:, 0]]).astype("<f8", order="C")
        seen = np.isin([zlib.crc32(row) for row in facts], self.options.shapes)
        strengths = super().site_strengths(example)
        return strengths + (1 - strengths) * np.average(seen, weights=work)


class _OutputsJudgedAlone(StateCollator):
    """The branch with messages finds its own evidence of a search, from the output layouts."""

    def indexers(self, example: Example) -> list[Indexer]:
        sending, alone = super().indexers(example)
        return [replace(sending, example=replace(sending.example, with_operands=None)), alone]


class _EdgeColumns(nn.Module):
    def forward(self, copies: CopyStates, encoder: gnn.Encoder) -> Tensor:
        return copies.columns


MODELS = {
    "shared": replace(gnn.MODEL, settings=SharedSettings, build=ShapeShrunkGnn),
    "baseline": replace(baseline.MODEL, build=_baseline),
    "gst": replace(gst.MODEL, build=_gst),
    "tgraph": replace(tgraph.MODEL, build=_tgraph),
}
