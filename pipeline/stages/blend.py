"""The blend's weights are fitted to the out-of-fold scores.

Applying them is cheap, so the blend's own scores are computed when they are read; see `Result`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import fmean

from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.blend import Blend, FittedBlend
from pipeline.ensemble.blend_fitting import HeldOutGraph, fit_blend
from pipeline.ensemble.score_table import BLEND, FIRST_MODEL, RERANKER
from pipeline.ensemble.scored_shard import ScoredShard, out_of_fold, sample_graphs
from pipeline.ensemble.trial import Trial
from pipeline.graph.collections import COLLECTIONS
from pipeline.models.rules import rules_for
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import tau_between
from pipeline.support.entry import Entry
from pipeline.support.files import read_json, write_json
from pipeline.support.progress import log

_BLEND = "blend.json"
_MOST_GRAPHS = 2500  # whose scores are in memory at once
_MOST_COMPARED = 100  # graphs, for the similarity of the scorers


def fit_blends(
    runner: Runner, scores: Mapping[Trial, Sequence[ScoredShard]], settings: RerankSettings
) -> dict[Trial, FittedBlend]:
    tasks = {}
    for trial, shards in scores.items():
        scorers = list(trial.models)
        if settings.enabled and trial.folds:
            scorers.append(RERANKER)
        if settings.rules and trial.folds:
            scorers += rules_for(trial.kind, trial.models[FIRST_MODEL].featurize)
        collections = [name for name in COLLECTIONS if COLLECTIONS[name].kind == trial.kind]
        held_out = out_of_fold(shards)
        may_pick_repeated = trial.kind == "tile" and trial.models[FIRST_MODEL].featurize.uses(
            "repeats"
        )
        arguments = (trial.architectures, scorers, collections, may_pick_repeated)
        tasks[trial] = Task(
            "blend",
            inputs=[[shard.key for shard in held_out], *arguments],
            build=partial(_write_blend, held_out, *arguments),
            read=_read_blend,
        )
    blends = runner.run_by_key(tasks)
    for kind in sorted({trial.kind for trial in blends if trial.folds}):
        used = [
            name for trial in blends if trial.kind == kind for name in blends[trial].blend.scorers
        ]
        log.info("blend: %s is ranked by %s", kind, ", ".join(dict.fromkeys(used)))
    return blends


def _write_blend(
    shards: Sequence[ScoredShard],
    architectures: Mapping[str, str],
    scorers: Sequence[str],
    collections: Sequence[str],
    may_pick_repeated: bool,
    folder: Path,
) -> None:
    graphs = []
    for shard, index in sample_graphs(shards, _MOST_GRAPHS):
        graph = shard.graphs[index]
        if graph.has_plausible_runtimes:
            architecture = architectures[graph.file.family]
            graphs.append(
                HeldOutGraph(graph.file.collection, architecture, shard.read_table(index))
            )
    blend = fit_blend(graphs, scorers, collections)
    if may_pick_repeated:
        blend = _pick_repeated_unless_worse(blend, graphs)
    fitted = FittedBlend(
        blend=blend,
        out_of_fold=_score_by_collection(graphs, scorers, blend),
        similarity=_compare_scorers(graphs, scorers) if graphs else {},
    )
    write_json(folder / _BLEND, asdict(fitted))


def _pick_repeated_unless_worse(blend: Blend, kernels: Sequence[HeldOutGraph]) -> Blend:
    def total_score(candidate: Blend) -> float:
        return sum(k.score(candidate.apply(k.table, k.collection).scores[BLEND]) for k in kernels)

    return max(replace(blend, picks_repeated=True), blend, key=total_score)


def _read_blend(entry: Entry) -> FittedBlend:
    stored = read_json(entry / _BLEND)
    return FittedBlend(Blend(**stored["blend"]), stored["out_of_fold"], stored["similarity"])


def _score_by_collection(
    graphs: Sequence[HeldOutGraph], scorers: Sequence[str], blend: Blend
) -> dict[str, dict[str, float]]:
    """Return each scorer's mean metric on each collection, and the blend's."""
    names = [*scorers, BLEND]
    by_collection = defaultdict(list)
    for graph in graphs:
        table = blend.apply(graph.table, graph.collection)
        by_collection[graph.collection].append({n: graph.score(table.scores[n]) for n in names})
    return {
        collection: {name: fmean(row[name] for row in rows) for name in names}
        for collection, rows in by_collection.items()
    }


def _compare_scorers(
    graphs: Sequence[HeldOutGraph], scorers: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Return the mean Kendall tau between the rankings of each two scorers."""
    stride = len(graphs) // _MOST_COMPARED + 1
    tables = [graph.table for graph in graphs[::stride]]
    similarity = {name: {name: 1.0} for name in scorers}
    for one, other in combinations(scorers, 2):
        tau = fmean(tau_between(table.by_row(one), table.by_row(other)) for table in tables)
        similarity[one][other] = tau
        similarity[other][one] = tau
    return similarity
