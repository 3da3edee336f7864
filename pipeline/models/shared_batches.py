"""The batches of `model=shared` for layout: plans of shared states, as tensors.

Most graphs have only a few hundred states, and then each of torch's operations costs more to start
than to run. So a batch joins both views and the links, of any number of graphs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
from torch import Tensor

from pipeline.arrays import Ints, distinct_rows, starts
from pipeline.features.example import Example
from pipeline.features.links import (
    LINK_WIDTH,
    LinkPlan,
    configurable_links,
    link_blocks,
    plan_links,
)
from pipeline.features.plan import Plan, Planner, planners
from pipeline.graph.budget import BYTES_PER_MESSAGE, Budget, OverBudgetError
from pipeline.graph.configs import LAYOUT_WIDTH
from pipeline.graph.neighbours import ROLES
from pipeline.graph.states import Layer, Round
from pipeline.models.activation import Pool
from pipeline.models.bill import Bill
from pipeline.models.collator import Collator
from pipeline.models.device import floats, indices
from pipeline.models.shared_blocks import Settings, States
from pipeline.models.shared_charges import bill_of, link_charges, node_charges, work_by_shape
from pipeline.models.sparse import SparseMatrix, SparseRows

# Vectors per state that are alive at once: for the backward pass, with checkpointing, in scoring.
_KEPT, _RECOMPUTED, _SCORING = 14, 8, 7
_NARROWEST = 48  # a state's prices and indices take room at any width


@dataclass(frozen=True)
class GraphPlan:
    """What a batch computes of one graph: all of it, or one block of a view or of the links."""

    example: Example
    views: Mapping[int, Plan]
    links: LinkPlan | None = None


@dataclass(frozen=True)
class FirstStates:
    """The inputs of the first layer."""

    opcode: Tensor  # (distinct nodes,)
    node_columns: Tensor  # (distinct nodes, columns)
    node_layout: Tensor  # (distinct nodes, 6)
    node: Tensor  # (states,) among those
    site_state: Tensor  # (k,)
    site_columns: Tensor  # (k, columns)
    site_slots: Tensor  # (k,) a row of `slots`
    slots: Tensor  # (distinct options, 18)
    states: States
    by_view: list[int]  # how many of the states are of view 0, which come first, and of view 1


@dataclass(frozen=True)
class StateBatch:
    first: FirstStates | None  # a block of links has none
    rounds: Sequence[States]  # of view 0
    link_columns: Tensor  # (states, columns)
    bill: Bill
    work: Sequence[Mapping[int, float]]  # per graph; see `work_by_shape`


@dataclass(frozen=True)
class StateCollator(Collator[StateBatch]):
    joins_layouts: ClassVar[bool] = True

    options: Settings
    checkpointing: bool

    def collate(self, examples: Sequence[Example], memory: float) -> StateBatch:
        budget = Budget(memory, self._bytes_per_state(_RECOMPUTED if self.checkpointing else _KEPT))
        return self.batch([self._whole(each, self.planners(each), budget) for each in examples])

    def pieces(self, example: Example, memory: float) -> Iterator[tuple[Ints | slice, StateBatch]]:
        return ((slice(None), self.batch([plan], memory)) for plan in self.blocks(example, memory))

    def blocks(self, example: Example, memory: float) -> Iterator[GraphPlan]:
        """For scoring: the whole graph if it fits."""
        views = self.planners(example)
        budget = partial(Budget, memory, self._bytes_per_state(_SCORING), keeps_messages=False)
        try:
            whole = self._whole(example, views, budget())
        except OverBudgetError:
            pass
        else:
            yield whole
            return
        for view, planner in enumerate(views):
            yield from (GraphPlan(example, {view: plan}) for plan in planner.blocks(budget()))
        if self.options.readout == "excess":
            for links in link_blocks(example, self.features, memory):
                yield GraphPlan(example, {}, links)

    def planners(self, example: Example) -> list[Planner]:
        options = self.options
        return planners(
            example,
            self.features,
            options.rounds,
            operand_messages=options.operand_messages,
            every_node=options.readout == "total",
        )

    def batch(self, graphs: Sequence[GraphPlan], memory: float = np.inf) -> StateBatch:
        """With less than infinite `memory`, many messages are made a few at a time."""
        plans = [
            (number, view, graph.views[view])
            for view in range(2)
            for number, graph in enumerate(graphs)
            if view in graph.views
        ]
        links = [(number, graph.links) for number, graph in enumerate(graphs) if graph.links]
        charged = [
            (number, node_charges(graphs[number].example, view, plan, self.features, self.options))
            for number, view, plan in plans
        ]
        charged += [(number, link_charges(plan)) for number, plan in links]
        heard = [plan.rounds for _, view, plan in plans if view == 0]
        link_columns = [np.zeros((0, LINK_WIDTH), np.float32), *(p.columns for _, p in links)]
        return StateBatch(
            first=self._first_states(graphs, plans) if plans else None,
            rounds=[self._round(steps, memory) for steps in zip(*heard, strict=True)],
            link_columns=floats(np.concatenate(link_columns), self.device),
            bill=bill_of(charged, self.device),
            work=[work_by_shape(graph.example) for graph in graphs],
        )

    def _whole(self, example: Example, views: Sequence[Planner], budget: Budget) -> GraphPlan:
        plans = {view: planner.whole(budget) for view, planner in enumerate(views)}
        if self.options.readout == "excess" and len(links := configurable_links(example)):
            return GraphPlan(example, plans, plan_links(example, links, self.features, budget))
        return GraphPlan(example, plans)

    def _bytes_per_state(self, vectors: int) -> int:
        return 4 * vectors * max(self.options.width, _NARROWEST)

    def _first_states(
        self, graphs: Sequence[GraphPlan], plans: Sequence[tuple[int, int, Plan]]
    ) -> FirstStates:
        examples, device = [graph.example for graph in graphs], self.device
        first_node = starts(np.array([len(example.opcode) for example in examples]))
        nodes = np.concatenate([first_node[n] + p.nodes[p.first.family] for n, _, p in plans])
        used, node = np.unique(nodes, return_inverse=True)
        bounds = pairwise(used.searchsorted(first_node))
        rows = [used[a:b] - first for (a, b), first in zip(bounds, first_node, strict=False)]

        def of_nodes(name: str) -> Ints:
            pairs = zip(examples, rows, strict=True)
            return np.concatenate([getattr(example, name)[own] for example, own in pairs])

        layers = [plan.first for *_, plan in plans]
        sizes = [len(layer.family) for layer in layers]
        slots = np.concatenate([plan.choices.slots for *_, plan in plans]).reshape(-1, LAYOUT_WIDTH)
        distinct, option = distinct_rows(slots)
        return FirstStates(
            opcode=indices(of_nodes("opcode"), device),
            node_columns=floats(of_nodes("node_columns"), device),
            node_layout=indices(of_nodes("node_layout"), device),
            node=indices(node, device),
            site_state=indices(_joined([plan.site_state for *_, plan in plans], sizes), device),
            site_columns=floats(np.concatenate([p.site_columns.values for *_, p in plans]), device),
            site_slots=indices(option, device),
            slots=indices(slots[distinct], device),
            states=self._states(layers, None, None),
            by_view=[sum(len(p.first.family) for _, v, p in plans if v == view) for view in (0, 1)],
        )

    def _round(self, steps: Sequence[Round], memory: float) -> States:
        below = [len(step.below.family) for step in steps]

        def matrix(states: slice) -> SparseMatrix:
            lengths, columns, weights = zip(*(step.messages(states) for step in steps), strict=True)
            return SparseMatrix(
                starts(np.concatenate(lengths)),
                _joined(columns, [ROLES * size for size in below]),
                np.concatenate(weights),
                ROLES * sum(below),
                self.device,
            )

        most = max(memory / 4 / BYTES_PER_MESSAGE, 1)
        messages: SparseMatrix | SparseRows
        if len(steps) > 1 or steps[0].heard.sum() <= most:
            messages = matrix(slice(None))
        else:
            cuts = np.flatnonzero(np.diff(np.cumsum(steps[0].heard) // most)) + 1
            messages = SparseRows(matrix, [slice(*ends) for ends in pairwise([0, *cuts, None])])
        own = indices(_joined([step.own for step in steps], below), self.device)
        return self._states([step.layer for step in steps], own, messages)

    def _states(
        self,
        layers: Sequence[Layer],
        own: Tensor | None,
        messages: SparseMatrix | SparseRows | None,
    ) -> States:
        family = _joined([each.family for each in layers], [len(each.split) for each in layers])
        on_device, pool = indices(family, self.device), None
        if self.options.attention:
            share, size = np.concatenate([each.share for each in layers]), len(family)
            mean = SparseMatrix(
                starts(np.bincount(family)), np.arange(size), share, size, self.device
            )
            pool = Pool(on_device, floats(share[:, None], self.device), mean)
        return States(on_device, pool, own, messages)


def _joined(numbers: Sequence[Ints], sizes: Sequence[int]) -> Ints:
    """Numbers that are each below their own size, as numbers below the sum of the sizes."""
    firsts = starts(np.array(sizes))
    return np.concatenate([each + first for each, first in zip(numbers, firsts, strict=False)])
