"""Stage 6: LightGBM learns from the models' out-of-fold scores, and scores every graph.

A training graph is scored by trees that did not train on its fold, so the blend can trust that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.score_table import FIRST, RERANKER, read_table, write_tables
from pipeline.ensemble.scored_shard import ScoredShard, out_of_fold
from pipeline.ensemble.trial import Trial
from pipeline.features.featurizer import feature_modules
from pipeline.features.moments import sample_columns
from pipeline.formats.records import read_record, write_records
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import Candidates, candidates, plugin_columns
from pipeline.rerank.fitting import FittedReranker, Fitter, HeldOut
from pipeline.rerank.settings import RerankSettings
from pipeline.support.entry import Entry

_CANDIDATES = "candidates.bin"

Scores = Mapping[Trial, Sequence[ScoredShard]]


def rerank_scores(
    runner: Runner, scores: Scores, prior: Prior, settings: RerankSettings
) -> tuple[Scores, dict[Trial, FittedReranker]]:
    """Return the scores with the reranker's added, and the reranker of each trial that has folds."""
    trials = [trial for trial in scores if trial.folds and settings.enabled]
    shards = [(trial, shard) for trial in trials for shard in scores[trial]]

    columns = runner.run_by_key(
        {shard: _columns_task(shard, prior, settings) for _, shard in shards}
    )
    fits = runner.run_by_key(
        {trial: _fit_task(trial, out_of_fold(scores[trial]), columns, settings) for trial in trials}
    )
    entries = runner.run_by_key(
        {shard: _score_task(trial, shard, columns[shard], fits[trial]) for trial, shard in shards}
    )

    reranked = dict(scores)
    for trial in trials:
        reranked[trial] = [shard.with_entry(RERANKER, entries[shard]) for shard in scores[trial]]
    return reranked, {trial: FittedReranker.read(fit.folder) for trial, fit in fits.items()}


def _columns_task(shard: ScoredShard, prior: Prior, settings: RerankSettings) -> Task[Entry]:
    """These columns read the first model alone, so that adding a model does not redo them."""
    shard = shard.with_only([FIRST])
    graph = shard.graphs[0]
    return Task(
        "rerank (columns)",
        inputs=[shard.key, prior, settings.for_tables],
        build=partial(_write_columns, shard, prior, settings),
        modules=feature_modules(graph.features, graph.file.kind),
    )


def _write_columns(
    shard: ScoredShard, prior: Prior, settings: RerankSettings, folder: Path
) -> None:
    records = []
    for graph, table in shard.read_tables():
        example = graph.load_example()
        network = NetworkScores(table.scores[FIRST], table.familiarity)
        added = plugin_columns(sample_columns(example).names) if example.kind == "layout" else []
        records.append(candidates(example, network, prior, settings, added))
    write_records(folder / _CANDIDATES, records)


def _read_candidates(shard: ScoredShard, columns: Entry, index: int, models) -> Candidates:
    """Return one graph's columns, with those that describe the further models' scores."""
    first = read_table(shard.entries[FIRST].folder, index)
    further_scores = []
    for name in models:
        table = read_table(shard.entries[name].folder, index)
        further_scores.append(first.average_by_config(table.by_row(name)))
    return read_record(Candidates, columns / _CANDIDATES, index).stacked(further_scores)


def _fit_task(
    trial: Trial,
    held_out: Sequence[ScoredShard],
    columns: Mapping[ScoredShard, Entry],
    settings: RerankSettings,
) -> Task[Entry]:
    shards = [shard.with_only(list(trial.models)) for shard in held_out]
    entries = [columns[shard] for shard in held_out]
    settings = replace(settings, rules=False, weight=0, rule_weight=0)  # that key is the blend's
    return Task(
        "rerank (fit)",
        inputs=[[(shard.fold, shard.key) for shard in shards], entries, settings, trial.seed],
        build=partial(
            _write_reranker, shards, entries, dict(trial.architectures), settings, trial.seed
        ),
        modules=["scipy.stats", *feature_modules(trial.training[0].features, trial.kind)],
    )


def _worth_stacking(shards: Sequence[ScoredShard]) -> list[str]:
    from statistics import fmean
    from pipeline.support.arrays import tau_between

    if not (further := list(shards[0].entries)[1:]):
        return []
    tables = [t for shard in shards[:: len(shards) // 40 + 1] for _, t in shard.read_tables()]
    taus = {n: fmean(tau_between(t.by_row(n), t.runtime) for t in tables) for n in tables[0].scores}
    return [name for name in further if taus[name] > max(*taus.values(), 0) / 2]


def _write_reranker(shards, columns, architectures, options, seed, folder):
    models, placed = _worth_stacking(shards), []
    for shard, entry in zip(shards, columns, strict=True):
        for index, graph in enumerate(shard.graphs):
            load = partial(_read_candidates, shard, entry, index, models)
            held = HeldOut(architectures[graph.file.family], shard.fold, load, graph.weight)
            placed.append((graph.sort_key, held))
    graphs = [held for _, held in sorted(placed, key=lambda pair: pair[0])]
    first = shards[0].graphs[0].load_example()
    names = list(sample_columns(first).names)
    Fitter(first.kind, names, models, options, seed).fit(graphs).write(folder)


def _score_task(trial: Trial, shard: ScoredShard, columns: Entry, fit: Entry) -> Task[Entry]:
    shard = shard.with_only(list(trial.models))
    return Task(
        "rerank",
        inputs=[shard.key, shard.fold, columns, fit],
        build=partial(_write_scores, shard, columns, fit),
    )


def _write_scores(shard: ScoredShard, columns: Entry, fit: Entry, folder: Path) -> None:
    fitted = FittedReranker.read(fit.folder)
    reranker = fitted.reranker if shard.fold is None else fitted.by_fold[shard.fold]
    indices = range(len(shard.graphs))
    scores = reranker.scores(
        [_read_candidates(shard, columns, index, reranker.models) for index in indices]
    )
    tables = []
    for index in indices:
        table = read_table(shard.entries[FIRST].folder, index)
        tables.append(replace(table, scores={RERANKER: scores[index]}))
    write_tables(folder, tables)
