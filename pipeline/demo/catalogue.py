"""Which layout graphs `demo --scale` writes, so that they are related as the dataset's are.

An *architecture* is a design such as BERT. A *structure* is one depth of it, so its graphs have the
same nodes and edges, and differ only in their sizes. The figures here summarise the list of the
dataset's files, as given by the GitHub repositories thanhhau097/google_fast_or_slow and
yamaguchi-milkcocholate/fast-or-slow-predic-ai-model-runtime.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.dataset import PUBLISHED_COUNTS
from pipeline.graph.collections import Source
from pipeline.support.arrays import Floats

_GRAPHS_PER_ARCHITECTURE = {  # among the training graphs
    "nlp": (90, 85, 12, 11, 5, 4),
    "xla": (21, 8, 6, 6, 5, 3, 3, 3, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1),
}
_STRUCTURES = {"nlp": 42, "xla": 60}  # among the training graphs
_KINSHIP = {  # graphs with a training graph's structure, with only its architecture, with neither
    "nlp": {"valid": (18, 2, 0), "test": (16, 1, 0)},
    "xla": {"valid": (2, 4, 1), "test": (4, 3, 1)},
}
_NODE_DECILES = {  # from the least to the greatest
    "nlp": (876, 1316, 1756, 1976, 2704, 3296, 5400, 7292, 10_117, 10_124, 21_919),
    "xla": (372, 3163, 5358, 5689, 7768, 10_449, 13_867, 19_541, 21_338, 25_544, 43_615),
}
_CONFIG_DECILES = {
    "nlp": (10_750, 19_720, 27_680, 37_976, 54_152, 67_000, 87_832, *[100_040] * 4),
    "xla": (20, 380, 2118, 4688, 7040, 7560, 9760, 11_336, 17_592, 22_944, 100_040),
}
_WITH_FEWEST_CONFIGS = {"nlp": 0, "xla": 5 / 76}  # the share of the labelled random files


@dataclass(frozen=True, eq=False)
class Listing:
    """One graph. It has a random file, and mostly a default file too."""

    source: Source
    split: str
    architecture: int
    nodes: int  # about; with the architecture, this decides the structure
    configs: int = 0  # that were measured, or 0 for a test graph
    is_searched: bool = True


def list_graphs(source: Source, scale: float, seed: int) -> list[Listing]:
    """List the fraction `scale` of the dataset's graphs, and at least one for each split."""
    rng = np.random.default_rng([seed, *source.encode()])
    train_count, valid_count, test_count = scaled_counts(f"layout:{source}:random", scale)
    searched_count, _, _ = scaled_counts(f"layout:{source}:default", scale)
    train = _list_training_graphs(source, train_count, rng)
    valid = _list_relatives(train, "valid", valid_count, rng)
    test = _list_relatives(train, "test", test_count, rng)
    return test + _assign_config_counts(train + valid, train_count - searched_count, rng)


def scaled_counts(collection: str, scale: float) -> list[int]:
    """Return that fraction of the number of files in each split, and at least 1."""
    return [max(round(scale * count), 1) for count in PUBLISHED_COUNTS[collection]]


def _list_training_graphs(source: Source, count: int, rng: np.random.Generator) -> list[Listing]:
    """Pick graphs evenly spaced among all of the dataset's, so that any fraction is typical."""
    graph_counts = np.array(_GRAPHS_PER_ARCHITECTURE[source])
    proportional = np.round(graph_counts * _STRUCTURES[source] / graph_counts.sum())
    structure_counts = np.maximum(proportional, 1).astype(int)
    sizes = _interpolate_deciles(_NODE_DECILES[source], _even_quantiles(structure_counts.sum()))
    unused_sizes = iter(rng.permutation(sizes).tolist())

    all_graphs = []
    for architecture, graph_count in enumerate(graph_counts):
        structure_sizes = [next(unused_sizes) for _ in range(structure_counts[architecture])]
        for i in range(graph_count):
            nodes = structure_sizes[i * len(structure_sizes) // graph_count]
            all_graphs.append((architecture, nodes))
    picked = [all_graphs[i] for i in (_even_quantiles(count) * len(all_graphs)).astype(int)]
    return [Listing(source, "train", architecture, nodes) for architecture, nodes in picked]


def _list_relatives(
    train: Sequence[Listing], split: str, count: int, rng: np.random.Generator
) -> list[Listing]:
    """Derive a split's graphs from training graphs, as closely related as the dataset's are."""
    source = train[0].source
    kinship = _KINSHIP[source][split]
    cumulative_shares = np.cumsum(kinship) / sum(kinship)
    graphs = []
    for distance in cumulative_shares.searchsorted(_even_quantiles(count)):
        graph = replace(train[int(rng.integers(len(train)))], split=split)
        if distance > 0:  # another structure
            (nodes,) = _interpolate_deciles(_NODE_DECILES[source], rng.random(1))
            graph = replace(graph, nodes=nodes)
        if distance > 1:  # another architecture
            graph = replace(graph, architecture=int(rng.integers(100, 2**31)))
        graphs.append(graph)
    return graphs


def _assign_config_counts(
    labelled: Sequence[Listing], unsearched_count: int, rng: np.random.Generator
) -> list[Listing]:
    """Give larger graphs fewer configs. The training graphs with the fewest are never searched."""
    source = labelled[0].source
    largest_first = sorted(labelled, key=lambda graph: -graph.nodes * rng.lognormal(0, 0.5))
    unsearched = [graph for graph in largest_first if graph.split == "train"][:unsearched_count]
    searched = [graph for graph in largest_first if graph not in unsearched]
    quantiles = _even_quantiles(len(labelled))
    quantiles[quantiles <= _WITH_FEWEST_CONFIGS[source]] = 0
    config_counts = _interpolate_deciles(_CONFIG_DECILES[source], quantiles)
    return [
        replace(graph, configs=config_count, is_searched=graph not in unsearched)
        for graph, config_count in zip(unsearched + searched, config_counts, strict=True)
    ]


def _even_quantiles(count: int) -> Floats:
    return (np.arange(count) + 0.5) / count


def _interpolate_deciles(deciles: Sequence[int], quantiles: Floats) -> list[int]:
    values = np.exp(np.interp(quantiles, np.linspace(0, 1, len(deciles)), np.log(deciles)))
    return [round(value) for value in values]
