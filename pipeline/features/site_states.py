"""The columns of configurable nodes, computed once per distinct local choice."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Ints, distinct_rows, distinct_runs, starts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings, Table, layout_columns
from pipeline.features.views import Choices
from pipeline.graph.configs import SLOTS
from pipeline.graph.states import Partitions


@dataclass(frozen=True)
class SiteStates:
    choices: Choices  # one row per state, one site's after another
    table: Table
    start: Ints  # (sites + 1,)
    group_sets: list[int]  # (sites,)


def site_looks(example: Example) -> Ints:
    """(sites,) equal for sites with equal columns under every config: all a feature may read."""
    sites, group = example.sites, example.layouts.group
    tensors, count = sites.tensors, len(group)
    facts = [tensors.shape, tensors.layout, tensors.nbytes, sites.role, sites.opcode, group]
    if len(sites.links):
        site, slot, source = sites.links.T
        minor = tensors.layout[source, 0, :2].astype(np.int64) + 1
        feeds = ((group[source] * 8 + minor[:, 0]) * 8 + minor[:, 1]) * SLOTS + slot
        bounds = np.searchsorted(site, np.arange(count + 1))
        facts.append(distinct_runs(feeds[np.lexsort((feeds, site))], bounds)[1])
    blocks = [each.reshape(count, each.size // max(count, 1)) for each in facts]
    return distinct_rows(np.concatenate(blocks, axis=1))[1]


def _group_sets(example: Example, sites: Ints) -> list[int]:
    """The groups that each site's columns depend on: its own, and those of the sites feeding it."""
    configs, links = example.layouts, example.sites.links
    varies, group = (configs.option_counts > 1).tolist(), configs.group.tolist()
    group_sets = {site: varies[group[site]] << group[site] for site in sites.tolist()}
    for site, _, source in links[np.isin(links[:, 0], sites)].tolist() if len(links) else ():
        group_sets[site] |= varies[group[source]] << group[source]
    return list(group_sets.values())


def site_states(
    example: Example, sites: Ints, partitions: Partitions, options: FeatureSettings
) -> SiteStates:
    group_sets = _group_sets(example, sites)
    configs = [partitions[group_set].example for group_set in group_sets]
    sizes = np.array([len(part) for part in configs], np.int64)
    partitions.budget.spend(choices=int(sizes.sum()))
    choices = Choices(example, np.repeat(sites, sizes), np.concatenate([sites[:0], *configs]))
    return SiteStates(choices, layout_columns(choices, options), starts(sizes), group_sets)
