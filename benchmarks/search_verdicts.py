"""A check against the TPU that needs no runtimes: the verdicts of the search behind a default file.

The search measured its options on a TPU, and left the slow ones at a low share. A model that has
not seen those shares should predict a rejected option to be slower than a kept one.
"""

from dataclasses import replace
from statistics import fmean

import numpy as np

from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.graph import Graph
from pipeline.support.arrays import Floats
from pipeline.tools.loaded_bundle import Bundle

# An option's count, over the mean count in its group.
_REJECTED_BELOW = 0.12
_KEPT_ABOVE = 0.5
_UNIFORM_DRAWS = 400


def measure_agreement(bundle: Bundle, searched: Graph, collection: str) -> float:
    """Return the share of (rejected, kept) pairs that it orders rightly, as a mean over groups."""
    configs = searched.configs
    assert isinstance(configs, LayoutConfigs)
    predicted = _predict_each_option(bundle, searched, configs, collection)
    by_group = []
    for group, option_count in enumerate(configs.option_counts):
        in_group = configs.option_group == group
        relative_count = configs.option_shares[in_group] * option_count
        rejected = predicted[in_group][relative_count < _REJECTED_BELOW]
        kept = predicted[in_group][relative_count > _KEPT_ABOVE]
        if len(rejected) and len(kept):
            by_group.append(np.mean(rejected[:, None] > kept))
    return fmean(by_group)


def _predict_each_option(
    bundle: Bundle, graph: Graph, configs: LayoutConfigs, collection: str
) -> Floats:
    """Return (options,) the runtime with that option, and the commonest in every other group."""
    rng = np.random.default_rng(0)
    draws = rng.integers(
        configs.option_counts[:, None], size=(len(configs.choices), _UNIFORM_DRAWS)
    )
    uniform = replace(configs, choices=draws, counts=np.ones(_UNIFORM_DRAWS, np.int64))
    unsearched = replace(graph, configs=uniform, runtime=np.full(_UNIFORM_DRAWS, np.nan))
    cost_model = bundle.cost_model(unsearched, collection=collection)

    group = configs.option_group
    option = np.arange(len(group))
    commonest = [np.bincount(choices).argmax() for choices in configs.choices]
    choices = np.tile(np.array(commonest)[:, None], len(option))  # (groups, options)
    choices[group, option] = option - configs.option_start[group]
    probes = replace(configs, choices=choices, counts=np.ones(len(option), np.int64))
    return cost_model.predict(probes.expand())
