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
    run_in_microbatches,
)
from pipeline.models.device import to_float_tensor
from pipeline.models.layers import apply_head, apply_to_joined, mlp, opcode_embedding
from pipeline.models.network import Collator, Footprint, Inputs, Model, Network
from pipeline.support.arrays import Bools
from pipeline.support.settings import PositiveCount, settings

_OPCODE_SIZE = {"layout": 32, "tile": 64}
_LAYOUT_EMPHASIS = 100  # or the few configurable nodes would vanish in the pooled sums
_SLOPE = 0.2  # TensorFlow's
_leaky_relu = partial(leaky_relu, negative_slope=_SLOPE)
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


def build(settings: Settings, inputs: Inputs) -> Network[Any]:
    network_class = BaselineLayout if inputs.kind == "layout" else BaselineTile
    network = network_class(settings, inputs)
    network.apply(_initialise_as_keras_does)
    return network


def _values_in_training(settings: Settings) -> int:
    """Return about how many floats training keeps for each node and config."""
    for_inputs = 800 if settings.convolution == "sage" else 100
    return 8 * settings.width * settings.rounds + for_inputs


def _initialise_as_keras_does(module: nn.Module) -> None:
    if isinstance(module, nn.Embedding):
        nn.init.uniform_(module.weight, -0.05, 0.05)
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


class ResidualGcn(nn.Module):
    """It applies an MLP. Each round then adds an MLP of the smoothed vectors and the config."""

    def __init__(self, per_node: int, per_config: int, width: int, rounds: int) -> None:
        super().__init__()
        self.first = nn.Linear(per_node + per_config, width)
        self.second = nn.Linear(width, width)
        self.rounds = nn.ModuleList(_mlp(per_config + width, width, width) for _ in range(rounds))

    def forward(self, nodes: Tensor, config: Tensor, graphs: Graphs) -> Tensor:
        x = _leaky_relu(apply_to_joined(self.first, nodes, config))
        x = _leaky_relu(self.second(x))
        for layer in self.rounds:
            x = x + _leaky_relu(layer(graphs.smoothing @ torch.cat([config, x], dim=-1)))
        return x


class Sage(nn.Module):
    """Each round is a layer on a node's vector and its neighbours' sum, scaled to length 1."""

    def __init__(self, per_node: int, per_config: int, width: int, rounds: int) -> None:
        super().__init__()
        fan_ins = [per_node + per_config] + [width] * (rounds - 1)
        self.rounds = nn.ModuleList(nn.Linear(2 * fan_in, width) for fan_in in fan_ins)

    def forward(self, nodes: Tensor, config: Tensor, graphs: Graphs) -> Tensor:
        x = torch.cat([nodes[:, None].expand(-1, config.shape[1], -1), config], dim=-1)
        for layer in self.rounds:
            x = layer(torch.cat([graphs.from_neighbours @ x, x], dim=-1))
            x = normalize(_leaky_relu(x), dim=-1)
        return x


class _Baseline(Network[Any]):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.settings = settings
        self.joins_early = settings.join == "early"
        self.config_width = len(inputs.config_columns)
        if inputs.kind == "layout":
            self.config_width += LAYOUT_WIDTH
        self.opcode = opcode_embedding(_OPCODE_SIZE[inputs.kind])
        body_class = ResidualGcn if settings.convolution == "gcn" else Sage
        self.body = body_class(
            per_node=inputs.node_width + MAX_RANK + self.opcode.embedding_dim,
            per_config=self.config_width if self.joins_early else 0,
            width=settings.width,
            rounds=settings.rounds,
        )

    def fit_scalers(self, moments: Moments) -> None:
        self.node_scaler.fit_range(moments.node)
        self.config_scaler.fit_range(moments.config)

    def encode(self, graphs: Graphs, config: Tensor) -> Tensor:
        """Return (nodes, configs, width) vectors for the (nodes, configs, k) config features.

        If those join late, they are not read here, and the result has one config.
        """
        columns = self.node_scaler(graphs.node_columns)
        layout = graphs.node_layout / (MAX_RANK - 1)
        nodes = torch.cat([columns, layout, self.opcode(graphs.opcode)], dim=-1)
        if not self.joins_early:
            config = config[:, :1, :0]
        x: Tensor = self.run(self.body, nodes, config, graphs)
        return x


