"""Measuring a ranking as the competition does, and as the authors of a quoted figure did.

The quoted protocols take tau-b of the scores themselves, so equal ones stay tied. They differ in:

| protocol | layout configs | tile runtimes | tile's mean is over |
| --- | --- | --- | --- |
| all configs (the 6th place) | all | as measured | kernels |
| paper | those of `eval_indices` | over their normalisers | models |
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from pipeline.data.prepared import read_sizes
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND
from pipeline.ensemble.trial import Trial
from pipeline.formats.npz import read_runtime
from pipeline.graph.collections import COLLECTIONS, collection_in
from pipeline.graph.metrics import graph_score, kendall_tau, ranking_of, slowdown, submitted_ranking
from pipeline.report.quoted import Protocol
from pipeline.support.arrays import Floats, Ints, tau_between
from pipeline.support.errors import InputError
from pipeline.support.files import read_json
from pipeline.support.progress import log

TOPS = (1, 5, 10, 100)  # the numbers of picks that a slowdown is given for

Indices = Mapping[str, Ints]  # by graph ID: the configs that the paper is evaluated on
Measures = dict[str, float]  # score, tau and slowdown_at_K


def measure_ranking(
    kind: str, scores: Floats, config: Ints, runtime: Floats, seed: int
) -> Measures:
    """Measure the ranking that would be submitted. Each array has one entry per row."""
    ranking = submitted_ranking(kind, scores, config, seed)
    return {
        "score": graph_score(kind, ranking, runtime),
        "tau": kendall_tau(ranking_of(scores, seed), runtime),
        **{f"slowdown_at_{k}": slowdown(ranking, runtime, k) for k in TOPS},
    }


def measure_by_protocol(
    protocol: Protocol, result: Result, scorer: str, indices: Indices
) -> dict[str, Measures]:
    """Measure a trial's targets by graph, or by model where the protocol averages over those.

    A layout graph that `indices` does not fit is measured on all its configs.
    """
    indices = fitting_indices(indices, result.trial) if protocol == "paper" else {}
    groups = defaultdict(list)
    for graph, table in result.read_labelled_tables(result.target_shards):
        file = graph.file
        rows = indices.get(file.id, slice(None))
        scores = table.by_row(scorer)[rows]
        runtime = table.runtime[rows]
        group = file.id
        if file.kind == "tile" and protocol == "paper":
            group = f"{file.collection}:{file.family}"
        elif file.kind == "tile":
            runtime = read_runtime(file.path, "tile", normalised=False)
        measures = measure_ranking(
            file.kind, scores, table.number[rows], runtime, result.trial.seed
        )
        measures["tau"] = tau_between(scores, runtime)
        if file.kind == "layout":
            measures["score"] = measures["tau"]
        groups[group].append(measures)
    return {group: _average(measures) for group, measures in groups.items()}


def measure_as_the_paper(results: Sequence[Result], indices: Indices) -> dict[str, Measures]:
    """Return the blend's mean measures by collection, under the paper's protocol."""
    by_collection = defaultdict(list)
    for result in results:
        listed = fitting_indices(indices, result.trial)
        for name, measures in measure_by_protocol("paper", result, BLEND, indices).items():
            if result.trial.kind == "layout" and name not in listed:
                log.warning(
                    "%s has no eval_indices that fit it; the paper's protocol skips it", name
                )
            else:
                by_collection[str(collection_in(name))].append(measures)
    return {collection: _average(measures) for collection, measures in by_collection.items()}


def fitting_indices(indices: Indices, trial: Trial) -> Indices:
    """Return the lists of those targets that have all the listed configs."""
    if not (indices and trial.targets):
        return {}
    sizes = dict(read_sizes(trial.targets).select("id", "configs").iter_rows())
    return {name: rows for name, rows in indices.items() if rows.max() < sizes.get(name, 0)}


def read_eval_indices(folder: Path | None) -> Indices:
    """Read `xla_default.json` and the like, from the repository of the dataset's paper."""
    if folder is None:
        return {}
    indices = {}
    for collection in COLLECTIONS.values():
        path = folder / f"{collection.source}_{collection.search}.json"
        if collection.kind == "tile" or not path.is_file():
            continue
        try:
            for stem, listed in read_json(path).items():
                rows = np.array(listed)
                if rows.dtype.kind != "i" or rows.ndim != 1 or rows.min() < 0:
                    raise ValueError(f"{stem} is not a list of config indices")
                indices[f"{collection.name}:{stem}"] = rows
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path} should map graph names to config indices: {error}") from None
    if not indices:
        raise InputError(
            f"evaluate.eval_indices={folder}: no file such as xla_default.json is there"
        )
    return indices


def _average(measures: Sequence[Measures]) -> Measures:
    return {name: fmean(graph[name] for graph in measures) for name in measures[0]}
