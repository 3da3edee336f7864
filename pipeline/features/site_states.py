"""The columns of configurable nodes, computed once per distinct local choice."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Ints, starts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings, Table, layout_columns
from pipeline.features.views import Choices
from pipeline.graph.states import Partitions


@dataclass(frozen=True)
class SiteStates:
    choices: Choices  # one row per state, one site's after another
    table: Table
    start: Ints  # (sites + 1,)
    group_sets: list[int]  # (sites,)


def _group_sets(example: Example) -> list[int]:
    """The groups that each site's columns depend on: its own, and those of the sites feeding it."""
    configs = example.layouts
    varies = (configs.option_counts > 1).tolist()
    own = [varies[group] << group for group in configs.group.tolist()]
    group_sets = own.copy()
    for site, _, source in example.sites.links.tolist():
        group_sets[site] |= own[source]
    return group_sets


def site_states(
    example: Example, sites: Ints, partitions: Partitions, options: FeatureSettings
) -> SiteStates:
    every_site = _group_sets(example)
    group_sets = [every_site[site] for site in sites.tolist()]
    configs = [partitions[group_set].example for group_set in group_sets]
    sizes = np.array([len(part) for part in configs], np.int64)
    partitions.budget.spend(states=int(sizes.sum()))
    choices = Choices(example, np.repeat(sites, sizes), np.concatenate([sites[:0], *configs]))
    return SiteStates(choices, layout_columns(choices, options), starts(sizes), group_sets)
