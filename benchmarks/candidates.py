"""The search space made from each layout file's graph alone, beside the one that the file holds."""

import numpy as np

import pipeline
from benchmarks.harness import Bench, label, table
from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Ints

_MOST = 60


def main(bench: Bench) -> None:
    files = [file for file in bench.dataset.files if file.kind == "layout"][:_MOST]
    graphs = ((file, pipeline.read_graph(file.path)) for file in files)
    table(
        "Of (node, option) pairs, and of pairs of tied nodes.",
        ["graph", "configs", "options found", "made that are real", "ties found", "ties real"],
        (
            [
                label(file),
                len(real.runtime),
                *agreement(real.configs, pipeline.candidates(real).configs),
            ]
            for file, real in graphs
        ),
    )


def agreement(real: object, made: object) -> list[float]:
    assert isinstance(real, LayoutConfigs) and isinstance(made, LayoutConfigs)
    _, in_real, in_made = np.intersect1d(real.nodes, made.nodes, return_indices=True)
    options = _options(real), _options(made)
    ties = _tied(real.group[in_real]), _tied(made.group[in_made])
    return [len(a & b) / max(len(each), 1) for a, b in (options, ties) for each in (a, b)]


def _options(configs: LayoutConfigs) -> set[object]:
    tables = np.split(configs.options, configs.option_start[1:-1])
    sites = zip(configs.nodes.tolist(), configs.group, strict=True)
    return {(node, option.tobytes()) for node, group in sites for option in tables[group]}


def _tied(group: Ints) -> set[object]:
    return set(np.flatnonzero(np.triu(group[:, None] == group, 1)).tolist())
