"""`model=shared`: a graph network that computes each distinct state once (see graph/states.py).

It prices every node under every config, and a config's score is the log of the summed prices.
One set of blocks reads two views of the graph (see features/plan.py), each with its own head.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Floats, Ints
from pipeline.features.example import Example
from pipeline.features.plan import Plan, Planner, planners
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.states import ROLES, Budget, Layer
from pipeline.models.layers import mlp
from pipeline.models.network import Inputs, Network
from pipeline.models.shared_blocks import AXIS_SIZE, LOGIT_LIMIT, Settings, SharedTrunk, States
from pipeline.models.shared_tile import SharedTile
from pipeline.models.sparse import SparseMatrix

_HEAD = 32
_NEEDLESS_PADDING = "output_padding_over_swapped"


def build(options: Settings, inputs: Inputs) -> Network[Any]:
    return (SharedLayout if inputs.kind == "layout" else SharedTile)(options, inputs)


@dataclass(frozen=True)
class StateBatch:
    """A plan, on the device."""

    view: int
    opcode: Tensor  # (first families,)
    node_columns: Tensor  # (first families, columns)
    node_layout: Tensor  # (first families, 6)
    site_state: Tensor  # (k,)
    site_columns: Tensor  # (k, columns)
    site_slots: Tensor  # (k, 18)
    layers: Sequence[States]
    size: Tensor  # (last states,) the summed size of the nodes that each stands for
    part: Tensor  # (last states,) its part, among all splits' parts
    parts: int
    config_parts: Tensor  # (splits, configs) each config's part in each split


class SharedLayout(SharedTrunk):
    def __init__(self, options: Settings, inputs: Inputs) -> None:
        super().__init__(options, inputs, attention=options.attention)
        fan_in = len(inputs.config_columns) + LAYOUT_WIDTH * AXIS_SIZE
        self.site_input = torch.nn.Linear(fan_in, options.width)
        self.heads = torch.nn.ModuleList(mlp(options.width, _HEAD, 1) for _ in range(2))

    def forward(self, batch: Sequence[StateBatch]) -> Tensor:
        return self.finish(torch.stack([self.contribution(view) for view in batch]).sum(dim=0))

    def contribution(self, piece: StateBatch) -> Tensor:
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

    def collate(self, examples: Sequence[Example], memory: float) -> list[StateBatch]:
        (example,) = examples
        kept = 6 if self.checkpointing else 16  # vectors per state that the backward pass keeps
        budget = Budget(memory, self._bytes_per_state(kept))
        return [
            self._batch(example, view, planner.whole(budget))
            for view, planner in enumerate(self.planners(example))
        ]

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, StateBatch]]:
        for view, plan in self._blocks(example, memory):
            yield slice(None), self._batch(example, view, plan)

    @torch.inference_mode()
    def node_costs(self, example: Example, configs: Ints, memory: float) -> Floats:
        """(len(configs), nodes) what each node adds to the summed cost of each of `configs`."""
        self.eval()
        costs = np.zeros((len(configs), len(example.opcode)))
        for view, plan in self._blocks(example, memory):
            last = plan.layers[-1]
            family = np.array([last.family_of[node] for node in plan.targets])
            unit = self.unit_costs(self._batch(example, view, plan)).cpu().numpy()
            costs[:, plan.targets] += unit[last.state(family[None, :], configs[:, None])]
        return costs * node_sizes(example)

    def planners(self, example: Example) -> list[Planner]:
        options = self.options
        return planners(
            example, self.inputs.features, options.rounds, operand_messages=options.operand_messages
        )

    def _blocks(self, example: Example, memory: float) -> Iterator[tuple[int, Plan]]:
        for view, planner in enumerate(self.planners(example)):
            yield from ((view, plan) for plan in planner.blocks(memory, self._bytes_per_state(8)))

    def _bytes_per_state(self, vectors: int) -> int:
        return 4 * vectors * max(self.options.width, 96)  # the inputs are about that wide

    def _batch(self, example: Example, view: int, plan: Plan) -> StateBatch:
        layers = [States(self.indices(plan.first.family), self._pool(plan.first), None, None)]
        for below, step in zip(plan.layers, plan.rounds, strict=False):
            width = len(below.family) * ROLES
            messages = SparseMatrix(step.row_start, step.column, step.weight, width, self.device)
            family, own = self.indices(step.layer.family), self.indices(step.own)
            layers.append(States(family, self._pool(step.layer), own, messages))
        last = plan.layers[-1]
        target_family = [last.family_of[node] for node in plan.targets]
        size = np.bincount(target_family, node_sizes(example)[plan.targets])
        config_parts = last.labels + last.part_start[:-1, None].astype(np.int32)
        return StateBatch(
            view=view,
            opcode=self.indices(example.opcode[plan.nodes]),
            node_columns=self.floats(example.node_columns[plan.nodes]),
            node_layout=self.indices(example.node_layout[plan.nodes]),
            site_state=self.indices(plan.site_state),
            site_columns=self.floats(plan.site_columns),
            site_slots=self.indices(plan.site_slots),
            layers=layers,
            size=torch.from_numpy(size[last.family]).to(self.device),
            part=self.indices(last.part),
            parts=int(last.part_start[-1]),
            config_parts=torch.from_numpy(config_parts.astype(np.int32, copy=False)).to(
                self.device
            ),
        )

    def _pool(self, layer: Layer) -> SparseMatrix | None:
        if not self.options.attention:
            return None
        states = len(layer.family)
        return SparseMatrix(layer.start, np.arange(states), layer.share, states, self.device)


def node_sizes(example: Example) -> Floats:
    """(nodes,) the weight of each node's price: a large operation can lose more time.

    Its shares of the nodes, of the bytes and of the multiply-adds count equally.
    """
    sizes = 1 / len(example.work) + example.work.sum(axis=1)
    return np.asarray(sizes / sizes.sum())
