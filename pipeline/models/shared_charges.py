"""What the states of planned graphs are charged for, before the network sets the prices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.arrays import Floats, Ints, starts
from pipeline.features.amounts import USUAL_PRICES, site_amounts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.links import USUAL_LINK_PRICES, LinkPlan
from pipeline.features.plan import Plan
from pipeline.graph.states import Layer
from pipeline.models.bill import Bill
from pipeline.models.device import indices
from pipeline.models.shared_blocks import Settings

NEEDLESS_PADDING = "output_padding_over_swapped"


@dataclass(frozen=True)
class Charges:
    """Of one view of one graph, or of its links."""

    states: Layer | LinkPlan
    amounts: Floats  # (states, prices) summed over the nodes or links that a state stands for
    usual: Floats  # (prices,)
    prior: Floats  # (states,)


def node_charges(
    example: Example, view: int, plan: Plan, features: FeatureSettings, options: Settings
) -> Charges:
    """The last price is on the nodes' size."""
    last, columns = plan.layers[-1], plan.site_columns
    origin = np.arange(len(plan.first.family))  # each last state's own first state
    for step in plan.rounds:
        origin = origin[step.own]
    usual = USUAL_PRICES[view] if options.readout == "excess" else np.ones(1)
    amounts, prior = (
        np.zeros((len(plan.first.family), len(usual))),
        np.zeros(len(plan.first.family)),
    )
    if options.readout == "excess":
        amounts[plan.site_state, :-1] = site_amounts(plan.choices, view, features)
    if options.padding_prior and NEEDLESS_PADDING in columns.names:
        needless = columns.values[:, columns.names.index(NEEDLESS_PADDING)]
        prior[plan.site_state] = options.padding_prior * np.log1p(needless.clip(min=0))
    family = last.family_of[plan.targets]
    amounts = amounts[origin] * np.bincount(family)[last.family, None]
    amounts[:, -1] = np.bincount(family, node_sizes(example)[plan.targets])[last.family]
    return Charges(last, amounts, usual, prior[origin])


def link_charges(plan: LinkPlan) -> Charges:
    links = np.bincount(plan.family).repeat(np.diff(plan.start))
    return Charges(plan, plan.amounts * links[:, None], USUAL_LINK_PRICES, np.zeros(len(links)))


def bill_of(charged: Sequence[tuple[int, Charges]], device: torch.device) -> Bill:
    """From (graph, charges), in the order in which the heads speak."""
    first_said = starts(np.array([each.amounts.size for _, each in charged]))
    first_part = starts(np.array([each.states.part_start[-1] for _, each in charged]))
    items: list[list[Floats]] = []
    config_parts: defaultdict[int, list[Ints]] = defaultdict(list)
    for (graph, each), said, part in zip(charged, first_said, first_part, strict=False):
        state, price = each.amounts.nonzero()
        amount = each.amounts[state, price]
        items.append(
            [
                said + state * len(each.usual) + price,
                np.full(len(state), graph),
                each.prior[state],
                amount * each.usual[price],
                amount / each.amounts.max(axis=0)[price],
                part + each.states.part[state],
            ]
        )
        first = (part + each.states.part_start[:-1, None]).astype(np.int32)
        config_parts[graph].append(np.add(each.states.labels, first, dtype=np.int32))
    places, graphs, prior, usual, size, parts = map(np.concatenate, zip(*items, strict=True))
    return Bill(
        said=indices(places, device),
        graph=indices(graphs, device),
        prior=torch.from_numpy(prior).to(device),
        usual=torch.from_numpy(usual).to(device),
        size=torch.from_numpy(size).to(device),
        part=indices(parts, device),
        parts=int(first_part[-1]),
        config_parts=[
            torch.from_numpy(np.concatenate(each)).to(device)
            for _, each in sorted(config_parts.items())
        ],
    )


def node_sizes(example: Example) -> Floats:
    """(nodes,) the weight of each node's price: a large operation can lose more time.

    Its shares of the nodes, of the bytes and of the multiply-adds count equally.
    """
    sizes = 1 / len(example.work) + example.work[:, 0] + example.work[:, 1]
    return np.asarray(sizes / sizes.sum())


def work_by_shape(example: Example) -> dict[int, float]:
    """The share of the sites' size that those of each `site_shapes` have."""
    shapes, number = np.unique(example.site_shapes, return_inverse=True)
    sizes = np.bincount(number, node_sizes(example)[example.layouts.nodes])
    return dict(zip(shapes.tolist(), (sizes / sizes.sum()).tolist(), strict=True))
