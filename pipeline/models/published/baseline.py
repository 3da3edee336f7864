"""`model=baseline`: the dataset paper's networks (arXiv 2308.13490), as its authors ran them.

Tensors are (rows, configs, channels). A row is a node, or with `deduplicate` a class of identical
nodes. Config features join the nodes before the graph layers (early), or after them (late).

With `experiment=paper_baseline`, ours departs from theirs in that:

- Layout configs are drawn uniformly, where they skew the draw towards the fast ones.
- The tile loss lacks their small squared-error term, and tile training stops after 50 epochs
  without gain, not 20.
- The L2 penalty is on the opcode embedding's weights, not on its outputs. Axis numbers are scaled
  by their possible range, not by the observed one.
- `sage` or a late join for layout, and `gcn` for tile, are our additions.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from pipeline.features.example import Example
from pipeline.features.moments import Moments
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.graph import Kind
from pipeline.models.dense_batch import (
    Graphs,
    KernelCollator,
    Kernels,
    Layouts,
    Messages,
    ReceptiveField,
    collate_layouts,
    in_microbatches,
)
from pipeline.models.device import floats
from pipeline.models.layers import mlp, of_joined, opcode_embedding, scores_of
from pipeline.models.network import Collator, Footprint, Inputs, Model, Network
from pipeline.support.arrays import Bools
from pipeline.support.settings import PositiveCount, settings

_OPCODE_SIZE = {"layout": 32, "tile": 64}
_LAYOUT_EMPHASIS = 100  # or the few configurable nodes would vanish in the pooled sums
_SLOPE = 0.2  # TensorFlow's
_leaky = partial(leaky_relu, negative_slope=_SLOPE)
_mlp = partial(mlp, between=partial(nn.LeakyReLU, _SLOPE))


@settings
class Settings:
    width: PositiveCount
    rounds: PositiveCount
    convolution: Literal["sage", "gcn"]
    join: Literal["early", "late"]
    segment_size: PositiveCount
    attention: Literal[False]
    deduplicate: bool

    @property
    def field(self) -> ReceptiveField | None:
        messages: Messages = "smoothing" if self.convolution == "gcn" else "from_neighbours"
        return ReceptiveField(messages, self.rounds) if self.deduplicate else None


def auto_settings(kind: Kind, graphs: int) -> dict[str, Any]:
    if kind == "layout":
        return {"width": 32, "rounds": 2, "convolution": "gcn"}
    return {"width": 64, "rounds": 3, "convolution": "sage"}


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    network = (BaselineLayout if inputs.kind == "layout" else BaselineTile)(options, inputs)
    network.apply(_initialise_as_keras_does)
    return network


def _values(options: Settings) -> int:
    """That training keeps for each node and config."""
    return 8 * options.width * options.rounds + (800 if options.convolution == "sage" else 100)


def _initialise_as_keras_does(module: nn.Module) -> None:
    if isinstance(module, nn.Embedding):
        nn.init.uniform_(module.weight, -0.05, 0.05)
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


class ResidualGcn(nn.Module):
    """An MLP; then each round adds an MLP of the smoothed vectors and config features."""

    def __init__(self, per_node: int, per_config: int, width: int, rounds: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(per_node + per_config, width), nn.Linear(width, width)
        self.rounds = nn.ModuleList(_mlp(per_config + width, width, width) for _ in range(rounds))

    def forward(self, nodes: Tensor, config: Tensor, graphs: Graphs) -> Tensor:
        x = _leaky(self.second(_leaky(of_joined(self.first, nodes, config))))
        for layer in self.rounds:
            x = x + _leaky(layer(graphs.smoothing @ torch.cat([config, x], dim=-1)))
        return x


class Sage(nn.Module):
    """Each round is a layer on a node's vector and its neighbours' sum, scaled to length 1."""

    def __init__(self, per_node: int, per_config: int, width: int, rounds: int) -> None:
        super().__init__()
        widths = pairwise([per_node + per_config, *[width] * rounds])
        self.rounds = nn.ModuleList(nn.Linear(2 * fan_in, fan_out) for fan_in, fan_out in widths)

    def forward(self, nodes: Tensor, config: Tensor, graphs: Graphs) -> Tensor:
        x = torch.cat([nodes[:, None].expand(-1, config.shape[1], -1), config], dim=-1)
        for layer in self.rounds:
            x = normalize(_leaky(layer(torch.cat([graphs.from_neighbours @ x, x], -1))), dim=-1)
        return x


class _Baseline(Network[Any]):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.options, self.early = options, options.join == "early"
        self.config_width = len(inputs.config_columns) + LAYOUT_WIDTH * (inputs.kind == "layout")
        self.opcode = opcode_embedding(_OPCODE_SIZE[inputs.kind])
        per_node = inputs.node_width + MAX_RANK + self.opcode.embedding_dim
        body = ResidualGcn if options.convolution == "gcn" else Sage
        self.body = body(per_node, self.config_width * self.early, options.width, options.rounds)

    def fit_scalers(self, moments: Moments) -> None:
        self.node_scaler.fit_range(moments.node)
        self.config_scaler.fit_range(moments.config)

    def encode(self, graphs: Graphs, config: Tensor) -> Tensor:
        """(nodes, configs, width), from (nodes, configs, k) config features. Late, configs is 1."""
        columns = self.node_scaler(graphs.node_columns), graphs.node_layout / (MAX_RANK - 1)
        nodes = torch.cat([*columns, self.opcode(graphs.opcode)], dim=-1)
        x: Tensor = self.run(self.body, nodes, config if self.early else config[:, :1, :0], graphs)
        return x


class BaselineLayout(_Baseline):
    """In training, gradients flow through one segment of consecutive nodes, cut off from the rest.

    Joined late, a config meets the vectors of the configurable nodes, just before pooling.
    """

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs)
        width = options.width
        self.late = None if self.early else nn.Linear(width + self.config_width, width)
        self.head = _mlp(3 * width, width, 1, bias=False)

    def forward(self, example: Example) -> Tensor:
        nodes, size = len(example.opcode), self.options.segment_size
        everywhere = np.ones(nodes, bool)
        if self.training and nodes > size:
            segment = np.arange(nodes) // size
            inside = segment == int(torch.randint(segment[-1] + 1, ()))
            with torch.no_grad():
                sums = self._sums(example, everywhere, ~inside)
            sums = sums + self._sums(example, inside, inside)
        else:
            sums = self._sums(example, everywhere, everywhere)
        pooled = torch.cat([sums[:, 0] / nodes, normalize(sums, dim=-1).flatten(1)], dim=-1)
        return scores_of(self.head, pooled)

    def _sums(self, example: Example, computed: Bools, counted: Bools) -> Tensor:
        """(configs, 2, width) over the counted nodes, and over the configurable ones of those."""
        batch = collate_layouts(self.device, example, computed - 1, self.options.field)
        is_site = np.isin(np.arange(len(counted)), example.layouts.nodes)
        counts = [np.bincount(batch.graphs.row, n[computed]) for n in (counted, counted & is_site)]
        pools = floats(np.stack(counts), self.device)  # (2, rows)

        def pooled(part: Layouts) -> Tensor:
            x = self._node_vectors(part)
            with torch.autocast(x.device.type, enabled=False):  # configs differ little in a sum
                return torch.einsum("pn,ncw->cpw", pools, x.float())

        return in_microbatches(pooled, batch, _values(self.options), self.memory)

    def _node_vectors(self, batch: Layouts) -> Tensor:
        config = [(batch.site_slots + 1) / MAX_RANK, self.config_scaler(batch.site_columns)]
        at_sites = _LAYOUT_EMPHASIS * torch.cat(config, dim=-1)
        x = self.encode(batch.graphs, batch.on_nodes(at_sites, 0))
        if self.late:
            joined = _leaky(of_joined(self.late, x[batch.sites, 0], at_sites))
            x = x.expand(-1, joined.shape[1], -1).index_copy(0, batch.sites, joined.to(x.dtype))
        return x

    def collator(self) -> "_AsItIs":
        return _AsItIs(self.device, Footprint(0, LAYOUT_WIDTH))


class _AsItIs(Collator[Example]):
    """Each step draws its own segment, so the network collates for itself."""

    def collate(self, examples: Sequence[Example], memory: float) -> Example:
        (example,) = examples
        return example


class BaselineTile(_Baseline):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs)
        width = options.width
        self.head = _mlp(width + self.config_width * (not self.early), width, width, 1)

    def forward(self, batch: Kernels) -> Tensor:
        config = self.config_scaler(batch.config_columns)
        x = self.encode(batch.graphs, batch.on_nodes(config))
        pooled = batch.graphs.sum(x)[batch.kernel, batch.place * self.early]
        return scores_of(self.head, pooled if self.early else torch.cat([pooled, config], dim=-1))

    def collator(self) -> KernelCollator:
        footprint = Footprint(0, _values(self.options), padded=True)
        return KernelCollator(self.device, footprint)


MODEL = Model(Settings, build, ["segment_size", "deduplicate"], auto_settings)
