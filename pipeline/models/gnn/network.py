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
    StateBatch,
    StateCollator,
    States,
    TileBatch,
    TileCollator,
)
from pipeline.models.gnn.dedup import indexers
from pipeline.models.gnn.prior import BRANCHES, COPY_TERMS, NODE_TERMS
from pipeline.models.gnn.settings import Settings, auto_settings
from pipeline.models.gnn.shrinkage import CALIBRATION, site_strengths
from pipeline.models.layers import ChannelGate, LayoutEmbedding, mlp, opcode_embedding, scores_of
from pipeline.models.network import Footprint, Inputs, Model, Network
from pipeline.support.arrays import Floats, Ints

_AXIS_SIZE, _BOTTLENECK, _HEAD = 4, 16, 32
_POOLED_HEAD, _POOLED_IN, _POOLED_OUT = 64, 10, 0.5  # its width; the gains before and after it
_LEAST_GRADIENT = 3e-5  # of the runtime
_TILE_RULE = "rule_over_bytes"


class Block(nn.Module):
    """x' = x + attention(gate(gelu(W [x, mean of operands' x, mean of consumers' x]))).

    (states below, width) -> (states, width). Norms and gates are per row, so states stay shared.
    """

    def __init__(self, options: Settings, roles: int, *, attention: bool) -> None:
        super().__init__()
        self.dropout = options.dropout
        self.norm = nn.LayerNorm(options.width)
        self.linear = nn.Linear(options.width, roles * options.width)
        self.gate = ChannelGate(options.width, _BOTTLENECK)
        self.has_attention = attention
        if attention:
            self.log_temperature = nn.Parameter(torch.tensor([math.log(0.5)]))
            self.mix = nn.Parameter(torch.ones(options.width))

    def forward(self, x: Tensor, states: States) -> Tensor:
        m = self.linear(self.norm(x))  # transform before gathering: the layer below is smaller
        if states.messages is not None:
            m = states.messages @ m.view(-1, x.shape[1])
        m = self.activate(m, states.config_mean)
        if self.training and self.dropout:
            # One mask for all of a node's states: noise between them would drown small differences.
            classes = int(states.state_class.max()) + 1
            kept = torch.rand(classes, m.shape[1], device=m.device) >= self.dropout
            m = m * (kept / (1 - self.dropout)).index_select(0, states.state_class)
        return x + m if states.own is None else x.float().index_select(0, states.own).add_(m)

    def activate(self, m: Tensor, config_mean: ConfigMean | None) -> Tensor:
        """Apply the GELU, the gate and the attention, in float32 whatever the precision."""
        with torch.autocast(m.device.type, enabled=False):
            m = self.gate(gelu(m.float()))
            if self.has_attention:
                assert config_mean is not None
                m = attend(m, self.log_temperature, self.mix, config_mean)
        return m


class Encoder(Network[Any]):
    """Node embeddings, one block on each node alone, and `rounds` blocks with messages."""

    clips_inputs = True
    predicts_runtimes = True

    def __init__(self, options: Settings, inputs: Inputs, *, attention: bool) -> None:
        super().__init__(inputs)
        self.options, width = options, options.width
        self.opcode = opcode_embedding(width)
        nn.init.zeros_(self.opcode.weight)  # so an opcode never trained on adds nothing
        self.axes = LayoutEmbedding(_AXIS_SIZE)
        self.node_input = nn.Linear(inputs.node_width + MAX_RANK * _AXIS_SIZE, width)
        roles = [1] + [ROLES] * options.rounds
        self.blocks = nn.ModuleList(Block(options, count, attention=attention) for count in roles)
        self.norm = nn.LayerNorm(width)

    def embed_nodes(self, opcode: Tensor, columns: Tensor, layout: Tensor) -> Tensor:
        joined = torch.cat([self.node_scaler(columns), self.axes.by_product(layout)], dim=-1)
        x: Tensor = self.opcode(opcode) + self.node_input(joined)
        return x


