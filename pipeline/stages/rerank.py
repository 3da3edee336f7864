"""Stage 6: LightGBM learns from the models' out-of-fold scores, and scores every graph.

A training graph is scored by trees that did not train on its fold, so the blend can trust that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from pipeline.engine.task import Gathered, Task
from pipeline.ensemble.result import Result, ScoredShard
from pipeline.ensemble.score_table import FIRST, RERANKERS, read_table, write_tables
from pipeline.features.featurizer import feature_modules
from pipeline.features.moments import sample_columns
from pipeline.formats.records import read_record, write_records
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import Candidates, candidates, plugin_columns
from pipeline.rerank.fitting import FittedReranker, Fitter, HeldOut
from pipeline.rerank.settings import RerankSettings
from pipeline.support.arrays import tau_between
from pipeline.support.entry import Entry

_CANDIDATES = "candidates.bin"
_MOST_TO_JUDGE = 40  # shards


def fit_task(
    result: Result, prior: Prior, options: RerankSettings
) -> Task[Result] | Gathered[Result]:
    if not (options.enabled and result.out_of_fold):
        return Gathered([], lambda: result)
    trial = result.trial
    held = [_of_models(shard, list(trial.models)) for shard in result.out_of_fold]
    options = replace(options, rules=False, weight=0, rule_weight=0)  # those are the blend's
    return Task(
        "rerank (fit)",
        [[(s.fold, s.key) for s in held], options, trial.architectures, trial.split.seed],
        partial(_build_fit, held, dict(trial.architectures), options, trial.split.seed),
        lambda entry: replace(result, reranker=entry),
        needs=[_columns_task(shard, prior, options) for shard in held],
        modules=["scipy.stats", *feature_modules(held[0].graphs[0].features, trial.kind)],
    )


def task(result: Result, prior: Prior, options: RerankSettings) -> Gathered[Result]:
    """Each shard that has the scores that the reranker reads. A test graph may get those later."""
    if not (fit := result.reranker):
        return Gathered([], lambda: result)
    models = [FIRST, *FittedReranker.read(fit.folder).reranker.models]

    def scored(shard: ScoredShard) -> Task[Entry]:
        own, columns = _of_models(shard, models), _columns_task(shard, prior, options)
        build = partial(_build_scores, own, fit)
        return Task("rerank", [own.key, own.fold, fit], build, needs=[columns])

    tasks = {
        i: scored(shard)
        for i, shard in enumerate(result.shards)
        if set(models) <= set(shard.entries) and RERANKERS[0] not in shard.entries
    }

    def combine(*entries: Entry) -> Result:
        shards = list(result.shards)
        for i, entry in zip(tasks, entries, strict=True):
            shards[i] = shards[i].with_entries({RERANKERS[0]: entry})
        return replace(result, shards=shards)

    return Gathered(list(tasks.values()), combine)


def _of_models(shard: ScoredShard, models: Sequence[str]) -> ScoredShard:
    return replace(shard, entries={name: shard.entries[name] for name in models})


def _columns_task(shard: ScoredShard, prior: Prior, options: RerankSettings) -> Task[Entry]:
    """These read the first model alone, so another model in the ensemble changes no key."""
    shard, graph = _of_models(shard, [FIRST]), shard.graphs[0]
    return Task(
        "rerank (columns)",
        [shard.key, prior, options.for_tables],
        partial(_build_columns, shard, prior, options),
        modules=feature_modules(graph.features, graph.file.kind),
    )


def _build_columns(shard: ScoredShard, prior: Prior, options: RerankSettings, folder: Path) -> None:
    found = []
    for graph, table in shard.tables():
        example, network = graph.example(), NetworkScores(table.scores[FIRST], table.familiarity)
        added = plugin_columns(sample_columns(example).names) if example.kind == "layout" else []
        found.append(candidates(example, network, prior, options, added))
    write_records(folder / _CANDIDATES, found)


def _stacked(shard: ScoredShard, columns: Entry, models: Sequence[str], index: int) -> Candidates:
    first, *further = (read_table(shard.entries[name].folder, index) for name in [FIRST, *models])
    own = read_record(Candidates, columns / _CANDIDATES, index)
    return own.stacked(first.as_its_configs(further, models))


def _worth_stacking(shards: Sequence[ScoredShard]) -> list[str]:
    """The further models that rank at least half as well as the best. The others add only noise."""
    if not (further := list(shards[0].entries)[1:]):
        return []
    tables = [
        t for shard in shards[:: len(shards) // _MOST_TO_JUDGE + 1] for _, t in shard.tables()
    ]
    taus = {n: fmean(tau_between(t.by_row(n), t.runtime) for t in tables) for n in tables[0].scores}
    return [name for name in further if taus[name] > max(*taus.values(), 0) / 2]


def _build_fit(
    shards: Sequence[ScoredShard],
    architectures: Mapping[str, str],
    options: RerankSettings,
    seed: int,
    folder: Path,
    *columns: Entry,
) -> None:
    models, placed = _worth_stacking(shards), []
    for shard, entry in zip(shards, columns, strict=True):
        assert shard.fold is not None
        for index, graph in enumerate(shard.graphs):
            load = partial(_stacked, shard, entry, models, index)
            held = HeldOut(architectures[graph.file.family], shard.fold, load, graph.weight)
            placed.append((graph.place, held))
    graphs = [held for _, held in sorted(placed, key=lambda pair: pair[0])]
    first = shards[0].graphs[0].example()
    names = list(sample_columns(first).names)
    Fitter(first.kind, names, models, options, seed).fit(graphs).write(folder)


def _build_scores(shard: ScoredShard, fit: Entry, folder: Path, columns: Entry) -> None:
    fitted, places = FittedReranker.read(fit.folder), range(len(shard.graphs))
    reranker = fitted.reranker if shard.fold is None else fitted.by_fold[shard.fold]
    found = reranker.scores([_stacked(shard, columns, reranker.models, i) for i in places])
    tables = (read_table(shard.entries[FIRST].folder, i) for i in places)
    write_tables(
        folder, (replace(t, scores={RERANKERS[0]: s}) for t, s in zip(tables, found, strict=True))
    )
