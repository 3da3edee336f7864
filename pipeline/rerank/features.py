"""The reranker's tabular features: a row per option of a layout graph, or a row per config."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example, option_choices
from pipeline.features.featurizer import site_states, tile_columns
from pipeline.features.frequency import OUTPUT, WHOLE
from pipeline.features.tensors import along
from pipeline.graph import opcodes
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.effects import as_runtimes, centred, mean_effects
from pipeline.graph.states import Budget, OverBudgetError, Partitions
from pipeline.models.gnn.prior import OUTPUTS
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import implied_copies, option_terms, prior_costs
from pipeline.models.inference import NetworkScores
from pipeline.rerank.settings import TableSettings
from pipeline.support.arrays import Floats, Ints, score_ranks

_POOLS = ("products", "products_by_work", "reshapes_by_work")
_KERNEL_COLUMNS = ("nodes", "output_bytes", "lhs_bytes", "rhs_bytes")
# Trees tell 1e-17 from 0. Rounding keeps the order of a sum, and so of the nodes, from mattering.
DECIMALS = 5
COPY_COLUMNS = ("copied_bytes", "copies")
_COSTS = (
    *("prior_cost", "output_prior_cost", "operand_prior_cost"),
    *("padded_multiply_adds", "padded_bytes", "moved_bytes"),
)
OPTION_COLUMNS = (
    *("network", *_COSTS),  # over the group's best option, on a log scale
    *("output_rejected", "option_rejected", "output_rarity", "option_rarity", "search_evidence"),
    *("sites", "byte_share", "multiply_add_share", "is_reshape"),
    *(*COPY_COLUMNS, "paired_output_rejected", "paired_option_rejected"),
    *("familiarity", "network_rank"),
    *(f"{name}.standardised" for name in (*_COSTS, *COPY_COLUMNS)),
    *(
        f"{slot}_{fact}"
        for fact in ("given", "minor_axis", "minor_role", "minor_size", "second_size", "rank")
        for slot in ("output", "lhs", "rhs")
    ),
)


@dataclass(frozen=True)
class Candidates:
    """A graph's distinct configs as the reranker sees them."""

    network: Floats  # (configs,) the networks' score
    counts: Ints  # (configs,)
    runtime: Floats  # (configs,)
    rows: Ints  # the configs that are reranked: all of a layout graph, a kernel's shortlist
    features: Floats  # (rows, columns) float32
    familiarity: float  # to the networks
    layouts: LayoutConfigs | None = None
    options: Floats | None = None  # (options, columns) of a layout graph

    @property
    def is_familiar(self) -> bool:
        return self.familiarity > 0.5


def candidates(
    example: Example,
    network: NetworkScores,
    prior: Prior,
    how: TableSettings,
    memory: float,
    *,
    with_pairs: bool,
) -> Candidates:
    """A layout graph's configs get rows of their own only `with_pairs`, since that is slow."""
    scores, layouts, options = network.scores, None, None
    if example.kind == "layout":
        rows, layouts = np.arange(len(scores)), example.layouts
        table = _layout_table(example, memory) if with_pairs else np.zeros((0, 0))
        options = option_rows(example, network, prior, how).round(DECIMALS - 2)
    else:
        rows = np.argsort(scores, kind="stable")[: how.shortlist]
        table = _tile_table(example.take(rows), scores[rows])
    table = table.round(DECIMALS, out=table).astype(np.float32)
    counts, runtime = example.configs.counts, example.runtime
    return Candidates(scores, counts, runtime, rows, table, network.familiarity, layouts, options)


def layout_names(config_columns: list[str]) -> list[str]:
    return [f"{column}.{pool}" for pool in _POOLS for column in config_columns] + [*COPY_COLUMNS]


def tile_names(config_columns: list[str]) -> list[str]:
    relative = [f"{name}.relative" for name in config_columns]
    return ["network_gap", *config_columns, *relative, *_KERNEL_COLUMNS]


def _layout_table(example: Example, memory: float) -> Floats:
    """The sites' columns averaged in three ways, and the copies; less the graph's own mean."""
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
    table = np.column_stack([table, *implied_copies(example)])
    table -= configs.counts @ table / configs.counts.sum()
    return table


def _tile_table(shortlist: Example, network: Floats) -> Floats:
    columns = tile_columns(shortlist).values.astype(np.float64)
    nbytes = shortlist.sites.tensors.nbytes
    kernel = np.log1p([len(shortlist.opcode), nbytes[0, 0], nbytes[-1, 1], nbytes[-1, 2]])
    gap, of_kernel = (network - network.min()).round(3), np.tile(kernel, (len(network), 1))
    return np.column_stack([gap, columns, columns - columns.mean(axis=0), of_kernel])


def fitted_rows(configs: LayoutConfigs, how: TableSettings) -> Ints:
    """The configs that effects are fitted to. Scores have no noise, so a sample will do."""
    some = np.arange(0, len(configs), len(configs) // how.fitted_configs + 1)
    return np.union1d(some, configs.option_example[configs.option_example >= 0])


def option_rows(
    example: Example, network: NetworkScores, prior: Prior, how: TableSettings
) -> Floats:
    """(options, OPTION_COLUMNS). The columns of the networks and the copies are additive fits."""
    configs, frequencies, scores = example.layouts, example.frequencies, network.scores
    group, count, rows = configs.option_group, len(configs.options), fitted_rows(configs, how)
    sampled = example.take(rows)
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
        return np.log1p(over_the_best(example, cost) / how.small_effect)

    def beside_the_graphs(cost: Floats) -> Floats:
        cost = centred(frequencies.configs, cost)
        return cost / (np.sqrt(frequencies.share @ cost**2) + 1e-7)

    return np.column_stack(
        [
            *map(scaled, costs),
            *(example.search_evidence * values for values in [*searched, np.ones(count)]),
            *(values[group] for values in (np.log(sites), *np.log(np.add(work, 1e-7)), reshapes)),
            *map(scaled, copies),
            *(paired["output_rejected"], paired["option_rejected"]),
            *(np.full(count, network.familiarity), rank),
            *map(beside_the_graphs, [*costs[1:], *copies]),
            _layout_facts(example),
        ]
    )


def _layout_facts(example: Example) -> Floats:
    """(options, facts x 3 slots) what each option's layouts are, in the mean over its sites."""
    configs = example.layouts
    sums = np.zeros((len(configs.options), 18))
    for choices in option_choices(example):
        minor, sizes = choices.minor_axes[..., :1], np.log(choices.minor_sizes)
        role = along(example.sites.role[choices.site], minor, 0)[..., 0]
        rank = (choices.tensors.layout >= 0).sum(axis=-1)
        facts = [choices.given, minor[..., 0], role, sizes[..., 0], sizes[..., 1], rank]
        np.add.at(sums, choices.option, np.hstack(facts))
    return sums / np.bincount(configs.group)[configs.option_group, None]


def over_the_best(example: Example, cost: Floats) -> Floats:
    configs, occurs = example.layouts, example.frequencies.share > 0
    best = np.full(len(configs.option_counts), np.inf)
    np.minimum.at(best, configs.option_group[occurs], cost[occurs])
    return np.where(occurs, cost - best[configs.option_group], 0)