class CopyEncoder(nn.Module):
    """(copy states, width): one block on an edge's columns and both its ends' embeddings."""

    def __init__(self, options: Settings) -> None:
        super().__init__()
        self.edge = nn.Linear(COPY_WIDTH + 4 * _AXIS_SIZE, options.width)
        self.consumer = nn.Linear(options.width, options.width, bias=False)
        self.producer = nn.Linear(options.width, options.width, bias=False)
        self.block = Block(options, 1, attention=False)

    def forward(self, copies: CopyStates, encoder: Encoder) -> Tensor:
        sites = encoder.embed_nodes(*vars(copies.sites).values())
        x = self.edge(torch.cat([copies.columns, encoder.axes.by_product(copies.layouts)], dim=-1))
        x = x + self.consumer(sites).index_select(0, copies.consumer)
        x = x + self.producer(copies.mean @ sites).index_select(0, copies.producer)
        return encoder.norm(self.block(x, States(copies.consumer, None, None, None)))


class LayoutGnn(Encoder):
    base_cost = 1.0

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=options.attention)
        fan_in = len(inputs.config_columns) + LAYOUT_WIDTH * _AXIS_SIZE
        self.site_input = nn.Linear(fan_in, options.width)
        heads = [mlp(options.width, _HEAD, NODE_TERMS) for _ in BRANCHES]
        self.copies = CopyEncoder(options)
        heads.append(mlp(options.width, _HEAD, COPY_TERMS))
        for parameter in (each for head in heads for each in head[-1].parameters()):
            nn.init.zeros_(parameter)
        self.heads = nn.ModuleList(heads)
        if pooled := options.pooled:  # without biases, so that a strength of 0 changes nothing
            self.reads_whole_configs = True
            self.to_pooled = nn.ModuleList(mlp(options.width, pooled, bias=False) for _ in heads)
            self.pooled_head = mlp(pooled, _POOLED_HEAD, _POOLED_HEAD, 1, bias=False)
            nn.init.zeros_(next(self.pooled_head[-1].parameters()))

    def forward(self, batch: StateBatch) -> Tensor:
        return self.finish(self.contribution(batch))

    def finish(self, totals: Tensor) -> Tensor:
        cost, limit = totals[:, 0], self.options.prior.limit
        if self.options.pooled:
            correction = _POOLED_OUT * scores_of(self.pooled_head, _POOLED_IN * totals[:, 1:])
            cost = cost * hardtanh(correction.double(), -limit, limit).exp()
        return cost.log1p()

    def contribution(self, piece: StateBatch) -> Tensor:
        """(configs, 1 + pooled) the cost beside z. Both are sums, so blocks of nodes add up."""
        vectors, readout = self.vectors(piece), piece.readout
        cost = readout.totals(self.costs(piece, vectors))[:, None]
        if not self.options.pooled:
            return cost
        x = torch.cat([layer(x) for layer, x in zip(self.to_pooled, vectors, strict=False)])
        sums = readout.pooled(x * self._strengths_at(piece, readout.state_node)[:, None])
        centred = [z - (share * z).sum(dim=0) for z, share in zip(sums, piece.shares, strict=True)]
        return torch.cat([cost, torch.cat(centred)], dim=1)

    def costs(self, batch: StateBatch, vectors: Sequence[Tensor] = ()) -> Tensor:
        """(terms,) each cost term times its corrected coefficient."""
        terms, limit = batch.readout, self.options.prior.limit
        outputs = self.head_outputs(vectors or self.vectors(batch))
        outputs = outputs.index_select(0, terms.output).double()
        outputs = outputs * self.options.prior.gain * self._strengths_at(batch, terms.node)
        correction = hardtanh(outputs, -limit, limit)
        costs = terms.prior_cost * correction.exp()
        if self.training:
            # A coefficient that has sunk near 0 would get no gradient, and never rise. This adds 0.
            zero = correction - correction.detach()
            costs = costs.addcmul(zero, terms.size, value=_LEAST_GRADIENT)
        return costs

    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        return costs_by_node(self.eval().collator(), self.costs, example, configs, memory)

    def strengths(self, example: Example) -> Floats:
        """(nodes,)."""
        by_node = np.zeros(len(example.opcode))
        by_node[example.layouts.nodes] = site_strengths(example, self.inputs, self.options)
        return by_node

    def _strengths_at(self, batch: StateBatch, nodes: Tensor) -> Tensor:
        if not batch.examples:
            return torch.ones(len(nodes), device=nodes.device)
        strengths = np.concatenate([self.strengths(each) for each in batch.examples])
        return torch.from_numpy(strengths).to(nodes.device).index_select(0, nodes)

    def vectors(self, batch: StateBatch) -> list[Tensor]:
        """(states, width) for each of the three branches. A block of nodes may have only one."""
        x = alone = self.norm.weight.new_zeros(0, self.options.width)
        if first := batch.first:
            x = self.embed_nodes(*vars(first.nodes).values())
            sites = self._embed_sites(first)
            x = x.float().index_select(0, first.node).index_add_(0, first.site_state, sites)
            x, alone = self.run(self.blocks[0], x, first.states).split(first.by_branch)
            for block, states in zip(islice(self.blocks, 1, None), batch.rounds, strict=False):
                x = self.run(block, x, states)
        copies = [self.copies(batch.copies, self)] if batch.copies else []
        return [self.norm(x), self.norm(alone), *copies]

    def head_outputs(self, vectors: Sequence[Tensor]) -> Tensor:
        """(states x their terms,) of the three branches in turn."""
        return torch.cat([head(x).flatten() for head, x in zip(self.heads, vectors, strict=False)])

    def _embed_sites(self, first: FirstStates) -> Tensor:
        """`site_input` of the columns beside the slots, whose few distinct rows go through once."""
        layer, columns = self.site_input, first.site_columns.shape[1]
        of_columns, of_slots = layer.weight.split([columns, layer.in_features - columns], dim=1)
        slots = linear(self.axes.by_product(first.slots), of_slots, layer.bias)
        x = slots.index_select(0, first.site_slots)
        return x.addmm(self.config_scaler(first.site_columns), of_columns.T).float()

    def collator(self) -> StateCollator:
        branches = partial(indexers, self.options)
        return StateCollator(self.device, Footprint(), self.options, self.checkpointing, branches)


