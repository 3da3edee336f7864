"""The default model: an analytical cost model, whose coefficients a GNN corrects.

For a config c of a layout graph, summed over its configurable nodes and copy edges i, and over
their cost terms k (prior.py):

    cost(c)  = sum_ik term_ik(c) * prior_k * exp(gain * strength_i * head_k(x_i(c)))
    z(c)     = sum_i size_i * strength_i * W x_i(c), less its mean over the candidates
    score(c) = log(1 + cost(c) * exp(pooled_head(z(c))))

That is about the log of c's runtime over that of a config that wastes nothing. The heads start at
0, so the untrained model is the prior. Only waste has a cost: a harmless option then needs a
coefficient near 0, which is easy to learn. `strength` is from shrinkage.py. The pooled head sees
the whole config, so it can learn where distant choices do not simply add up.

x_i comes from one of three branches. Operand layouts mostly change nothing and would multiply the
states, so messages carry only output layouts, unless `operand_messages` is on:

    outputs    node + its output's layout -> block -> `rounds` blocks with messages -> head 0
    operands   node + its whole option    -> block ----------------------------------> head 1
    copies     both ends of a copy edge   -> block ----------------------------------> head 2

Hidden tensors are (states, width). A row is not a node under a config, but a *state*: one of the
few distinct vectors among those (graph/states.py). plain.py computes the same scores with
(nodes, configs, width) tensors. One channel means the same in every hidden tensor, which channel
pruning relies on.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, hardtanh, linear

from pipeline.features.copies import COPY_WIDTH
from pipeline.features.example import Example
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import ROLES
from pipeline.models.gnn.attention import ConfigMean, attend
from pipeline.models.gnn.attribution import costs_by_node
from pipeline.models.gnn.batch import (
    CopyStates,
    FirstStates,
    NodeInputs,
    StateBatch,
    States,
    TileBatch,
)
from pipeline.models.gnn.collators import StateCollator, TileCollator
from pipeline.models.gnn.dedup import make_indexers
from pipeline.models.gnn.prior import COPY_TERMS, NODE_TERMS
from pipeline.models.gnn.settings import Settings, auto_settings
from pipeline.models.gnn.shrinkage import site_strengths
from pipeline.models.layers import ChannelGate, LayoutEmbedding, apply_head, mlp, opcode_embedding
from pipeline.models.network import Footprint, Inputs, Model, Network
from pipeline.support.arrays import Floats, Ints

COPIES = 2  # the third branch, after prior.py's OUTPUTS and OPERANDS

_AXIS_EMBEDDING_SIZE = 4
_GATE_BOTTLENECK = 16
_HEAD_WIDTH = 32
_POOLED_HEAD_WIDTH = 64
_POOLED_INPUT_GAIN = 10
_POOLED_OUTPUT_GAIN = 0.5
_MIN_GRADIENT = 3e-5  # as a share of the runtime
_TILE_RULE_COLUMN = "rule_over_bytes"


class Block(nn.Module):
    """x' = x + attention(gate(gelu(W [x, mean of operands' x, mean of consumers' x]))).

    (states below, width) -> (states, width). Norms and gates are per row, so states stay shared.
    With one role, and not ROLES, a block gets no messages and reads x alone.
    """

    def __init__(self, settings: Settings, roles: int, *, attention: bool) -> None:
        super().__init__()
        self.dropout = settings.dropout
        self.norm = nn.LayerNorm(settings.width)
        self.linear = nn.Linear(settings.width, roles * settings.width)
        self.gate = ChannelGate(settings.width, _GATE_BOTTLENECK)
        self.has_attention = attention
        if attention:
            self.log_temperature = nn.Parameter(torch.tensor([math.log(0.5)]))
            self.mix = nn.Parameter(torch.ones(settings.width))

    def forward(self, x: Tensor, states: States) -> Tensor:
        m = self.linear(self.norm(x))  # transform before gathering: the layer below is smaller
        if states.messages is not None:
            m = states.messages @ m.view(-1, x.shape[1])
        m = self.activate(m, states.config_mean)
        if self.training and self.dropout:
            m = self._drop_out(m, states.state_class)
        if states.previous is None:
            return x + m
        return x.float().index_select(0, states.previous).add_(m)

    def activate(self, m: Tensor, config_mean: ConfigMean | None) -> Tensor:
        """Apply the GELU, the gate and the attention, in float32 whatever the precision."""
        with torch.autocast(m.device.type, enabled=False):
            m = self.gate(gelu(m.float()))
            if self.has_attention:
                assert config_mean is not None
                m = attend(m, self.log_temperature, self.mix, config_mean)
        return m

    def _drop_out(self, m: Tensor, state_class: Tensor) -> Tensor:
        """Use one mask for all of a node's states: noise between them would drown small gaps."""
        class_count = int(state_class.max()) + 1
        kept = torch.rand(class_count, m.shape[1], device=m.device) >= self.dropout
        return m * (kept / (1 - self.dropout)).index_select(0, state_class)


