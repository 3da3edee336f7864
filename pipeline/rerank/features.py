"""The reranker's tabular features: a row per option of a layout graph, or a row per config."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pipeline.features.baselines import RULES, rule_scores
from pipeline.features.example import Example, option_choices
from pipeline.features.featurizer import site_states, tile_columns
from pipeline.features.frequency import OUTPUT, WHOLE
from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import as_runtimes, fit_effects
from pipeline.graph.states import Budget, OverBudgetError, Partitions
from pipeline.models.gnn.prior import BRANCHES, NODE_TERMS, OUTPUTS, coefficients, site_terms
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, Ints

_POOLS = ("products", "products_by_work", "reshapes_by_work")
_KERNEL_COLUMNS = ("nodes", "output_bytes", "lhs_bytes", "rhs_bytes")
# Trees tell 1e-17 from 0. Rounding keeps the order of a sum, and so of the nodes, from mattering.
DECIMALS = 5
# By name: 1 where the effect can only grow with the column.
OPTION_COLUMNS = {
    "network": 1,
    "prior_cost": 1,
    "output_prior_cost": 1,
    "operand_prior_cost": 1,
    "padded_multiply_adds": 1,
    "padded_bytes": 1,
    "moved_bytes": 1,
    "output_rejected": 1,
    "option_rejected": 1,
    "output_rarity": 1,
    "option_rarity": 1,
    "search_evidence": 0,
    "sites": 0,
    "byte_share": 0,
    "multiply_add_share": 0,
    "is_reshape": 0,
}


@dataclass(frozen=True)
class Candidates:
    """A graph's distinct configs as the reranker sees them."""

    network: Floats  # (configs,) the networks' score
    counts: Ints  # (configs,)
    runtime: Floats  # (configs,)
    rows: Ints  # the configs that are reranked: all of a layout graph, a kernel's shortlist
    features: Floats  # (rows, columns) float32
    rules: Floats  # (rules, rows)
    evidence: Floats  # (1,) that a search found the candidates
    layouts: LayoutConfigs | None = None
    options: Floats | None = None  # (options, columns) of a layout graph
    single: Floats | None = None  # (networks, configs) out of fold, each network's own score

    def rule_scores(self) -> dict[str, Floats]:
        return dict(zip(RULES, self.rules, strict=True))


def candidates(
    example: Example, network: Floats, how: TableSettings, memory: float, parts: Collection[str]
) -> Candidates:
    """The tables of parts that are not among `parts` stay empty, and their rules at 0."""
    counts, layouts, options = example.configs.counts, None, None
    if example.kind == "layout":
        rows, layouts = np.arange(len(network)), example.layouts
        table = _layout_table(example, memory) if "reranker" in parts else np.zeros((0, 0))
        if "options" in parts:
            options = option_rows(example, network, how).round(DECIMALS - 2)
    else:
        rows = np.argsort(network, kind="stable")[: how.shortlist]
        table = _tile_table(example.take(rows), network[rows])
    table = table.round(DECIMALS, out=table).astype(np.float32)
    scored = rule_scores(example, [rule for rule in RULES if rule in parts])
    rules = np.array([scored[rule][rows] if rule in scored else 0.0 * rows for rule in RULES])
    evidence = np.array([example.search_evidence])
    return Candidates(
        network, counts, example.runtime, rows, table, rules, evidence, layouts, options
    )


def layout_names(config_columns: list[str]) -> list[str]:
    return [f"{column}.{pool}" for pool in _POOLS for column in config_columns]


def tile_names(config_columns: list[str]) -> list[str]:
    relative = [f"{name}.relative" for name in config_columns]
    return ["network_gap", *config_columns, *relative, *_KERNEL_COLUMNS]


def standardised(values: Floats, counts: Ints) -> Floats:
    centred = values - np.average(values, weights=counts)
    deviation = np.sqrt(np.average(centred**2, weights=counts))
    return centred / max(deviation, 1e-4)  # a spread this small is rounding, not a preference


