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

_ARCHITECTURES = {  # the training graphs of each
    "nlp": (90, 85, 12, 11, 5, 4),
    "xla": (21, 8, 6, 6, 5, 3, 3, 3, 2, 2, 2, *[1] * 8),
}
_STRUCTURES = {"nlp": 42, "xla": 60}  # among the training graphs
_KINSHIP = {  # graphs with a training graph's structure, with only its architecture, with neither
    "nlp": {"valid": (18, 2, 0), "test": (16, 1, 0)},
    "xla": {"valid": (2, 4, 1), "test": (4, 3, 1)},
}
_NODES = {  # these are deciles, from the least to the greatest
    "nlp": (876, 1316, 1756, 1976, 2704, 3296, 5400, 7292, 10_117, 10_124, 21_919),
    "xla": (372, 3163, 5358, 5689, 7768, 10_449, 13_867, 19_541, 21_338, 25_544, 43_615),
}
_CONFIGS = {  # likewise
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


def catalogue(source: Source, scale: float, seed: int) -> list[Listing]:
    """That fraction of the dataset's graphs, and at least one for each split."""
    rng = np.random.default_rng([seed, *source.encode()])
    counts, searched = (
        [max(round(scale * each), 1) for each in PUBLISHED_COUNTS[f"layout:{source}:{search}"]]
        for search in ("random", "default")
    )
    train = _training_graphs(source, counts[0], rng)
    valid, test = (
        _kin(train, split, number, rng)
        for split, number in zip(("valid", "test"), counts[1:], strict=True)
    )
    # A larger graph got fewer configs. The graphs with the very fewest were never searched.
    labelled = sorted([*train, *valid], key=lambda each: -each.nodes * rng.lognormal(0, 0.5))
    unsearched = [each for each in labelled if each.split == "train"][: counts[0] - searched[0]]
    labelled.sort(key=lambda each: each not in unsearched)
    quantiles = _evenly(len(labelled))
    configs = _at(_CONFIGS[source], quantiles * (quantiles > _WITH_FEWEST_CONFIGS[source]))
    return test + [
        replace(each, configs=number, is_searched=each not in unsearched)
        for each, number in zip(labelled, configs, strict=True)
    ]


def _training_graphs(source: Source, number: int, rng: np.random.Generator) -> list[Listing]:
    """Evenly spaced among all of the dataset's, so that any fraction is alike."""
    graphs = np.array(_ARCHITECTURES[source])
    structures = np.maximum(np.round(graphs * _STRUCTURES[source] / graphs.sum()), 1).astype(int)
    nodes = iter(rng.permutation(_at(_NODES[source], _evenly(structures.sum()))).tolist())
    every = []
    for architecture, (own, shapes) in enumerate(zip(graphs, structures, strict=True)):
        depths = [next(nodes) for _ in range(shapes)]
        every += [(architecture, depths[i * shapes // own]) for i in range(own)]
    chosen = (_evenly(number) * len(every)).astype(int)
    return [Listing(source, "train", *every[i]) for i in chosen]


def _kin(
    train: Sequence[Listing], split: str, number: int, rng: np.random.Generator
) -> list[Listing]:
    source, found = train[0].source, []
    shares = np.cumsum(_KINSHIP[source][split]) / sum(_KINSHIP[source][split])
    for distance in shares.searchsorted(_evenly(number)):
        graph = replace(train[int(rng.integers(len(train)))], split=split)
        if distance > 0:
            graph = replace(graph, nodes=_at(_NODES[source], rng.random(1))[0])
        if distance > 1:
            graph = replace(graph, architecture=int(rng.integers(100, 2**31)))
        found.append(graph)
    return found


def _evenly(number: int) -> Floats:
    return (np.arange(number) + 0.5) / number


def _at(deciles: Sequence[int], quantiles: Floats) -> list[int]:
    values = np.exp(np.interp(quantiles, np.linspace(0, 1, len(deciles)), np.log(deciles)))
    return [round(each) for each in values]
