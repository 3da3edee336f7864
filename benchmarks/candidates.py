"""The search space made from each layout file's graph alone, beside the one that the file holds."""

from collections.abc import Set

import numpy as np

import pipeline
from benchmarks.harness import Bench, label, print_table
from pipeline.data.tree import GraphFile
from pipeline.graph.configs import Configs, LayoutConfigs
from pipeline.support.arrays import Ints

_MAX_FILES = 60


def main(bench: Bench) -> None:
    files = [file for file in bench.dataset.files if file.kind == "layout"]
    print_table(
        "Of (node, option) pairs, and of pairs of tied nodes.",
        ["graph", "configs", "options found", "made that are real", "ties found", "ties real"],
        (_compare_spaces(file) for file in files[:_MAX_FILES]),
    )


def _compare_spaces(file: GraphFile) -> list[object]:
    real = pipeline.read_graph(file.path)
    made = pipeline.candidates(real)
    return [label(file), len(real.runtime), *agreement(real.configs, made.configs)]


def agreement(real: Configs, made: Configs) -> list[float]:
    """Return the recall and the precision of the made options, and then those of the made ties."""
    assert isinstance(real, LayoutConfigs) and isinstance(made, LayoutConfigs)
    _, in_real, in_made = np.intersect1d(real.nodes, made.nodes, return_indices=True)
    real_ties = _tied_pairs(real.group[in_real])
    made_ties = _tied_pairs(made.group[in_made])
    of_options = _recall_and_precision(_options_of_nodes(real), _options_of_nodes(made))
    of_ties = _recall_and_precision(real_ties, made_ties)
    return of_options + of_ties


def _recall_and_precision(real: Set[object], made: Set[object]) -> list[float]:
    common = len(real & made)
    return [common / max(len(real), 1), common / max(len(made), 1)]


def _options_of_nodes(configs: LayoutConfigs) -> set[tuple[int, bytes]]:
    tables = np.split(configs.options, configs.option_start[1:-1])
    pairs: set[tuple[int, bytes]] = set()
    for node, group in zip(configs.nodes.tolist(), configs.group, strict=True):
        pairs.update((node, option.tobytes()) for option in tables[group])
    return pairs


def _tied_pairs(group: Ints) -> set[int]:
    """Return each pair of tied sites as its place in a flattened (sites, sites) matrix."""
    is_tied = group[:, None] == group
    return set(np.flatnonzero(np.triu(is_tied, 1)).tolist())
