"""The batches of `model=shared` for layout: plans of shared states, as tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Floats, Ints
from pipeline.features.amounts import USUAL_PRICES, site_amounts
from pipeline.features.example import Example
from pipeline.features.links import LinkPlan, configurable_links, link_blocks, plan_links
from pipeline.features.plan import Plan, Planner, planners
from pipeline.graph.states import ROLES, Budget, Layer
from pipeline.models.bill import Bill
from pipeline.models.collator import Collator
from pipeline.models.device import floats, indices
from pipeline.models.shared_blocks import Settings, States
from pipeline.models.sparse import SparseMatrix


@dataclass(frozen=True)
class LinkBatch:
    columns: Tensor  # (states, columns)
    bill: Bill
    work: Mapping[int, float]  # see `work_by_shape`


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
    bill: Bill  # of the last layer
    work: Mapping[int, float]


Parts = list[StateBatch | LinkBatch]


@dataclass(frozen=True)
class StateCollator(Collator[Parts]):
    """A training batch has both views and the links; a piece to score is a block of one of them."""

    options: Settings
    checkpointing: bool

    def collate(self, examples: Sequence[Example], memory: float) -> Parts:
        (example,) = examples
        kept = 6 if self.checkpointing else 16  # vectors per state that the backward pass keeps
        budget = Budget(memory, self._bytes_per_state(kept))
        parts: Parts = [
            self.batch(example, view, planner.whole(budget))
            for view, planner in enumerate(self.planners(example))
        ]
        if self.options.readout == "excess" and len(links := configurable_links(example)):
            parts.append(
                self.link_batch(example, plan_links(example, links, self.features, budget))
            )
        return parts

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, Parts]]:
        for view, plan in self.blocks(example, memory):
            yield slice(None), [self.batch(example, view, plan)]
        for links in self.link_blocks(example, memory):
            yield slice(None), [self.link_batch(example, links)]

    def link_blocks(self, example: Example, memory: float) -> Iterator[LinkPlan]:
        if self.options.readout == "excess":
            yield from link_blocks(example, self.features, memory)

    def link_batch(self, example: Example, plan: LinkPlan) -> LinkBatch:
        links = np.repeat(np.bincount(plan.family), np.diff(plan.start))
        return LinkBatch(
            floats(plan.columns, self.device),
            self._bill(plan, plan.amounts * links[:, None]),
            work_by_shape(example),
        )

    def amounts(self, example: Example, view: int, plan: Plan) -> Floats:
        """(last states, prices) for one node. Its size comes last, and is left at 1."""
        if self.options.readout == "total":
            return np.ones((len(plan.layers[-1].family), 1))
        amounts = np.zeros((len(plan.first.family), len(USUAL_PRICES[view])))
        amounts[plan.site_state, :-1] = site_amounts(plan.choices, view, self.features)
        amounts[:, -1] = 1
        for step in plan.rounds:
            amounts = amounts[step.own]
        return amounts

    def planners(self, example: Example) -> list[Planner]:
        options = self.options
        return planners(
            example,
            self.features,
            options.rounds,
            operand_messages=options.operand_messages,
            every_node=options.readout == "total",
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
        amounts = self.amounts(example, view, plan)
        amounts[:, :-1] *= np.bincount(target_family)[last.family, None]
        amounts[:, -1] = np.bincount(target_family, node_sizes(example)[plan.targets])[last.family]
        return StateBatch(
            view=view,
            opcode=indices(example.opcode[plan.nodes], self.device),
            node_columns=floats(example.node_columns[plan.nodes], self.device),
            node_layout=indices(example.node_layout[plan.nodes], self.device),
            site_state=indices(plan.site_state, self.device),
            site_columns=floats(plan.site_columns, self.device),
            site_slots=indices(plan.site_slots, self.device),
            layers=layers,
            bill=self._bill(last, amounts),
            work=work_by_shape(example),
        )

    def _bill(self, states: Layer | LinkPlan, amounts: Floats) -> Bill:
        config_parts = (states.labels + states.part_start[:-1, None].astype(np.int32)).astype(
            np.int32, copy=False
        )
        return Bill(
            torch.from_numpy(amounts).to(self.device),
            indices(states.part, self.device),
            int(states.part_start[-1]),
            torch.from_numpy(config_parts).to(self.device),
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


def work_by_shape(example: Example) -> dict[int, float]:
    """The share of the sites' size that those of each `site_shapes` have."""
    shapes, number = np.unique(example.site_shapes, return_inverse=True)
    sizes = np.bincount(number, node_sizes(example)[example.layouts.nodes])
    return dict(zip(shapes.tolist(), (sizes / sizes.sum()).tolist(), strict=True))
