"""The reranker's columns: a row per option of a layout graph, or per config of a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pipeline.features.example import Choices, Example, option_means
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.features.frequency import OUTPUT, WHOLE
from pipeline.features.tensors import take_axes
from pipeline.features.tile_sizes import KERNEL_COLUMNS, kernel_columns
from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import (
    as_runtimes,
    mean_effects,
    standardised_effects,
    subtract_best_option,
)
from pipeline.graph.graph import Kind
from pipeline.models.gnn.prior import OPERANDS, OUTPUTS
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import implied_copies, option_terms, prior_costs
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import round_columns
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, Ints, score_ranks

_COSTS = (
    "prior_cost",
    "output_prior_cost",
    "operand_prior_cost",
    "padded_multiply_adds",
    "padded_bytes",
    "moved_bytes",
)
_COPIES = ("copied_bytes", "copies")
_FACTS = tuple(
    f"{slot}_{fact}"
    for fact in ("given", "minor_axis", "minor_role", "minor_size", "second_size", "rank")
    for slot in ("output", "lhs", "rhs")
)
# Stored trees read the columns by their places, so this order must not change.
_OPTION_COLUMNS = (
    "network",
    *_COSTS,
    "output_rejected",
    "option_rejected",
    "output_rarity",
    "option_rarity",
    "search_evidence",
    "sites",
    "byte_share",
    "multiply_add_share",
    "is_reshape",
    *_COPIES,
    "paired_output_rejected",
    "paired_option_rejected",
    "familiarity",
    "network_rank",
    *(f"{name}.standardised" for name in (*_COSTS, *_COPIES)),
    *_FACTS,
)
_DECIMALS = 3  # of columns that come from a network's float32 scores


@dataclass(frozen=True)
class RerankTable:
    """A graph's distinct configs as the reranker sees them.

    The cache has the first two fields already, in the first model's score table.
    """

    network: Floats = field(metadata={"stored": False})  # (configs,) the first model's score
    counts: Ints = field(metadata={"stored": False})  # (configs,)
    rows: Ints  # a kernel's shortlist; or the configs that a layout graph's effects are fitted to
    columns: Floats  # (options or shortlist, `column_names`)
    layouts: LayoutConfigs | None = None

    def with_further_models(self, further: Sequence[Floats]) -> Self:
        """Add the columns that describe further models, from each one's (configs,) scores."""
        if not further:
            return self
        ranks = np.column_stack([self._rank_by_row(scores) for scores in [self.network, *further]])
        of_first, of_further = np.hsplit(ranks, [1])
        added = np.column_stack([of_further, of_further - of_first, ranks.std(axis=1)])
        return replace(self, columns=np.hstack([self.columns, round_columns(added, _DECIMALS)]))

    def _rank_by_row(self, scores: Floats) -> Floats:
        """Return a config's rank in the shortlist, or how far an option moves the ranks."""
        if self.layouts is None:
            return score_ranks(scores[self.rows], self.counts[self.rows])
        ranks = score_ranks(scores, self.counts)
        return mean_effects(self.layouts.take(self.rows), ranks[self.rows])


def column_names(kind: Kind, config_columns: Sequence[str], further: Sequence[str]) -> list[str]:
    if kind == "layout":
        names = [*_OPTION_COLUMNS, *plugin_columns(config_columns)]
    else:
        relative = [f"{name}.relative" for name in config_columns]
        names = ["network_gap", *config_columns, *relative, *KERNEL_COLUMNS]
    if further:
        names += [f"{model}_rank" for model in further]
        names += [f"{model}_rank.over_network" for model in further]
        names.append("disagreement")
    return names


def plugin_columns(config_columns: Sequence[str]) -> list[str]:
    """A plug-in's columns are named PLUGIN.COLUMN, and the built-in ones have no dot."""
    return [name for name in config_columns if "." in name]


def build_rerank_table(
    example: Example,
    network: NetworkScores,
    prior: Prior,
    settings: TableSettings,
    plugin_names: Sequence[str],
) -> RerankTable:
    """Compute a graph's columns. A layout graph also gets the plug-ins' columns of those names."""
    scores = network.scores
    counts = example.configs.counts
    if example.kind == "tile":
        shortlist = np.argsort(scores, kind="stable")[: settings.shortlist]
        columns = round_columns(_describe_tiles(example.take(shortlist), scores[shortlist]))
        return RerankTable(scores, counts, shortlist, columns)
    rows = _sample_for_effects(example.layouts, settings.fitted_configs)
    columns = _describe_options(example, network, rows, prior, settings).round(_DECIMALS)
    if plugin_names:
        means = option_means(example, partial(_select_columns, plugin_names), len(plugin_names))
        columns = np.hstack([columns, round_columns(means)])
    return RerankTable(scores, counts, rows, columns, example.layouts)