class Encoder(Network[Any]):
    """The layers that the layout and the tile network both have.

    They are the node embeddings, one block on each node alone, and `rounds` blocks with messages.
    """

    clips_inputs = True
    predicts_runtimes = True

    def __init__(self, settings: Settings, inputs: Inputs, *, attention: bool) -> None:
        super().__init__(inputs)
        self.settings = settings
        width = settings.width
        self.opcode = opcode_embedding(width)
        nn.init.zeros_(self.opcode.weight)  # so an opcode never trained on adds nothing
        self.axes = LayoutEmbedding(_AXIS_EMBEDDING_SIZE)
        self.node_input = nn.Linear(inputs.node_width + MAX_RANK * _AXIS_EMBEDDING_SIZE, width)
        self.blocks = nn.ModuleList([Block(settings, roles=1, attention=attention)])
        for _ in range(settings.rounds):
            self.blocks.append(Block(settings, roles=ROLES, attention=attention))
        self.norm = nn.LayerNorm(width)

    def embed_nodes(self, nodes: NodeInputs) -> Tensor:
        """Return (nodes, width) vectors."""
        columns = self.node_scaler(nodes.columns)
        layout = self.axes.embed_by_product(nodes.layout)
        features = torch.cat([columns, layout], dim=-1)
        x: Tensor = self.opcode(nodes.opcode) + self.node_input(features)
        return x