def _layout_table(example: Example, memory: float) -> Floats:
    """The sites' columns, averaged in three ways and centred on the graph's own mean."""
    configs = example.layouts
    product = opcodes.IS_PRODUCT[example.sites.opcode]
    work = example.work[configs.nodes].mean(axis=1)
    weights = np.column_stack([product / max(product.sum(), 1), work * product, work * ~product])
    table: Floats | None = None
    pending = np.argsort(configs.group, kind="stable")
    size = len(pending)
    while table is None or len(pending):
        sites = pending[:size]
        partitions = Partitions(configs, Budget(memory) if size > 1 else None)
        try:
            states = site_states(example, sites, partitions)
        except OverBudgetError:
            size //= 2
            continue
        values, pending = states.table.values, pending[size:]
        if table is None:
            table = np.zeros((len(configs), len(_POOLS) * values.shape[1]))
        sums: dict[int, Floats] = {}  # by group set: (parts, pools, columns)
        for i, (site, group_set) in enumerate(zip(sites, states.group_sets, strict=True)):
            weighted = weights[site, :, None] * values[states.start[i] : states.start[i + 1], None]
            sums[group_set] = sums.get(group_set, 0) + weighted
        for group_set, summed in sums.items():
            table += summed.reshape(len(summed), -1)[partitions[group_set].label]
    table -= configs.counts @ table / configs.counts.sum()
    return table


def _tile_table(shortlist: Example, network: Floats) -> Floats:
    columns = tile_columns(shortlist).values.astype(np.float64)
    nbytes = shortlist.sites.tensors.nbytes
    kernel = np.log1p([len(shortlist.opcode), nbytes[0, 0], nbytes[-1, 1], nbytes[-1, 2]])
    return np.column_stack(
        [
            (network - network.min()).round(3),
            columns,
            columns - columns.mean(axis=0),
            np.tile(kernel, (len(network), 1)),
        ]
    )


def option_rows(example: Example, network: Floats, how: TableSettings) -> Floats:
    """(options, OPTION_COLUMNS). The networks' column is the additive fit to their scores."""
    configs, frequencies = example.layouts, example.frequencies
    group, count = configs.option_group, len(configs.options)
    terms = np.zeros((len(BRANCHES), count, NODE_TERMS - 1))
    for choices in option_choices(example):
        for branch in BRANCHES:
            np.add.at(terms[branch], choices.option, site_terms(choices, branch))
    prior = np.array([coefficients(example.features.prior, branch)[:-1] for branch in BRANCHES])
    prior_costs = np.einsum("bot,bt->bo", terms, prior)
    fitted = _additive_part(configs, network, how.fitted_configs)
    costs = [fitted, prior_costs.sum(axis=0), *prior_costs, *terms[OUTPUTS, :, :3].T]
    searched = [f(s) for f in (frequencies.rejected, frequencies.rarity) for s in (OUTPUT, WHOLE)]
    sites = np.bincount(configs.group)
    work = [np.bincount(configs.group, share) for share in example.work[configs.nodes].T]
    reshapes = np.bincount(configs.group, example.sites.opcode == opcodes.RESHAPE) / sites
    return np.column_stack(
        [
            *(np.log1p(_over_the_best(example, cost) / how.small_effect) for cost in costs),
            *(example.search_evidence * values for values in [*searched, np.ones(count)]),
            *(values[group] for values in (np.log(sites), *np.log(np.add(work, 1e-7)), reshapes)),
        ]
    )


def _additive_part(configs: LayoutConfigs, network: Floats, wanted: int) -> Floats:
    """(options,). Scores have no noise, so of a long list some configs and every option will do."""
    some = np.arange(0, len(configs), len(configs) // wanted + 1)
    rows = np.union1d(some, configs.option_example[configs.option_example >= 0])
    return fit_effects(configs.take(rows), as_runtimes(network)[rows]).effect


def _over_the_best(example: Example, cost: Floats) -> Floats:
    configs, occurs = example.layouts, example.frequencies.share > 0
    best = np.full(len(configs.option_counts), np.inf)
    np.minimum.at(best, configs.option_group[occurs], cost[occurs])
    return np.where(occurs, cost - best[configs.option_group], 0)
