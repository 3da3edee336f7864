"""Links: an operand of a site, and a tied group that its layout comes from.

Where the two choose unlike layouts, the tensor is copied. A link's states are the pairs of
layouts at its ends, so links add to the work, where states of whole sites would multiply it.
That a search kept both ends is no discount: each may be fast beside another partner.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats, Ints, distinct_rows, ranges, starts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.origins import RESHAPE, Origins
from pipeline.features.tensors import along, compact_padding
from pipeline.features.views import Choices
from pipeline.graph import opcodes
from pipeline.graph.budget import Budget
from pipeline.graph.configs import SLOTS
from pipeline.graph.partition import partition

LINK_WIDTH = 25
USUAL_LINK_PRICES = np.array(
    [1e-4, 1e-4]
)  # per share of the bytes: if the ends differ; in any case
_BYTES_PER_CONFIG = 64  # of one pair of groups: its labels, and its states if all configs differ


@dataclass(frozen=True)
class LinkPlan:
    """Links that look alike are one family. Families with the same ends split the configs alike."""

    links: Ints  # rows of the example's origins
    family: Ints  # (links,)
    split: Ints  # (families,)
    start: Ints  # (families + 1,) of their states
    part: Ints  # (states,) among all splits' parts
    part_start: Ints  # (splits + 1,)
    labels: Ints  # (splits, configs) each config's part
    columns: Floats  # (states, LINK_WIDTH)
    amounts: Floats  # (states, 2) for one link


def configurable_links(example: Example) -> Ints:
    """The rows of `sites.origins` that are links, those with the same ends together."""
    origins = example.sites.origins
    if origins is None:
        return np.zeros(0, np.int64)
    links = np.flatnonzero(origins.group >= 0)
    return links[np.lexsort(_ends(example, origins, links).T)]


def link_blocks(example: Example, options: FeatureSettings, memory: float) -> Iterator[LinkPlan]:
    """Plans that each fit in about `memory`, and together cover every link once."""
    links, origins = configurable_links(example), example.sites.origins
    if origins is None or not len(links):
        return
    first, _ = distinct_rows(_ends(example, origins, links))
    splits = int(np.clip(memory / (_BYTES_PER_CONFIG * len(example.configs) + 2**15), 1, 2**31))
    for block in np.split(links, first[splits::splits]):
        yield plan_links(example, block, options, Budget())


def plan_links(example: Example, links: Ints, options: FeatureSettings, budget: Budget) -> LinkPlan:
    origins, configs, tensors = example.sites.origins, example.layouts, example.sites.tensors
    assert origins is not None
    site, slot = origins.site[links], origins.slot[links]
    ends, operand = _ends(example, origins, links), tensors[site, slot]
    facts = [origins.kind, origins.distance, origins.nearer, origins.axes]
    own = [operand.shape, operand.layout, operand.nbytes, example.sites.opcode[site]]
    one, family = distinct_rows(np.column_stack([ends, *own, *(each[links] for each in facts)]))
    first, split = distinct_rows(ends[one])
    budget.spend(labels=len(first) * len(configs))

    classes, start = configs.option_classes[:SLOTS], configs.option_start
    classes = classes - np.minimum.reduceat(classes, start[:-1], axis=1)[:, configs.option_group]
    splits = [
        partition(
            [
                classes[fed, start[group] :].take(configs.choices[group]),
                classes[0, start[source] :].take(configs.choices[source]),
            ],
            configs.option_counts[[group, source]],
            len(configs),
        )
        for group, fed, source in ends[one[first]].tolist()
    ]
    parts = np.array([len(each.example) for each in splits])
    part_start = starts(parts)
    part = ranges(part_start[split], parts[split])
    budget.spend(choices=len(part))
    config = np.concatenate([each.example for each in splits])[part]
    columns, amounts = link_rows(example, np.repeat(links[one], parts[split]), config, options)
    labels = np.array([each.label for each in splits])
    return LinkPlan(
        links, family, split, starts(parts[split]), part, part_start, labels, columns, amounts
    )


def link_rows(
    example: Example, links: Ints, config: Ints, options: FeatureSettings
) -> tuple[Floats, Floats]:
    """The columns and the amounts of (link, config) rows. The columns are about of unit size."""
    origins, configs = example.sites.origins, example.layouts
    assert origins is not None
    row, slot, source = np.arange(len(links)), origins.slot[links], origins.group[links]
    choices = Choices(example, origins.site[links], config)
    tensor, wanted = choices.tensors[row, slot], choices.minor_axes[row, slot]
    made_by = configs.option_start[source] + configs.choices[source, config]
    named = configs.options[made_by, :2]
    source_given, given = named[:, 0] >= 0, choices.given[row, slot]
    made = np.where(
        source_given[:, None], along(origins.axes[links], named, -1), tensor.layout[:, :2]
    )
    differs, nbytes = made != wanted, choices.byte_share[row, slot]
    paddings = [np.log(compact_padding(*along(tensor.shape, a, 1).T)) / 2 for a in (made, wanted)]
    amounts = nbytes[:, None] * np.column_stack([differs[:, 0], np.ones(len(row))])

    rejected = np.zeros((len(row), 3))
    if options.groups.get("frequency"):
        selection = example.selection
        by_slot = np.stack([selection.rejected((each,)) for each in range(3)])
        ends = np.column_stack([by_slot[0, made_by], by_slot[slot, choices.option]])
        rejected = selection.trust * np.column_stack([ends, np.ones(len(row))])
    opcode, nearer = example.sites.opcode[choices.site], origins.nearer[links]
    flags = [
        *(differs[:, 0], differs[:, 1], given, source_given, given & source_given),
        *(made[:, 0] != tensor.layout[:, 0], wanted[:, 0] != tensor.layout[:, 0]),
        *(opcode == opcodes.CONVOLUTION, opcode == opcodes.DOT, opcode == opcodes.RESHAPE),
        *(origins.kind[links] == RESHAPE, slot == 2, nearer == 0, nearer == 1),
        *(origins.distance[links] == 0, (origins.axes[links] != np.arange(6)).any(axis=1)),
    ]
    sizes = [
        np.log1p(origins.distance[links]) - 1,
        (tensor.layout >= 0).sum(axis=1) - 3,
        np.log(nbytes + 1e-7) / 3 + 2,
        paddings[0] - paddings[1],
    ]
    columns = np.column_stack([2.0 * np.column_stack(flags) - 1, *sizes, *paddings, rejected])
    return columns.clip(-5, 5).astype(np.float32), amounts


def _ends(example: Example, origins: Origins, links: Ints) -> Ints:
    """(links, 3) the site's group, its slot, and the group that feeds that."""
    group = example.layouts.group[origins.site[links]]
    return np.column_stack([group, origins.slot[links], origins.group[links]])