class CopyEncoder(nn.Module):
    """One block on a copy edge's columns and both its ends' embeddings gives (states, width)."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.edge = nn.Linear(COPY_WIDTH + 4 * _AXIS_EMBEDDING_SIZE, settings.width)
        self.consumer = nn.Linear(settings.width, settings.width, bias=False)
        self.producer = nn.Linear(settings.width, settings.width, bias=False)
        self.block = Block(settings, roles=1, attention=False)

    def forward(self, copies: CopyStates, encoder: Encoder) -> Tensor:
        sites = encoder.embed_nodes(copies.sites)
        layouts = encoder.axes.embed_by_product(copies.layouts)
        x = self.edge(torch.cat([copies.columns, layouts], dim=-1))
        x = x + self.consumer(sites).index_select(0, copies.consumer)
        x = x + self.producer(copies.producer_mean @ sites).index_select(0, copies.producer)
        return encoder.norm(self.block(x, States(state_class=copies.consumer)))


class LayoutGnn(Encoder):
    """The network for layouts, whose formulas are at the top of this file."""

    base_cost = 1.0

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs, attention=settings.attention)
        width = settings.width
        site_width = len(inputs.config_columns) + LAYOUT_WIDTH * _AXIS_EMBEDDING_SIZE
        self.site_input = nn.Linear(site_width, width)
        output_head = _zero_head(width, NODE_TERMS)
        operand_head = _zero_head(width, NODE_TERMS)
        self.copies = CopyEncoder(settings)
        copy_head = _zero_head(width, COPY_TERMS)
        self.heads = nn.ModuleList([output_head, operand_head, copy_head])
        if settings.pooled:  # without biases, so that a strength of 0 changes nothing
            self.reads_whole_configs = True
            self.to_pooled = nn.ModuleList(
                mlp(width, settings.pooled, bias=False) for _ in self.heads
            )
            self.pooled_head = mlp(
                settings.pooled, _POOLED_HEAD_WIDTH, _POOLED_HEAD_WIDTH, 1, bias=False
            )
            _zero_last_layer(self.pooled_head)

    def forward(self, batch: StateBatch) -> Tensor:
        return self.finish(self.contribution(batch))

    def contribution(self, piece: StateBatch) -> Tensor:
        """Return (configs, 1 + pooled) the cost beside z. Both are sums, so pieces add up."""
        vectors = self.encode(piece)
        cost = piece.readout.sum_costs(self._term_costs(piece, vectors))[:, None]
        if not self.settings.pooled:
            return cost
        return torch.cat([cost, self._pool(piece, vectors)], dim=1)

    def finish(self, totals: Tensor) -> Tensor:
        cost = totals[:, 0]
        if self.settings.pooled:
            z = totals[:, 1:]
            correction = _POOLED_OUTPUT_GAIN * apply_head(self.pooled_head, _POOLED_INPUT_GAIN * z)
            cost = cost * self._limit(correction.double()).exp()
        return cost.log1p()

    def encode(self, batch: StateBatch) -> list[Tensor]:
        """Return x (states, width) for each branch, leaving out the copies if there are none."""
        if batch.first:
            x = self._embed_first_states(batch.first)
            x = self.run(self.blocks[0], x, batch.first.states)
            outputs, operands = x.split(batch.first.branch_sizes)
            # A piece with only the operands' branch has no rounds.
            for block, states in zip(islice(self.blocks, 1, None), batch.rounds, strict=False):
                outputs = self.run(block, outputs, states)
        else:
            outputs = operands = self.norm.weight.new_zeros(0, self.settings.width)
        copies = [self.copies(batch.copies, self)] if batch.copies else []
        return [self.norm(outputs), self.norm(operands), *copies]

    def _embed_first_states(self, first: FirstStates) -> Tensor:
        nodes = self.embed_nodes(first.nodes)
        sites = self._embed_sites(first)
        return nodes.float().index_select(0, first.node).index_add_(0, first.site_state, sites)

    def _embed_sites(self, first: FirstStates) -> Tensor:
        """Apply `site_input` to each site state's columns beside its option's embedding.

        The layer is split in two, so that the few distinct options go through it only once.
        """
        column_count = first.site_columns.shape[1]
        widths = [column_count, self.site_input.in_features - column_count]
        column_weight, option_weight = self.site_input.weight.split(widths, dim=1)
        options = self.axes.embed_by_product(first.options)
        x = linear(options, option_weight, self.site_input.bias).index_select(0, first.site_option)
        return x.addmm(self.config_scaler(first.site_columns), column_weight.T).float()

    def apply_heads(self, vectors: Sequence[Tensor]) -> Tensor:
        """Return one output for each state and term, flat, one branch's after another."""
        return torch.cat([head(x).flatten() for head, x in zip(self.heads, vectors, strict=False)])

    def _term_costs(self, batch: StateBatch, vectors: Sequence[Tensor]) -> Tensor:
        """Return (terms,) each of the readout's cost terms times its corrected coefficient."""
        readout = batch.readout
        outputs = self.apply_heads(vectors).index_select(0, readout.output).double()
        strength = self._strengths_at(batch, readout.node)
        correction = self._limit(outputs * self.settings.prior.gain * strength)
        costs = readout.prior_cost * correction.exp()
        if self.training:
            # A coefficient that has sunk near 0 would get no gradient, and never rise. This adds 0
            # to the costs, and a small constant to their gradients.
            zero = correction - correction.detach()
            costs = costs.addcmul(zero, readout.relative_value, value=_MIN_GRADIENT)
        return costs

    def _pool(self, batch: StateBatch, vectors: Sequence[Tensor]) -> Tensor:
        """Return z (configs, pooled)."""
        projected = [layer(x) for layer, x in zip(self.to_pooled, vectors, strict=False)]
        strength = self._strengths_at(batch, batch.readout.state_node)
        sums = batch.readout.sum_vectors(torch.cat(projected) * strength[:, None])
        centred = [
            z - (share * z).sum(dim=0) for z, share in zip(sums, batch.config_shares, strict=True)
        ]
        return torch.cat(centred)

    def _limit(self, correction: Tensor) -> Tensor:
        return hardtanh(correction, -self.settings.prior.limit, self.settings.prior.limit)

    def strengths(self, example: Example) -> Floats:
        """Return (nodes,) how far the corrections count at each site, and 0 at other nodes."""
        strengths = np.zeros(len(example.opcode))
        strengths[example.layouts.nodes] = site_strengths(example, self.inputs, self.settings)
        return strengths

    def _strengths_at(self, batch: StateBatch, nodes: Tensor) -> Tensor:
        if not batch.examples:  # it is a training batch
            return torch.ones(len(nodes), device=nodes.device)
        strengths = np.concatenate([self.strengths(example) for example in batch.examples])
        return torch.from_numpy(strengths).to(nodes.device).index_select(0, nodes)

    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        def term_costs(batch: StateBatch) -> Tensor:
            return self._term_costs(batch, self.encode(batch))

        self.eval()
        return costs_by_node(self.collator(), term_costs, example, configs, memory)

    def collator(self) -> StateCollator:
        return StateCollator(
            device=self.device,
            footprint=Footprint(),
            settings=self.settings,
            checkpointing=self.checkpointing,
            make_indexers=partial(make_indexers, self.settings),
        )


