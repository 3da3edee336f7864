"""Scoring the valid split as the authors of a quoted figure did.

All take tau-b of the scores themselves, so equal ones stay tied. They differ in the rest:

| protocol | layout configs | tile runtimes | tile's mean is over |
| --- | --- | --- | --- |
| all configs (the 6th place) | all | as measured | kernels |
| paper | those of `eval_indices` | over their normalisers | models |
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from pipeline.ensemble.result import ScoredShard, labelled_tables
from pipeline.formats.npz import read_runtime
from pipeline.graph.metrics import graph_score, ranking_of
from pipeline.report.quoted import Protocol
from pipeline.support.arrays import Ints, tau_between


def scores_by(
    protocol: Protocol,
    shards: Sequence[ScoredShard],
    scorer: str,
    indices: Mapping[str, Ints],
    seed: int,
) -> dict[str, float]:
    """By graph or model. A layout graph that `indices` does not list is scored on all configs."""
    found = defaultdict(list)
    for graph, table in labelled_tables(shards):
        file, scores, runtime = graph.file, table.by_row(scorer), table.runtime
        if file.kind == "layout":
            listed = indices.get(file.id, slice(None)) if protocol == "paper" else slice(None)
            found[file.id].append(tau_between(scores[listed], runtime[listed]))
        elif protocol == "paper":
            score = graph_score("tile", ranking_of(scores, seed), runtime)
            found[f"{file.collection}:{file.family}"].append(score)
        else:
            measured = read_runtime(file.path, "tile", normalised=False)
            found[file.id].append(graph_score("tile", ranking_of(scores, seed), measured))
    return {name: fmean(each) for name, each in found.items()}
