"""`model=shared`: a graph network that computes each distinct state once (see graph/states.py).

One set of blocks reads two views of the graph (see features/plan.py), each with its own head, and
a small network of its own reads the links. The heads give prices, and a config's score is:

- `readout=excess`: log(1 + the sum of prices times amounts), about the log of its runtime over that
  of a config that wastes nothing. A head gives the log of a price over the usual one.
- `readout=total`: the log of the sum of prices times the nodes' sizes.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from pipeline.arrays import Floats, Ints
from pipeline.features.amounts import USUAL_PRICES
from pipeline.features.example import Example
from pipeline.features.links import LINK_WIDTH, USUAL_LINK_PRICES
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.graph import Kind
from pipeline.models.footprint import Footprint
from pipeline.models.layers import mlp
from pipeline.models.network import Inputs, Network
from pipeline.models.shared_batches import FirstStates, GraphPlan, StateBatch, StateCollator
from pipeline.models.shared_blocks import AXIS_SIZE, Settings, SharedTrunk
from pipeline.models.shared_charges import node_sizes
from pipeline.models.shared_tile import SharedTile

LAYOUT_ONLY = ("attention", "operand_messages", "padding_prior", "caution")

_HEAD = 32
_GAIN = 6  # prices must move by ten nats in a few hundred steps


def auto_settings(kind: Kind, graphs: int) -> dict[str, Any]:
    """More graphs can teach a larger network. docs/design.md gives the reasons for these steps."""
    if kind == "tile":
        return {"width": 64 if graphs < 2000 else 96}
    return {"width": 48 if graphs < 32 else 64 if graphs < 200 else 96}


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (SharedLayout if inputs.kind == "layout" else SharedTile)(options, inputs)


class SharedLayout(SharedTrunk):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=options.attention)
        fan_in = len(inputs.config_columns) + LAYOUT_WIDTH * AXIS_SIZE
        self.site_input = torch.nn.Linear(fan_in, options.width)
        self.excess = options.readout == "excess"
        prices = len(USUAL_PRICES[0]) if self.excess else 1
        self.heads = torch.nn.ModuleList(mlp(options.width, _HEAD, prices) for _ in range(2))
        if self.excess:
            self.heads.append(mlp(LINK_WIDTH, _HEAD, _HEAD, len(USUAL_LINK_PRICES)))
            for head in self.heads:
                *_, last = head.children()
                for parameter in last.parameters():
                    torch.nn.init.zeros_(parameter)

    def forward(self, batch: StateBatch) -> Tensor:
        return self.finish(self.contribution(batch))

    def contribution(self, piece: StateBatch) -> Tensor:
        revive = self.training and self.excess
        return piece.bill.totals(
            piece.bill.costs(self._said(piece), self._gains(piece), revive=revive)
        )

    def finish(self, totals: Tensor) -> Tensor:
        return totals.log1p() if self.excess else totals.log()

    def gain(self, work: Mapping[int, float]) -> float:
        """How many times what the heads say counts, on a graph with that `work_by_shape`."""
        return _GAIN * self.inputs.experience.confidence(work) if self.excess else 1

    def collator(self) -> StateCollator:
        return StateCollator(
            self.inputs.features, self.device, Footprint(), self.options, self.checkpointing
        )

    @torch.inference_mode()
    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        """(len(configs), nodes) what each node adds to the summed cost of each of `configs`."""
        self.eval()
        costs, sizes = np.zeros((len(configs), len(example.opcode))), node_sizes(example)
        collator = self.collator()
        for block in collator.blocks(example, memory):
            for view, plan in block.views.items():
                last = plan.layers[-1]
                batch = collator.batch([GraphPlan(example, {view: plan})], memory)
                paid = self._costs(batch).reshape(len(last.family), -1)
                family, own = last.family_of[plan.targets], sizes[plan.targets]
                state = last.state(family[None, :], configs[:, None])
                costs[:, plan.targets] += (
                    paid[:, :-1].sum(axis=1)[state] / np.bincount(family)[family]
                )
                costs[:, plan.targets] += paid[state, -1] * own / np.bincount(family, own)[family]
            if links := block.links:
                assert example.sites.origins is not None
                paid = self._costs(collator.batch([GraphPlan(example, {}, links)]))
                paid = paid.reshape(len(links.part), -1).sum(axis=1)
                family = links.family
                state = links.start[family] + links.labels[links.split[family], configs[:, None]]
                fed = example.layouts.nodes[example.sites.origins.site[links.links]]
                np.add.at(costs.T, fed, (paid[state] / np.bincount(family)[family]).T)
        return costs

    def _said(self, batch: StateBatch) -> Tensor:
        """(last states x prices,) of view 0, then of view 1, then of the links."""
        said = []
        if first := batch.first:
            x = self.embed_nodes(first.opcode, first.node_columns, first.node_layout)
            sites = self._embed_sites(first)
            x = x.float().index_select(0, first.node).index_add_(0, first.site_state, sites)
            heard, alone = self.run(self.blocks[0], x, first.states).split(first.by_view)
            for block, states in zip(islice(self.blocks, 1, None), batch.rounds, strict=False):
                heard = self.run(block, heard, states)
            said = [head(self.norm(x)) for head, x in zip(self.heads, (heard, alone), strict=False)]
        if self.excess:
            said.append(self.heads[2](batch.link_columns))
        return torch.cat([each.flatten() for each in said])

    def _embed_sites(self, first: FirstStates) -> Tensor:
        """`site_input` of the columns beside the slots, whose few distinct rows go through once."""
        layer, columns = self.site_input, first.site_columns.shape[1]
        of_columns, of_slots = layer.weight.split([columns, layer.in_features - columns], dim=1)
        slots = linear(self.axes.by_product(first.slots), of_slots, layer.bias)
        x = slots.index_select(0, first.site_slots)
        return x.addmm(self.config_scaler(first.site_columns), of_columns.T).float()

    def _gains(self, batch: StateBatch) -> list[float]:
        return [self.gain(work) for work in batch.work]

    def _costs(self, batch: StateBatch) -> Floats:
        """The cost beside each number that the heads say."""
        said, bill = self._said(batch), batch.bill
        costs = bill.costs(said, self._gains(batch))
        return costs.new_zeros(len(said)).index_copy(0, bill.said, costs).cpu().numpy()
