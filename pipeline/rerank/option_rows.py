"""One row per option of a layout graph: what the networks, the search and its shapes say of it."""

import numpy as np

from pipeline.arrays import Floats
from pipeline.features.amounts import USUAL_PRICES, site_amounts
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings
from pipeline.features.selection import OUTPUT, WHOLE
from pipeline.features.views import option_choices
from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import as_runtimes, fit_effects

SMALL_EFFECT = (
    3e-4  # effects run from 0.01 % to 400 %, so all are on the scale log(1 + effect / this)
)

_FITTED_CONFIGS = 2000

# By name: 1 where the effect can only grow with the column.
COLUMNS = {
    "network": 1,
    "usual_price": 1,
    "output_price": 1,
    "operand_price": 1,
    "padded_multiply_adds": 1,
    "padded_bytes": 1,
    "moved_bytes": 1,
    "output_rejected": 1,
    "option_rejected": 1,
    "output_rarity": 1,
    "option_rarity": 1,
    "trust": 0,
    "sites": 0,
    "byte_share": 0,
    "multiply_add_share": 0,
    "is_reshape": 0,
}


def log_scale(effect: Floats) -> Floats:
    return np.log1p(effect / SMALL_EFFECT)


def option_rows(example: Example, network: Floats, features: FeatureSettings) -> Floats:
    """(options, columns). The networks' opinion is the additive fit to their scores."""
    configs, selection = example.layouts, example.selection
    group, count = configs.option_group, len(configs.options)
    amounts = np.zeros((2, count, USUAL_PRICES.shape[1] - 1))
    for choices in option_choices(example):
        for view in range(2):
            np.add.at(amounts[view], choices.option, site_amounts(choices, view, features))
    prices = np.einsum("voa,va->vo", amounts, USUAL_PRICES[:, :-1])
    said = _additive_part(configs, network)
    costs = [said, prices.sum(axis=0), *prices, *amounts[0, :, :3].T]
    trust = selection.trust * bool(features.groups.get("frequency"))
    searched = [
        measure(s) for measure in (selection.rejected, selection.rarity) for s in (OUTPUT, WHOLE)
    ]
    sites = np.bincount(configs.group)
    work = [np.bincount(configs.group, share) for share in example.work[configs.nodes].T]
    reshapes = np.bincount(configs.group, example.sites.opcode == opcodes.RESHAPE) / sites
    return np.column_stack(
        [
            *(log_scale(_over_the_best(example, cost)) for cost in costs),
            *(trust * values for values in [*searched, np.ones(count)]),
            *(values[group] for values in (np.log(sites), *np.log(np.add(work, 1e-7)), reshapes)),
        ]
    )


def _additive_part(configs: LayoutConfigs, network: Floats) -> Floats:
    """(options,). Scores have no noise, so of a long list some configs and every option will do."""
    some = np.arange(0, len(configs), len(configs) // _FITTED_CONFIGS + 1)
    rows = np.union1d(some, configs.option_example[configs.option_example >= 0])
    return fit_effects(configs.take(rows), as_runtimes(network)[rows]).effect


def _over_the_best(example: Example, cost: Floats) -> Floats:
    configs, occurs = example.layouts, example.selection.share > 0
    best = np.full(len(configs.option_counts), np.inf)
    np.minimum.at(best, configs.option_group[occurs], cost[occurs])
    return np.where(occurs, cost - best[configs.option_group], 0)
