"""One row of tabular features per config."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.features.example import Example
from pipeline.features.featurizer import FeatureSettings, tile_columns
from pipeline.features.rules import RULES, rule_scores
from pipeline.features.site_states import site_states
from pipeline.graph import opcodes
from pipeline.graph.budget import Budget, OverBudgetError
from pipeline.graph.configs import LayoutConfigs
from pipeline.graph.states import Partitions
from pipeline.rerank.option_rows import option_rows

_POOLS = ("products", "products_by_work", "reshapes_by_work")
_KERNEL_COLUMNS = ("nodes", "output_bytes", "lhs_bytes", "rhs_bytes")
# Trees tell 1e-17 from 0. Rounding keeps the order of a sum, and so of the nodes, from mattering.
DECIMALS = 5


@dataclass(frozen=True)
class Candidates:
    """A graph's distinct configs as the reranker sees them."""

    network: Floats  # (configs,) the networks' score
    counts: Ints  # (configs,)
    runtime: Floats  # (configs,)
    rows: Ints  # the configs that are reranked: all of a layout graph, a kernel's shortlist
    features: Floats  # (rows, columns) float32
    rules: Floats  # (rules, rows)
    trust: Floats  # (1,) in the search that found the candidates
    layouts: LayoutConfigs | None = None
    options: Floats | None = None  # (options, columns) of a layout graph
    single: Floats | None = None  # (networks, configs) out of fold, each network's own score

    def rule_scores(self) -> dict[str, Floats]:
        return dict(zip(RULES, self.rules, strict=True))


def candidates(
    example: Example,
    network: Floats,
    features: FeatureSettings,
    shortlist: int,
    memory: float,
    parts: Collection[str],
) -> Candidates:
    """The tables of parts that are not among `parts` stay empty, and their rules at 0."""
    counts, layouts, options = example.configs.counts, None, None
    if example.kind == "layout":
        rows, layouts = np.arange(len(network)), example.layouts
        table = (
            _layout_table(example, features, memory) if "reranker" in parts else np.zeros((0, 0))
        )
        if "options" in parts:
            options = option_rows(example, network, features).round(DECIMALS - 2)
    else:
        rows = np.argsort(network, kind="stable")[:shortlist]
        table = _tile_table(example.take(rows), network[rows], features)
    table = table.round(DECIMALS, out=table).astype(np.float32)
    scored = rule_scores(example, [rule for rule in RULES if rule in parts])
    rules = np.array([scored[rule][rows] if rule in scored else 0.0 * rows for rule in RULES])
    trust = np.array([trust_in(example, features)])
    return Candidates(network, counts, example.runtime, rows, table, rules, trust, layouts, options)


def trust_in(example: Example, features: FeatureSettings) -> float:
    """In the search that found a layout graph's candidates, if the features may look at that."""
    reads = example.kind == "layout" and features.groups.get("frequency")
    return example.selection.trust if reads else 0


def layout_names(config_columns: list[str]) -> list[str]:
    return [f"{column}.{pool}" for pool in _POOLS for column in config_columns]


def tile_names(config_columns: list[str]) -> list[str]:
    relative = [f"{name}.relative" for name in config_columns]
    return ["network_gap", *config_columns, *relative, *_KERNEL_COLUMNS]


def standardised(values: Floats, counts: Ints) -> Floats:
    centred = values - np.average(values, weights=counts)
    deviation = np.sqrt(np.average(centred**2, weights=counts))
    return centred / max(deviation, 1e-4)  # a spread this small is rounding, not a preference


def _layout_table(example: Example, features: FeatureSettings, memory: float) -> Floats:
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
            states = site_states(example, sites, partitions, features)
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


def _tile_table(shortlist: Example, network: Floats, features: FeatureSettings) -> Floats:
    columns = tile_columns(shortlist, features).values.astype(np.float64)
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
