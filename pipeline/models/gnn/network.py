"""The default model: an analytical cost model, whose coefficients a GNN corrects.

For a config c of a layout graph, summed over its configurable nodes and copy edges i, and over
their cost terms k (prior.py):

    score(c) = log(1 + sum_ik term_ik(c) * prior_k * exp(gain * strength * head_k(x_i(c))))

That is about the log of c's runtime over that of a config that wastes nothing. The heads start at
0, so the untrained model is the prior. Only waste has a cost: a harmless option then needs a
coefficient near 0, which is easy to learn. (`readout=total` has no prior, and costs whole nodes.
Its large coefficients must agree to 0.01 %.) `strength` is from shrinkage.py.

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
from pipeline.models.gnn.attention import fused_activation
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
from pipeline.models.gnn.prior import BRANCHES, COPY_TERMS, NODE_TERMS, OPERANDS, OUTPUTS
from pipeline.models.gnn.settings import Settings, auto_settings
from pipeline.models.gnn.shrinkage import CALIBRATION, site_strengths
from pipeline.models.layers import ChannelGate, LayoutEmbedding, mlp, opcode_embedding, scores_of
from pipeline.models.network import Footprint, Inputs, Model, Network
from pipeline.support.arrays import Floats, Ints

_AXIS_SIZE, _BOTTLENECK, _HEAD = 4, 16, 32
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
        if attention:
            self.log_temperature = nn.Parameter(torch.tensor([math.log(0.5)]))
            self.mix = nn.Parameter(torch.ones(options.width))

    def forward(self, x: Tensor, states: States) -> Tensor:
        m = self.linear(self.norm(x))  # transform before gathering: the layer below is smaller
        if states.messages is not None:
            m = states.messages @ m.view(-1, x.shape[1])
        attention = (self.log_temperature, self.mix) if states.pool else ()
        m = fused_activation(m, self.gate, states.pool, *attention)
        if self.training and self.dropout:
            # One mask for all of a node's states: noise between them would drown small differences.
            classes = int(states.state_class.max()) + 1
            kept = torch.rand(classes, m.shape[1], device=m.device) >= self.dropout
            m = m * (kept / (1 - self.dropout)).index_select(0, states.state_class)
        return x + m if states.own is None else x.float().index_select(0, states.own).add_(m)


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
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=options.attention)
        self.base_cost = float(options.has_prior)
        fan_in = len(inputs.config_columns) + LAYOUT_WIDTH * _AXIS_SIZE
        self.site_input = nn.Linear(fan_in, options.width)
        terms = NODE_TERMS if options.has_prior else 1
        heads = [mlp(options.width, _HEAD, terms) for _ in BRANCHES]
        if options.has_prior:
            self.copies = CopyEncoder(options)
            heads.append(mlp(options.width, _HEAD, COPY_TERMS))
            for parameter in (each for head in heads for each in head[-1].parameters()):
                nn.init.zeros_(parameter)
        self.heads = nn.ModuleList(heads)

    def forward(self, batch: StateBatch) -> Tensor:
        return self.finish(self.contribution(batch))

    def finish(self, totals: Tensor) -> Tensor:
        return totals.log1p() if self.options.has_prior else totals.log()

    def contribution(self, piece: StateBatch) -> Tensor:
        """(configs,) the sum in the formula."""
        return piece.readout.totals(self.costs(piece))

    def costs(self, batch: StateBatch) -> Tensor:
        """(terms,) each cost term times its corrected coefficient."""
        terms, limit = batch.readout, self.options.prior.limit
        outputs = self.head_outputs(batch).index_select(0, terms.output).double()
        if self.options.has_prior:
            outputs = outputs * self.options.prior.gain
            if batch.examples:
                strengths = np.concatenate([self.strengths(each) for each in batch.examples])
                outputs = outputs * outputs.new_tensor(strengths).index_select(0, terms.node)
        correction = hardtanh(outputs, -limit, limit)
        costs = terms.prior_cost * correction.exp()
        if self.training and self.options.has_prior:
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

    def head_outputs(self, batch: StateBatch) -> Tensor:
        """(states x their terms,) of the three branches in turn."""
        outputs = []
        if first := batch.first:
            x = self.embed_nodes(*vars(first.nodes).values())
            sites = self._embed_sites(first)
            x = x.float().index_select(0, first.node).index_add_(0, first.site_state, sites)
            x, alone = self.run(self.blocks[0], x, first.states).split(first.by_branch)
            for block, states in zip(islice(self.blocks, 1, None), batch.rounds, strict=False):
                x = self.run(block, x, states)
            outputs = [self.heads[OUTPUTS](self.norm(x)), self.heads[OPERANDS](self.norm(alone))]
        if batch.copies:
            outputs.append(self.heads[-1](self.copies(batch.copies, self)))
        return torch.cat([each.flatten() for each in outputs])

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
        if options.has_prior and _TILE_RULE in inputs.config_columns:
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


MODEL = Model(
    Settings,
    build,
    layout_only=["attention", "operand_messages", "strength_on_new_nodes", "caution", "prior"],
    auto_settings=auto_settings,
    calibration=CALIBRATION,
    resizable=True,
)