class TileGnn(Encoder):
    """For tile sizes. The graph runs once per kernel, and each config joins its pooled vector:

        h = gelu(config * (1 + scale(kernel)) + shift(kernel))
        score = tile rule + head(h + mlp(h))

    The kernel scales the config's vector, since what a tile size costs depends on the operation.
    """

    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=False)
        width = options.width
        self.kernel = nn.Linear(2 * width, 2 * width)
        self.config = mlp(len(inputs.config_columns), width, width)
        self.mixer = mlp(width, width, width)
        self.head = nn.Linear(width, 1)
        self.rule = None  # the column that an untrained network ranks by
        if _TILE_RULE in inputs.config_columns:
            self.rule = inputs.config_columns.index(_TILE_RULE)
            nn.init.zeros_(self.head.weight)

    def forward(self, batch: TileBatch) -> Tensor:
        kernels, graphs = batch.kernels, batch.kernels.graphs
        x = self.embed_nodes(graphs.opcode, graphs.node_columns, graphs.node_layout)
        for block, states in zip(self.blocks, batch.layers, strict=True):
            x = self.run(block, x, states)
        x = self.norm(x)
        pooled = self.kernel(torch.cat([graphs.mean(x), graphs.max(x)], dim=-1))
        scale, shift = pooled.index_select(0, kernels.kernel).chunk(2, dim=-1)  # (configs, width)
        config = self.config(self.config_scaler(kernels.config_columns))
        joined = gelu(torch.addcmul(shift, config, 1 + scale))
        scores = scores_of(self.head, joined + self.mixer(joined))
        return scores if self.rule is None else scores + kernels.config_columns[:, self.rule]

    def collator(self) -> TileCollator:
        footprint = Footprint(8 * self.options.width + 3 * len(self.inputs.config_columns))
        return TileCollator(self.device, footprint, self.options.rounds)


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (LayoutGnn if inputs.kind == "layout" else TileGnn)(options, inputs)


_LAYOUT_ONLY = "attention operand_messages pooled strength_on_new_nodes caution prior".split()
MODEL = Model(Settings, build, _LAYOUT_ONLY, auto_settings, CALIBRATION, resizable=True)
