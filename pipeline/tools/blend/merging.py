"""From the inputs and their weights to one ranking per graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.ensemble.blend import comparable, weighted_mean
from pipeline.ensemble.score_table import SCORES
from pipeline.formats.submission import kind_of, submitted
from pipeline.graph.metrics import ranking_of
from pipeline.support.arrays import Ints
from pipeline.tools.blend.inputs import tables_of_scores, tables_of_submissions
from pipeline.tools.blend.weights import RunWeights


def merged(inputs: Sequence[Path], weights: RunWeights, split: str) -> dict[str, Ints]:
    """Weights that were fitted on runs' scores apply to those, if the inputs have scores.

    An input without weight still decides a graph that the others lack. Earlier inputs break ties.
    """
    has_scores = all((path / SCORES).is_file() for path in inputs)
    from_scores = weights.by == "score" or (bool(weights.runs) and has_scores)
    tables = (tables_of_scores if from_scores else tables_of_submissions)(inputs, split)
    rankings = {}
    for name, table in tables.items():
        having = list(table.scores)
        own = {place: each for place, each in weights.of(name, table).items() if place in having}
        alike = comparable(table, having, table.number, weights.by) if from_scores else table.scores
        keys = [*map(table.by_row, having[::-1]), weighted_mean(alike, own or {having[0]: 1})]
        shuffle = ranking_of(np.zeros(len(table.number)), 0)
        order = shuffle[np.lexsort([key[shuffle] for key in keys])]
        rankings[name] = submitted(kind_of(name), table.config[order])
    return rankings
