"""Column means, variances and ranges, kept per graph so that any training set can pool its own."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.features.featurizer import Table, site_states, tile_columns
from pipeline.graph.states import Partitions
from pipeline.support.arrays import Floats, Ints

_SAMPLED_CONFIGS = 256
_SAMPLED_CHOICES = 100_000  # sites x configs, which is the number of rows if nothing is tied


@dataclass(frozen=True)
class Moments:
    node: Floats  # (4, columns) the mean, the mean square, the least and the greatest
    config: Floats  # (4, columns) the same for the config columns
    signatures: Ints  # the distinct signatures of the sites


def sample_columns(example: Example) -> Table:
    """Return the config columns of an evenly spaced sample of the example's configs."""
    config_count = len(example.configs)
    site_count = max(len(example.sites.opcode), 1)
    sample_size = min(config_count, _SAMPLED_CONFIGS, _SAMPLED_CHOICES // site_count + 1)
    sample = example.take(np.linspace(0, config_count - 1, sample_size).astype(np.int64))
    if example.kind == "tile":
        return tile_columns(sample)
    sites = np.arange(len(sample.layouts.nodes))
    return site_states(sample, sites, Partitions(sample.layouts)).table


def compute_moments(example: Example) -> Moments:
    config_columns = sample_columns(example).values
    return Moments(
        node=_column_moments(example.node_columns),
        config=_column_moments(config_columns),
        signatures=np.unique(example.sites.signature),
    )


def _column_moments(table: Floats) -> Floats:
    values = table.astype(np.float64) if len(table) else np.zeros((1, table.shape[1]))
    return np.stack([values.mean(0), np.square(values).mean(0), values.min(0), values.max(0)])


def pool_moments(graphs: Iterable[Moments]) -> Moments:
    """Pool the moments of many graphs. Every graph counts the same, as it does in the metric."""
    by_graph = list(graphs)
    return Moments(
        node=_pool_columns([moments.node for moments in by_graph]),
        config=_pool_columns([moments.config for moments in by_graph]),
        signatures=np.unique(np.concatenate([moments.signatures for moments in by_graph])),
    )


def _pool_columns(by_graph: list[Floats]) -> Floats:
    moments = np.array(by_graph)  # (graphs, 4, columns)
    mean, mean_square = moments[:, :2].mean(0)
    return np.stack([mean, mean_square, moments[:, 2].min(0), moments[:, 3].max(0)])
