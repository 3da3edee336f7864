"""`model=shared`: a graph network that computes each distinct state once (see graph/states.py).

It prices every node under every config, and a config's score is the log of the summed prices.
One set of blocks reads two views of the graph (see features/plan.py), each with its own head.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Floats, Ints
from pipeline.features.example import Example
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.models.footprint import Footprint
from pipeline.models.layers import mlp
from pipeline.models.network import Inputs, Network
from pipeline.models.shared_batches import StateBatch, StateCollator, node_sizes
from pipeline.models.shared_blocks import AXIS_SIZE, LOGIT_LIMIT, Settings, SharedTrunk
from pipeline.models.shared_tile import SharedTile

LAYOUT_ONLY = ("attention", "operand_messages", "padding_prior")

_HEAD = 32
_NEEDLESS_PADDING = "output_padding_over_swapped"


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (SharedLayout if inputs.kind == "layout" else SharedTile)(options, inputs)


class SharedLayout(SharedTrunk):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=options.attention)
        fan_in = len(inputs.config_columns) + LAYOUT_WIDTH * AXIS_SIZE
        self.site_input = torch.nn.Linear(fan_in, options.width)
        self.heads = torch.nn.ModuleList(mlp(options.width, _HEAD, 1) for _ in range(2))

    def forward(self, batch: Sequence[StateBatch]) -> Tensor:
        return self.finish(self.contribution(batch))

    def contribution(self, piece: Sequence[StateBatch]) -> Tensor:
        return torch.stack([self._summed_costs(view) for view in piece]).sum(dim=0)

    def _summed_costs(self, piece: StateBatch) -> Tensor:
        costs = self.unit_costs(piece) * piece.size
        by_part = costs.new_zeros(piece.parts).index_add(0, piece.part, costs)
        by_split = by_part.index_select(0, piece.config_parts.flatten())
        return by_split.view_as(piece.config_parts).sum(dim=0)

    def finish(self, totals: Tensor) -> Tensor:
        return totals.log()

    def unit_costs(self, batch: StateBatch) -> Tensor:
        """(last states,)."""
        x = self.embed_nodes(batch.opcode, batch.node_columns, batch.node_layout)
        x = x.index_select(0, batch.layers[0].family)
        x = x.index_add(0, batch.site_state, self.embed_sites(batch.site_columns, batch.site_slots))
        for block, states in zip(self.blocks, batch.layers, strict=False):
            x = self.run(block, x, states)
        prior = batch.site_columns.new_zeros(len(batch.layers[0].family))
        prior[batch.site_state] = self.padding_prior(batch.site_columns)
        for states in batch.layers[1:]:
            prior = prior[states.own]
        return self.price(x, prior, batch.view)

    def embed_sites(self, columns: Tensor, slots: Tensor) -> Tensor:
        x: Tensor = self.site_input(torch.cat([self.config_scaler(columns), self.axes(slots)], -1))
        return x.float()

    def padding_prior(self, columns: Tensor) -> Tensor:
        """A fixed addition to a site's log price, if swapping its output's axes would pad less."""
        if _NEEDLESS_PADDING not in self.inputs.config_columns:
            return columns.new_zeros(columns.shape[:-1])
        needless = columns[..., self.inputs.config_columns.index(_NEEDLESS_PADDING)]
        return self.options.padding_prior * needless.clamp(min=0).log1p()

    def price(self, x: Tensor, prior: Tensor, view: int) -> Tensor:
        """In float64 from here on: near-equal configs decide the ranking."""
        log_cost: Tensor = self.heads[view](self.norm(x)).squeeze(-1)
        return (log_cost.double() + prior).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()

    def collator(self) -> StateCollator:
        state = Footprint(per_node_and_config=max(self.options.width, 96))  # the inputs' width
        return StateCollator(
            self.inputs.features, self.device, state, self.options, self.checkpointing
        )

    @torch.inference_mode()
    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        """(len(configs), nodes) what each node adds to the summed cost of each of `configs`."""
        self.eval()
        costs = np.zeros((len(configs), len(example.opcode)))
        collator = self.collator()
        for view, plan in collator.blocks(example, memory):
            last = plan.layers[-1]
            family = np.array([last.family_of[node] for node in plan.targets])
            unit = self.unit_costs(collator.batch(example, view, plan)).cpu().numpy()
            costs[:, plan.targets] += unit[last.state(family[None, :], configs[:, None])]
        return costs * node_sizes(example)
