"""The batches of `model=shared` for layout: plans of shared states, as tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Floats, Ints
from pipeline.features.example import Example
from pipeline.features.plan import Plan, Planner, planners
from pipeline.graph.states import ROLES, Budget, Layer
from pipeline.models.collator import Collator
from pipeline.models.device import floats, indices
from pipeline.models.shared_blocks import Settings, States
from pipeline.models.sparse import SparseMatrix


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


@dataclass(frozen=True)
class StateCollator(Collator[list[StateBatch]]):
    """A training batch has one StateBatch per view, and a piece to score has a single one."""

    options: Settings
    checkpointing: bool

    def collate(self, examples: Sequence[Example], memory: float) -> list[StateBatch]:
        (example,) = examples
        kept = 6 if self.checkpointing else 16  # vectors per state that the backward pass keeps
        budget = Budget(memory, self._bytes_per_state(kept))
        return [
            self.batch(example, view, planner.whole(budget))
            for view, planner in enumerate(self.planners(example))
        ]

    def pieces(
        self, example: Example, memory: float
    ) -> Iterator[tuple[Ints | slice, list[StateBatch]]]:
        for view, plan in self.blocks(example, memory):
            yield slice(None), [self.batch(example, view, plan)]

    def planners(self, example: Example) -> list[Planner]:
        options = self.options
        return planners(
            example, self.features, options.rounds, operand_messages=options.operand_messages
        )

    def blocks(self, example: Example, memory: float) -> Iterator[tuple[int, Plan]]:
        for view, planner in enumerate(self.planners(example)):
            yield from ((view, plan) for plan in planner.blocks(memory, self._bytes_per_state(8)))

    def _bytes_per_state(self, vectors: int) -> int:
        return 4 * vectors * self.footprint.per_node_and_config

    def batch(self, example: Example, view: int, plan: Plan) -> StateBatch:
        layers = [
            States(indices(plan.first.family, self.device), self._pool(plan.first), None, None)
        ]
        for below, step in zip(plan.layers, plan.rounds, strict=False):
            width = len(below.family) * ROLES
            messages = SparseMatrix(step.row_start, step.column, step.weight, width, self.device)
            family, own = indices(step.layer.family, self.device), indices(step.own, self.device)
            layers.append(States(family, self._pool(step.layer), own, messages))
        last = plan.layers[-1]
        target_family = [last.family_of[node] for node in plan.targets]
        size = np.bincount(target_family, node_sizes(example)[plan.targets])
        config_parts = last.labels + last.part_start[:-1, None].astype(np.int32)
        return StateBatch(
            view=view,
            opcode=indices(example.opcode[plan.nodes], self.device),
            node_columns=floats(example.node_columns[plan.nodes], self.device),
            node_layout=indices(example.node_layout[plan.nodes], self.device),
            site_state=indices(plan.site_state, self.device),
            site_columns=floats(plan.site_columns, self.device),
            site_slots=indices(plan.site_slots, self.device),
            layers=layers,
            size=torch.from_numpy(size[last.family]).to(self.device),
            part=indices(last.part, self.device),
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
