"""The second layout reranker of formats 1 to 3, whose trees compare two configs in one row."""

from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.features.featurizer import site_states
from pipeline.graph import opcodes
from pipeline.graph.states import Budget, OverBudgetError, Partitions
from pipeline.models.gnn.untrained import implied_copies
from pipeline.models.trees.lightgbm_process import predict_trees, rounded
from pipeline.support.arrays import Floats, standardised

_CONFIGS_PER_CALL = 2048
_POOLS = 3


@dataclass(frozen=True)
class PairReranker:
    trees: str
    anchors: int
    reads_copies: bool  # from format 3

    def scores(self, example: Example, network: Floats, memory: float) -> Floats:
        """Each config's mean log-odds of being slower than an anchor."""
        counts, columns = example.configs.counts, rounded(_layout_table(example, memory))
        network = standardised(network, counts).astype(np.float32)
        table = np.column_stack([network, columns if self.reads_copies else columns[:, :-2]])
        anchors = _anchors(table, counts, self.anchors)
        odds = [
            predict_trees(self.trees, _pair_rows(chunk[:, None], anchors[None]))
            for chunk in np.split(table, range(_CONFIGS_PER_CALL, len(table), _CONFIGS_PER_CALL))
        ]
        return np.concatenate(odds).reshape(len(table), -1).mean(axis=1)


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
            table = np.zeros((len(configs), _POOLS * values.shape[1]))
        sums: dict[int, Floats] = {}  # by group set: (parts, pools, columns)
        for i, (site, group_set) in enumerate(zip(sites, states.group_sets, strict=True)):
            weighted = weights[site, :, None] * values[states.start[i] : states.start[i + 1], None]
            sums[group_set] = sums.get(group_set, 0) + weighted
        for group_set, summed in sums.items():
            table += summed.reshape(len(summed), -1)[partitions[group_set].label]
    table = np.column_stack([table, *implied_copies(example)])
    table -= configs.counts @ table / configs.counts.sum()
    return table


def _pair_rows(first: Floats, second: Floats) -> Floats:
    """One config's columns beside its difference from another's. The arguments broadcast."""
    difference = first - second
    difference[..., 0] = difference[..., 0].round(3)  # the network computes in float32
    rows = np.concatenate([np.broadcast_to(first, difference.shape), difference], axis=-1)
    return rows.reshape(-1, rows.shape[-1])


def _anchors(table: Floats, counts: Floats, wanted: int) -> Floats:
    """Evenly spaced configs, in an order that depends on their features alone.

    The network's score takes no part in that order: rounding could swap two near-equal configs.
    """
    features = table[:, 1:].astype(np.float64)
    key = (features * np.cos(np.arange(features.shape[1]))).sum(axis=1)
    _, first, alike = np.unique(key, return_index=True, return_inverse=True)
    mass = np.bincount(alike, counts)
    chosen = np.cumsum(mass).searchsorted((np.arange(wanted) + 0.5) / wanted * mass.sum())
    anchors = table[first[chosen]]
    anchors[:, 0] = (np.bincount(alike, counts * table[:, 0]) / mass)[chosen]
    return anchors
