"""`model=shared`: a graph network that computes each distinct state once (see graph/states.py).

One set of blocks reads two views of the graph (see features/plan.py), each with its own head, and
a small network of its own reads the links. The heads give prices, and a config's score is:

- `readout=excess`: log(1 + the sum of prices times amounts), about the log of its runtime over that
  of a config that wastes nothing. A head gives the log of a price over the usual one.
- `readout=total`: the log of the sum of prices times the nodes' sizes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Floats, Ints
from pipeline.features.amounts import USUAL_PRICES
from pipeline.features.example import Example
from pipeline.features.links import LINK_WIDTH, USUAL_LINK_PRICES
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.graph import Kind
from pipeline.models.footprint import Footprint
from pipeline.models.layers import mlp
from pipeline.models.network import Inputs, Network
from pipeline.models.shared_batches import LinkBatch, Parts, StateBatch, StateCollator, node_sizes
from pipeline.models.shared_blocks import AXIS_SIZE, LOGIT_LIMIT, Settings, SharedTrunk
from pipeline.models.shared_tile import SharedTile

LAYOUT_ONLY = ("attention", "operand_messages", "padding_prior", "caution")

_HEAD = 32
_GAIN = 6  # prices must move by ten nats in a few hundred steps
_NEEDLESS_PADDING = "output_padding_over_swapped"


def auto_settings(kind: Kind, graphs: int) -> dict[str, Any]:
    """More graphs can teach a larger network. docs/design.md gives the reasons for these steps."""
    if kind == "tile":
        return {"width": 64 if graphs < 2000 else 96, "operand_messages": False}
    width = 48 if graphs < 32 else 64 if graphs < 200 else 96
    return {"width": width, "operand_messages": graphs >= 200}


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

    def forward(self, batch: Parts) -> Tensor:
        return self.finish(self.contribution(batch))

    def contribution(self, piece: Parts) -> Tensor:
        return torch.stack(
            [
                part.bill.totals(self.prices(part), revive=self.training and self.excess)
                for part in piece
            ]
        ).sum(dim=0)

    def finish(self, totals: Tensor) -> Tensor:
        return totals.log1p() if self.excess else totals.log()

    def prices(self, batch: StateBatch | LinkBatch) -> Tensor:
        """(last states, prices)."""
        confidence = self.inputs.experience.confidence(batch.work)
        if isinstance(batch, LinkBatch):
            return self.link_prices(batch.columns, confidence)
        x = self.embed_nodes(batch.opcode, batch.node_columns, batch.node_layout)
        x = x.index_select(0, batch.layers[0].family)
        x = x.index_add(0, batch.site_state, self.embed_sites(batch.site_columns, batch.site_slots))
        for block, states in zip(self.blocks, batch.layers, strict=False):
            x = self.run(block, x, states)
        prior = batch.site_columns.new_zeros(len(batch.layers[0].family))
        prior[batch.site_state] = self.padding_prior(batch.site_columns)
        for states in batch.layers[1:]:
            prior = prior[states.own]
        return self.node_prices(x, prior, batch.view, confidence)

    def embed_sites(self, columns: Tensor, slots: Tensor) -> Tensor:
        x: Tensor = self.site_input(
            torch.cat([self.config_scaler(columns), self.axes.by_product(slots)], -1)
        )
        return x.float()

    def padding_prior(self, columns: Tensor) -> Tensor:
        """A fixed addition to a site's log price, if swapping its output's axes would pad less."""
        if _NEEDLESS_PADDING not in self.inputs.config_columns:
            return columns.new_zeros(columns.shape[:-1])
        needless = columns[..., self.inputs.config_columns.index(_NEEDLESS_PADDING)]
        return self.options.padding_prior * needless.clamp(min=0).log1p()

    def node_prices(self, x: Tensor, prior: Tensor, view: int, confidence: float) -> Tensor:
        """In float64 from here on: near-equal configs decide the ranking."""
        said = self.heads[view](self.norm(x)).double()
        if self.excess:
            return _corrected(USUAL_PRICES[view], _GAIN * confidence * said + prior[..., None])
        return (said + prior[..., None]).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()

    def link_prices(self, columns: Tensor, confidence: float) -> Tensor:
        return _corrected(USUAL_LINK_PRICES, _GAIN * confidence * self.heads[2](columns).double())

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
            prices = self.prices(collator.batch(example, view, plan)).cpu().numpy()
            unit = prices * collator.amounts(example, view, plan)
            state = last.state(family[None, :], configs[:, None])
            costs[:, plan.targets] += unit[:, :-1].sum(axis=1)[state]
            costs[:, plan.targets] += unit[state, -1] * node_sizes(example)[plan.targets]
        for links in collator.link_blocks(example, memory):
            assert example.sites.origins is not None
            unit = self.prices(collator.link_batch(example, links)).cpu().numpy() * links.amounts
            state = (
                links.start[links.family]
                + links.labels[links.split[links.family], configs[:, None]]
            )
            fed = example.layouts.nodes[example.sites.origins.site[links.links]]
            np.add.at(costs.T, fed, unit.sum(axis=1)[state].T)
        return costs


def _corrected(usual: Floats, correction: Tensor) -> Tensor:
    return correction.new_tensor(usual) * correction.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()