class BaselineLayout(_Baseline):
    """In training, gradients flow through one segment of consecutive nodes, cut off from the rest.

    Joined late, a config meets the vectors of the configurable nodes, just before pooling.
    """

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        width = settings.width
        self.late = None if self.joins_early else nn.Linear(width + self.config_width, width)
        self.head = _mlp(3 * width, width, 1, bias=False)

    def forward(self, example: Example) -> Tensor:
        node_count = len(example.opcode)
        all_nodes = np.ones(node_count, bool)
        if self.training and node_count > self.settings.segment_size:
            segment = np.arange(node_count) // self.settings.segment_size
            in_segment = segment == int(torch.randint(segment[-1] + 1, ()))
            with torch.no_grad():
                sums = self._sum_vectors(example, computed=all_nodes, counted=~in_segment)
            sums = sums + self._sum_vectors(example, computed=in_segment, counted=in_segment)
        else:
            sums = self._sum_vectors(example, computed=all_nodes, counted=all_nodes)
        mean = sums[:, 0] / node_count
        return apply_head(self.head, torch.cat([mean, normalize(sums, dim=-1).flatten(1)], dim=-1))

    def _sum_vectors(self, example: Example, computed: Bools, counted: Bools) -> Tensor:
        """Run on the `computed` nodes alone, and return (configs, 2, width) two sums of vectors.

        One is over the `counted` nodes, and the other over the configurable ones among those.
        """
        batch = collate_layouts(self.device, example, included=computed, field=self.settings.field)
        is_site = np.isin(np.arange(len(counted)), example.layouts.nodes)
        nodes_per_row = np.bincount(batch.graphs.row, counted[computed])
        sites_per_row = np.bincount(batch.graphs.row, (counted & is_site)[computed])
        weights = to_float_tensor(
            np.stack([nodes_per_row, sites_per_row]), self.device
        )  # (2, rows)

        def pool(microbatch: Layouts) -> Tensor:
            x = self._node_vectors(microbatch)
            with torch.autocast(x.device.type, enabled=False):  # configs differ little in a sum
                return torch.einsum("pn,ncw->cpw", weights, x.float())

        return run_in_microbatches(pool, batch, _values_in_training(self.settings), self.memory)

    def _node_vectors(self, batch: Layouts) -> Tensor:
        slots = (batch.site_slots + 1) / MAX_RANK
        columns = self.config_scaler(batch.site_columns)
        at_sites = _LAYOUT_EMPHASIS * torch.cat([slots, columns], dim=-1)
        x = self.encode(batch.graphs, batch.on_nodes(at_sites, 0))
        if self.late:
            joined = _leaky_relu(apply_to_joined(self.late, x[batch.sites, 0], at_sites))
            x = x.expand(-1, joined.shape[1], -1).index_copy(0, batch.sites, joined.to(x.dtype))
        return x

    def collator(self) -> "_PassThroughCollator":
        return _PassThroughCollator(self.device, Footprint(per_node_and_config=LAYOUT_WIDTH))


class _PassThroughCollator(Collator[Example]):
    """Each step draws its own segment, so the network collates for itself."""

    def collate(self, examples: Sequence[Example], memory: float) -> Example:
        (example,) = examples
        return example


class BaselineTile(_Baseline):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        width = settings.width
        late_width = 0 if self.joins_early else self.config_width
        self.head = _mlp(width + late_width, width, width, 1)

    def forward(self, batch: Kernels) -> Tensor:
        config = self.config_scaler(batch.config_columns)
        x = self.encode(batch.graphs, batch.on_nodes(config))
        pooled = batch.graphs.sum(x)  # (kernels, configs or 1, width)
        if self.joins_early:
            return apply_head(self.head, pooled[batch.kernel, batch.place])
        return apply_head(self.head, torch.cat([pooled[batch.kernel, 0], config], dim=-1))

    def collator(self) -> KernelCollator:
        footprint = Footprint(per_node_and_config=_values_in_training(self.settings), padded=True)
        return KernelCollator(self.device, footprint)


MODEL = Model(Settings, build, ["segment_size", "deduplicate"], auto_settings)
