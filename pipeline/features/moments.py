"""Column means, variances and ranges, kept per graph so that any training set can pool its own."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.features.featurizer import Table, site_states, tile_columns
from pipeline.graph.columns import MAX_RANK
from pipeline.graph.states import Partitions
from pipeline.support.arrays import Floats, Ints

_SAMPLED_CONFIGS = 256
_SAMPLED_CHOICES = 100_000  # sites x configs, which is the number of rows if nothing is tied


@dataclass(frozen=True)
class Moments:
    node: Floats  # (4, columns) the mean, the mean square, the least and the greatest
    config: Floats  # likewise
    signatures: Ints  # the distinct ones of its sites
    shapes: Floats  # likewise, a number for each distinct shape of their tensors


def sample_columns(example: Example) -> Table:
    """The config columns of a sample of the example's configs."""
    total = len(example.configs)
    wanted = min(total, _SAMPLED_CONFIGS, _SAMPLED_CHOICES // max(len(example.sites.opcode), 1) + 1)
    sample = example.take(np.linspace(0, total - 1, wanted).astype(np.int64))
    if example.kind == "tile":
        return tile_columns(sample)
    sites = np.arange(len(sample.layouts.nodes))
    return site_states(sample, sites, Partitions(sample.layouts)).table


def moments_of(example: Example) -> Moments:
    def of(values: Floats) -> Floats:
        wide = values.astype(np.float64) if len(values) else np.zeros((1, values.shape[1]))
        return np.stack([wide.mean(0), np.square(wide).mean(0), wide.min(0), wide.max(0)])

    config_columns = sample_columns(example).values
    keys = (example.sites.tensors.shape * np.pi ** np.arange(MAX_RANK)).sum(axis=-1)
    distinct = np.unique(example.sites.signature), np.unique(keys)
    return Moments(of(example.node_columns), of(config_columns), *distinct)


def pooled(graphs: Iterable[Moments]) -> Moments:
    """Every graph counts the same, as it does in the metric."""
    listed = list(graphs)

    def of(tables: list[Floats]) -> Floats:
        each = np.array(tables)
        return np.stack([*each[:, :2].mean(0), each[:, 2].min(0), each[:, 3].max(0)])

    return Moments(
        of([moments.node for moments in listed]),
        of([moments.config for moments in listed]),
        np.unique(np.concatenate([moments.signatures for moments in listed])),
        np.unique(np.concatenate([moments.shapes for moments in listed])),
    )
