"""The reranker's columns: a row per option of a layout graph, or per config of a kernel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pipeline.features.example import Choices, Example, option_means
from pipeline.features.featurizer import layout_columns, tile_columns
from pipeline.features.frequency import OUTPUT, WHOLE
from pipeline.features.tensors import along
from pipeline.features.tile_sizes import KERNEL_COLUMNS, kernel_columns
from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import as_runtimes, mean_effects, over_the_best, standardised_effects
from pipeline.graph.graph import Kind
from pipeline.models.gnn.prior import OUTPUTS
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import implied_copies, option_terms, prior_costs
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import rounded
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, Ints, score_ranks

_COPIES = ("copied_bytes", "copies")
_COSTS = (
    *("prior_cost", "output_prior_cost", "operand_prior_cost"),
    *("padded_multiply_adds", "padded_bytes", "moved_bytes"),
)
_FACTS = tuple(
    f"{slot}_{fact}"
    for fact in ("given", "minor_axis", "minor_role", "minor_size", "second_size", "rank")
    for slot in ("output", "lhs", "rhs")
)
_OPTION_COLUMNS = (
    *("network", *_COSTS),  # over the group's best option, on a log scale
    *("output_rejected", "option_rejected", "output_rarity", "option_rarity", "search_evidence"),
    *("sites", "byte_share", "multiply_add_share", "is_reshape"),
    *(*_COPIES, "paired_output_rejected", "paired_option_rejected"),
    *("familiarity", "network_rank"),
    *(f"{name}.standardised" for name in (*_COSTS, *_COPIES)),
    *_FACTS,
)
_DECIMALS = 3  # of columns that come from a network's float32 scores


@dataclass(frozen=True)
class Candidates:
    """A graph's distinct configs as the reranker sees them."""

    network: Floats  # (configs,) the first model's score
    counts: Ints  # (configs,)
    runtime: Floats  # (configs,)
    familiarity: float  # to the first model
    rows: Ints  # a kernel's shortlist; or the configs that a layout graph's effects are fitted to
    columns: Floats  # (options or shortlist, `column_names`)
    layouts: LayoutConfigs | None = None

    @property
    def is_familiar(self) -> bool:
        return self.familiarity > 0.5

    def stacked(self, further: Sequence[Floats]) -> Self:
        """With the columns of further models, from each one's (configs,) scores."""
        if not further:
            return self
        ranks = np.column_stack([self._by_row(scores) for scores in [self.network, *further]])
        added = np.column_stack([ranks[:, 1:], ranks[:, 1:] - ranks[:, :1], ranks.std(axis=1)])
        return replace(self, columns=np.hstack([self.columns, rounded(added, _DECIMALS)]))

    def _by_row(self, scores: Floats) -> Floats:
        """A config's rank in the shortlist, or how far an option moves its configs' ranks."""
        if self.layouts is None:
            return score_ranks(scores[self.rows], self.counts[self.rows])
        ranks = score_ranks(scores, self.counts)
        return mean_effects(self.layouts.take(self.rows), ranks[self.rows])


def column_names(kind: Kind, config_columns: Sequence[str], further: Sequence[str]) -> list[str]:
    if kind == "layout":
        own = [*_OPTION_COLUMNS, *plugin_columns(config_columns)]
    else:
        relative = [f"{name}.relative" for name in config_columns]
        own = ["network_gap", *config_columns, *relative, *KERNEL_COLUMNS]
    stacked = [f"{name}_rank{what}" for what in ("", ".over_network") for name in further]
    return [*own, *stacked, *["disagreement"] * bool(further)]


def plugin_columns(config_columns: Sequence[str]) -> list[str]:
    """Theirs are named PLUGIN.COLUMN, and ours have no dot."""
    return [name for name in config_columns if "." in name]