def _describe_tiles(shortlist: Example, network: Floats) -> Floats:
    columns = tile_columns(shortlist).values.astype(np.float64)
    gap = (network - network.min()).round(_DECIMALS)
    return np.column_stack([gap, columns, columns - columns.mean(0), kernel_columns(shortlist)])


def _sample_for_effects(configs: LayoutConfigs, wanted: int) -> Ints:
    """Scores have no noise, so a sample that has every option will do to fit their effects."""
    evenly_spaced = np.arange(0, len(configs), len(configs) // wanted + 1)
    return np.union1d(evenly_spaced, configs.option_example[configs.option_example >= 0])


def _describe_options(
    example: Example, network: NetworkScores, rows: Ints, prior: Prior, settings: TableSettings
) -> Floats:
    """Return (options, _OPTION_COLUMNS)."""
    configs = example.layouts
    counted = example.frequencies.configs
    sample = example.take(rows)

    # The network and the copies give a value per config. An additive fit makes it one per option.
    columns = {
        "network_rank": mean_effects(
            sample.layouts, score_ranks(network.scores, configs.counts)[rows]
        ),
        "familiarity": np.full(len(configs.options), network.familiarity),
    }
    costs = {"network": mean_effects(sample.layouts, as_runtimes(network.scores)[rows])}
    for name, by_config in zip(_COPIES, implied_copies(sample), strict=True):
        costs[name] = mean_effects(sample.layouts, by_config)
    costs |= _prior_costs(example, prior)

    # Each cost is given over its group's best option, on a log scale, and also standardised.
    for name, cost in costs.items():
        columns[name] = np.log1p(subtract_best_option(counted, cost) / settings.small_effect)
        if name != "network":
            columns[f"{name}.standardised"] = standardised_effects(counted, cost)
    columns |= _frequency_columns(example)
    columns |= _group_columns(example)
    columns |= zip(_FACTS, option_means(example, _layout_facts, len(_FACTS)).T, strict=True)
    return np.column_stack([columns[name] for name in _OPTION_COLUMNS])


def _prior_costs(example: Example, prior: Prior) -> dict[str, Floats]:
    terms = option_terms(example, prior)  # (branches, options, terms)
    by_branch = prior_costs(terms, prior)
    return {
        "prior_cost": by_branch.sum(axis=0),
        "output_prior_cost": by_branch[OUTPUTS],
        "operand_prior_cost": by_branch[OPERANDS],
        "padded_multiply_adds": terms[OUTPUTS, :, 0],
        "padded_bytes": terms[OUTPUTS, :, 1],
        "moved_bytes": terms[OUTPUTS, :, 2],
    }


def _frequency_columns(example: Example) -> dict[str, Floats]:
    """These count only as far as there is evidence of a search."""
    frequencies = example.frequencies
    evidence = example.search_evidence
    zeros = np.zeros(len(example.layouts.options))
    paired = example.paired or {}
    return {
        "output_rejected": evidence * frequencies.rejected(OUTPUT),
        "option_rejected": evidence * frequencies.rejected(WHOLE),
        "output_rarity": evidence * frequencies.rarity(OUTPUT),
        "option_rarity": evidence * frequencies.rarity(WHOLE),
        "search_evidence": evidence + zeros,
        "paired_output_rejected": paired.get("output_rejected", zeros),
        "paired_option_rejected": paired.get("option_rejected", zeros),
    }


def _group_columns(example: Example) -> dict[str, Floats]:
    """Describe the tied group that each option belongs to."""
    configs = example.layouts
    sites = np.bincount(configs.group)
    byte_share, multiply_add_share = example.work[configs.nodes].T
    by_group = {
        "sites": np.log(sites),
        "byte_share": np.log(np.bincount(configs.group, byte_share) + 1e-7),
        "multiply_add_share": np.log(np.bincount(configs.group, multiply_add_share) + 1e-7),
        "is_reshape": np.bincount(configs.group, example.sites.opcode == opcodes.RESHAPE) / sites,
    }
    return {name: values[configs.option_group] for name, values in by_group.items()}


def _layout_facts(choices: Choices) -> Floats:
    """Return (rows, _FACTS)."""
    minor = choices.minor_axes[..., :1]
    role = take_axes(choices.example.sites.role[choices.site], minor, 0)[..., 0]
    sizes = np.log(choices.minor_sizes)
    rank = (choices.tensors.layout >= 0).sum(axis=-1)
    return np.hstack([choices.given, minor[..., 0], role, sizes[..., 0], sizes[..., 1], rank])


def _select_columns(names: Sequence[str], choices: Choices) -> Floats:
    table = layout_columns(choices)
    return table.values[:, [table.names.index(name) for name in names]]