def _zero_head(width: int, terms: int) -> nn.Sequential:
    """Return an MLP whose outputs start at 0."""
    head = mlp(width, _HEAD_WIDTH, terms)
    _zero_last_layer(head)
    return head


def _zero_last_layer(layers: nn.Sequential) -> None:
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)


class TileGnn(Encoder):
    """The network for tile sizes. The graph runs once, and each config joins its pooled vector:

        h = gelu(config * (1 + scale(kernel)) + shift(kernel))
        score = tile rule + head(h + mlp(h))

    The kernel scales the config's vector, since what a tile size costs depends on the operation.
    """

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs, attention=False)
        width = settings.width
        self.kernel = nn.Linear(2 * width, 2 * width)
        self.config = mlp(len(inputs.config_columns), width, width)
        self.mixer = mlp(width, width, width)
        self.head = nn.Linear(width, 1)
        self.rule_column = None  # the column that an untrained network ranks by
        if _TILE_RULE_COLUMN in inputs.config_columns:
            self.rule_column = inputs.config_columns.index(_TILE_RULE_COLUMN)
            nn.init.zeros_(self.head.weight)

    def forward(self, batch: TileBatch) -> Tensor:
        kernels = batch.kernels
        pooled = self._encode_kernels(batch).index_select(0, kernels.kernel)
        scale, shift = pooled.chunk(2, dim=-1)  # (configs, width)
        config = self.config(self.config_scaler(kernels.config_columns))
        h = gelu(torch.addcmul(shift, config, 1 + scale))
        scores = apply_head(self.head, h + self.mixer(h))
        if self.rule_column is None:
            return scores
        return scores + kernels.config_columns[:, self.rule_column]

    def _encode_kernels(self, batch: TileBatch) -> Tensor:
        """Return (kernels, 2 x width) each kernel's scale beside its shift."""
        graphs = batch.kernels.graphs
        x = self.embed_nodes(NodeInputs(graphs.opcode, graphs.node_columns, graphs.node_layout))
        for block, states in zip(self.blocks, batch.layers, strict=True):
            x = self.run(block, x, states)
        x = self.norm(x)
        pooled: Tensor = self.kernel(torch.cat([graphs.mean(x), graphs.max(x)], dim=-1))
        return pooled

    def collator(self) -> TileCollator:
        per_config = 8 * self.settings.width + 3 * len(self.inputs.config_columns)
        return TileCollator(self.device, Footprint(per_config), self.settings.rounds)


def build(settings: Settings, inputs: Inputs) -> Network[Any]:
    if inputs.kind == "layout":
        return LayoutGnn(settings, inputs)
    return TileGnn(settings, inputs)


MODEL = Model(
    Settings,
    build,
    layout_only=(
        "attention",
        "operand_messages",
        "pooled",
        "strength_on_new_nodes",
        "caution",
        "prior",
    ),
    auto_settings=auto_settings,
    resizable=True,
)