def candidates(
    example: Example, network: NetworkScores, prior: Prior, how: TableSettings, added: Sequence[str]
) -> Candidates:
    """`added` names the plug-ins' columns that a layout graph's options get."""
    scores, layouts = network.scores, None
    if example.kind == "layout":
        layouts, rows = example.layouts, _fitted_rows(example.layouts, how)
        table = _option_rows(example, network, rows, prior, how).round(_DECIMALS)
        if added:
            means = option_means(example, partial(_named, added), len(added))
            table = np.hstack([table, rounded(means)])
    else:
        rows = np.argsort(scores, kind="stable")[: how.shortlist]
        table = rounded(_tile_table(example.take(rows), scores[rows]))
    counts = example.configs.counts
    return Candidates(scores, counts, example.runtime, network.familiarity, rows, table, layouts)


def _tile_table(shortlist: Example, network: Floats) -> Floats:
    columns = tile_columns(shortlist).values.astype(np.float64)
    gap = (network - network.min()).round(_DECIMALS)
    return np.column_stack([gap, columns, columns - columns.mean(0), kernel_columns(shortlist)])


def _fitted_rows(configs: LayoutConfigs, how: TableSettings) -> Ints:
    """The configs that effects are fitted to. Scores have no noise, so a sample will do."""
    some = np.arange(0, len(configs), len(configs) // how.fitted_configs + 1)
    return np.union1d(some, configs.option_example[configs.option_example >= 0])


def _option_rows(
    example: Example, network: NetworkScores, rows: Ints, prior: Prior, how: TableSettings
) -> Floats:
    """(options, _OPTION_COLUMNS). The columns of the networks and the copies are additive fits."""
    configs, frequencies, scores = example.layouts, example.frequencies, network.scores
    group, count, sampled = configs.option_group, len(configs.options), example.take(rows)
    of_networks = [as_runtimes(scores)[rows], score_ranks(scores, configs.counts)[rows]]
    fitted, rank, *copies = (
        mean_effects(sampled.layouts, each) for each in [*of_networks, *implied_copies(sampled)]
    )
    terms = option_terms(example, prior)
    by_prior = prior_costs(terms, prior)
    costs = [fitted, by_prior.sum(axis=0), *by_prior, *terms[OUTPUTS, :, :3].T]
    searched = [f(s) for f in (frequencies.rejected, frequencies.rarity) for s in (OUTPUT, WHOLE)]
    sites = np.bincount(configs.group)
    work = [np.bincount(configs.group, share) for share in example.work[configs.nodes].T]
    reshapes = np.bincount(configs.group, example.sites.opcode == opcodes.RESHAPE) / sites
    paired = example.paired or defaultdict(lambda: np.zeros(count))

    def scaled(cost: Floats) -> Floats:
        return np.log1p(over_the_best(frequencies.configs, cost) / how.small_effect)

    return np.column_stack(
        [
            *map(scaled, costs),
            *(example.search_evidence * values for values in [*searched, np.ones(count)]),
            *(values[group] for values in (np.log(sites), *np.log(np.add(work, 1e-7)), reshapes)),
            *map(scaled, copies),
            *(paired["output_rejected"], paired["option_rejected"]),
            *(np.full(count, network.familiarity), rank),
            *(standardised_effects(frequencies.configs, cost) for cost in [*costs[1:], *copies]),
            option_means(example, _layout_facts, len(_FACTS)),
        ]
    )


def _layout_facts(choices: Choices) -> Floats:
    """(rows, _FACTS)."""
    minor, sizes = choices.minor_axes[..., :1], np.log(choices.minor_sizes)
    role = along(choices.example.sites.role[choices.site], minor, 0)[..., 0]
    rank = (choices.tensors.layout >= 0).sum(axis=-1)
    return np.hstack([choices.given, minor[..., 0], role, sizes[..., 0], sizes[..., 1], rank])


def _named(names: Sequence[str], choices: Choices) -> Floats:
    table = layout_columns(choices)
    return table.values[:, [table.names.index(name) for name in names]]
