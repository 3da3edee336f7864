"""What the layout and tile networks of `model=shared` have in common.

Every hidden tensor is `width` channels wide, or a multiple of that, and one channel means the same
in all of them. Channel pruning relies on this.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pipeline.graph.columns import MAX_RANK
from pipeline.graph.neighbours import ROLES
from pipeline.models.activation import Activation, Pool
from pipeline.models.layers import ChannelGate, LayoutEmbedding, opcode_embedding
from pipeline.models.network import Inputs, Network
from pipeline.models.sparse import SparseMatrix, SparseRows
from pipeline.settings import Count, NonNegative, PositiveCount, ProperFraction, settings

AXIS_SIZE = 4
_BOTTLENECK = 16


@settings
class Settings:
    width: PositiveCount
    rounds: Count
    attention: bool
    operand_messages: bool
    padding_prior: NonNegative
    dropout: ProperFraction
    readout: Literal["excess", "total"] = "total"  # a bundle that does not say is of format 1
    caution: NonNegative = 0


@dataclass(frozen=True)
class States:
    """How the rows of one layer relate to each other and to those of the layer below."""

    family: Tensor  # (states,)
    pool: Pool | None  # for attention only
    own: Tensor | None  # (states,) own state in the layer below, unless that has the same rows
    messages: SparseMatrix | SparseRows | None  # (states, states below x ROLES); not in the first


class Block(nn.Module):
    """x' = x + m + mix * m * log(1 + a), where m = gate(gelu(W [x, operands' x, consumers' x])).

    a is cross-configuration attention (TGraph, arXiv 2405.16623) over a node's states s, taken
    over the whole candidate set: a_s = exp(m_s / T) / sum_t share_t exp(m_t / T). It can reach
    1 / share, hence the log. Shapes: (states below, width) -> (states, width).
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
        squeeze, excite = self.gate.squeeze, self.gate.excite
        weights = [squeeze.weight, squeeze.bias, excite.weight, excite.bias]
        weights += [self.log_temperature, self.mix] if states.pool else []
        with torch.autocast(m.device.type, enabled=False):
            m = Activation.apply(m.float(), states.pool, *weights)  # type: ignore[no-untyped-call]
        if self.training and self.dropout:
            # One mask for all of a node's states: noise between them would drown small differences.
            kept = (
                torch.rand(int(states.family.max()) + 1, m.shape[1], device=m.device)
                >= self.dropout
            )
            m = m * (kept / (1 - self.dropout)).index_select(0, states.family)
        return x + m if states.own is None else x.float().index_select(0, states.own).add_(m)


class SharedTrunk(Network[Any]):
    """Node embeddings, one block on each node alone, and `rounds` blocks with messages."""

    input_limit = 5.0

    def __init__(self, options: Settings, inputs: Inputs, *, attention: bool) -> None:
        super().__init__(inputs)
        self.options, width = options, options.width
        self.opcode = opcode_embedding(width)
        nn.init.zeros_(self.opcode.weight)  # so an opcode never trained on says nothing
        self.axes = LayoutEmbedding(AXIS_SIZE)
        self.node_input = nn.Linear(inputs.node_width + MAX_RANK * AXIS_SIZE, width)
        roles = [1] + [ROLES] * options.rounds
        self.blocks = nn.ModuleList(Block(options, count, attention=attention) for count in roles)
        self.norm = nn.LayerNorm(width)

    def embed_nodes(self, opcode: Tensor, columns: Tensor, layout: Tensor) -> Tensor:
        joined = torch.cat([self.node_scaler(columns), self.axes.by_product(layout)], dim=-1)
        x: Tensor = self.opcode(opcode) + self.node_input(joined)
        return x
