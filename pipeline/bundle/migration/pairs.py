"""The second layout reranker of formats 1 to 3, whose trees compare two configs in one row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.features.featurizer import SiteStates, site_states
from pipeline.graph import opcodes
from pipeline.graph.states import Budget, OverBudgetError, Partitions
from pipeline.models.gnn.settings import Prior
from pipeline.models.gnn.untrained import implied_copies
from pipeline.models.inference import NetworkScores
from pipeline.models.trees.lightgbm_process import predict_trees, round_columns
from pipeline.support.arrays import Floats, Ints, standardise

_CONFIGS_PER_CALL = 2048
_POOLS = 3
_COPY_COLUMNS = 2  # the last of the layout table


@dataclass(frozen=True)
class PairReranker:
    trees: str
    anchors: int
    reads_copies: bool  # from format 3

    models = ()

    @property
    def nbytes(self) -> int:
        return len(self.trees)

    def rerank(
        self,
        example: Example,
        network: NetworkScores,
        further: Sequence[Floats],
        prior: Prior,
        memory: float,
    ) -> Floats:
        """Return each config's mean log-odds of being slower than an anchor."""
        counts = example.configs.counts
        columns = round_columns(_layout_table(example, memory))
        if not self.reads_copies:
            columns = columns[:, :-_COPY_COLUMNS]
        network_column = standardise(network.scores, counts).astype(np.float32)
        table = np.column_stack([network_column, columns])
        anchors = _choose_anchors(table, counts, self.anchors)
        log_odds = [
            predict_trees(self.trees, _pair_rows(chunk[:, None], anchors[None]))
            for chunk in np.split(table, range(_CONFIGS_PER_CALL, len(table), _CONFIGS_PER_CALL))
        ]
        return np.concatenate(log_odds).reshape(len(table), -1).mean(axis=1)


def _layout_table(example: Example, memory: float) -> Floats:
    """Return the sites' pooled columns and the implied copies, less their means over the graph."""
    counts = example.layouts.counts
    table = _pool_site_columns(example, memory)
    copied_bytes, copy_count = implied_copies(example)
    table = np.column_stack([table, copied_bytes, copy_count])
    table -= counts @ table / counts.sum()
    return table


def _pool_site_columns(example: Example, memory: float) -> Floats:
    """Return (configs, 3 x columns) three weighted sums of the sites' columns.

    They weigh the products evenly, the products by their work, and the reshapes by theirs.
    """
    configs = example.layouts
    is_product = opcodes.IS_PRODUCT[example.sites.opcode]
    work = example.work[configs.nodes].mean(axis=1)
    weights = np.column_stack(
        [is_product / max(is_product.sum(), 1), work * is_product, work * ~is_product]
    )
    table: Floats | None = None
    pending = np.argsort(configs.group, kind="stable")
    block_size = len(pending)
    while table is None or len(pending):
        sites = pending[:block_size]
        partitions = Partitions(configs, Budget(memory) if block_size > 1 else None)
        try:
            states = site_states(example, sites, partitions)
        except OverBudgetError:
            block_size //= 2
            continue
        pending = pending[block_size:]
        if table is None:
            table = np.zeros((len(configs), _POOLS * states.table.values.shape[1]))
        for group_set, by_part in _sum_by_group_set(states, sites, weights).items():
            table += by_part.reshape(len(by_part), -1)[partitions[group_set].label]
    return table


def _sum_by_group_set(states: SiteStates, sites: Ints, weights: Floats) -> dict[int, Floats]:
    """Return for each group set the (parts, pools, columns) weighted sum over its sites."""
    sums: dict[int, Floats] = {}
    for i, (site, group_set) in enumerate(zip(sites, states.group_sets, strict=True)):
        values = states.table.values[states.start[i] : states.start[i + 1]]
        sums[group_set] = sums.get(group_set, 0) + weights[site, :, None] * values[:, None]
    return sums


def _pair_rows(first: Floats, second: Floats) -> Floats:
    """Put one config's columns beside its difference from another's. The arguments broadcast."""
    difference = first - second
    difference[..., 0] = difference[..., 0].round(3)  # the network computes in float32
    rows = np.concatenate([np.broadcast_to(first, difference.shape), difference], axis=-1)
    return rows.reshape(-1, rows.shape[-1])


def _choose_anchors(table: Floats, counts: Floats, anchor_count: int) -> Floats:
    """Return the rows of evenly spaced configs, in an order that depends on their features alone.

    The network's score takes no part in that order: rounding could swap two near-equal configs.
    Configs with equal features count as one, which has their mean score.
    """
    features = table[:, 1:].astype(np.float64)
    key = (features * np.cos(np.arange(features.shape[1]))).sum(axis=1)
    _, first, number = np.unique(key, return_index=True, return_inverse=True)
    key_counts = np.bincount(number, counts)
    quantiles = (np.arange(anchor_count) + 0.5) / anchor_count
    chosen = np.cumsum(key_counts).searchsorted(quantiles * key_counts.sum())
    mean_score = np.bincount(number, counts * table[:, 0]) / key_counts
    anchors = table[first[chosen]]
    anchors[:, 0] = mean_score[chosen]
    return anchors
