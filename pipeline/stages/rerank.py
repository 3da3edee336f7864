"""LightGBM learns from the models' out-of-fold scores, and scores every graph.

A training graph is scored by trees that did not train on its fold, so the blend can trust that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.engine.runner import Runner
from pipeline.engine.task import Task
from pipeline.ensemble.score_table import FIRST_MODEL, RERANKER
from pipeline.ensemble.scored_shard import ScoredShard, out_of_fold, sample_graphs
from pipeline.ensemble.stored_tables import StoredTables, store_scores
from pipeline.ensemble.trial import Trial
from pipeline.features.featurizer import feature_modules
from pipeline.features.moments import sample_columns
from pipeline.formats.records import read_record, write_records
from pipeline.models.gnn.settings import Prior
from pipeline.models.inference import NetworkScores
from pipeline.rerank.features import RerankTable, build_rerank_table, plugin_columns
from pipeline.rerank.fitting import FittedReranker, Rows, fit_reranker, label_rows
from pipeline.rerank.settings import RerankSettings
from pipeline.support.entry import Entry

_CANDIDATES = "candidates.bin"

Scores = Mapping[Trial, Sequence[ScoredShard]]


def rerank_scores(
    runner: Runner, scores: Scores, prior: Prior, settings: RerankSettings
) -> tuple[Scores, dict[Trial, FittedReranker]]:
    """Return the scores with the reranker's added, and the reranker of each trial with folds."""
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
    shard = shard.with_only([FIRST_MODEL])
    graph = shard.graphs[0]
    return Task(
        "rerank (columns)",
        inputs=[shard.key, prior, settings.table_settings],
        build=partial(_write_columns, shard, prior, settings),
        modules=feature_modules(graph.features, graph.file.kind),
    )


def _write_columns(
    shard: ScoredShard, prior: Prior, settings: RerankSettings, folder: Path
) -> None:
    records = []
    for graph, table in shard.read_tables():
        example = graph.load_example()
        network = NetworkScores(table.scores[FIRST_MODEL], table.familiarity)
        added = plugin_columns(sample_columns(example).names) if example.kind == "layout" else []
        records.append(build_rerank_table(example, network, prior, settings, added))
    write_records(folder / _CANDIDATES, records)


def _read_rerank_table(shard: ScoredShard, columns: Entry, index: int) -> RerankTable:
    """Return one graph's columns, with those that describe the shard's further models."""
    first = shard.entries[FIRST_MODEL].read(index)
    further = []
    for model in list(shard.entries)[1:]:
        table = shard.entries[model].read(index)
        further.append(first.average_by_config(table.by_row(model)))
    network = first.scores[FIRST_MODEL]
    path = columns / _CANDIDATES
    stored = read_record(RerankTable, path, index, network=network, counts=first.counts)
    return stored.with_further_models(further)


def _fit_task(
    trial: Trial,
    held_out: Sequence[ScoredShard],
    columns: Mapping[ScoredShard, Entry],
    settings: RerankSettings,
) -> Task[Entry]:
    shards = {shard.with_only(list(trial.models)): columns[shard] for shard in held_out}
    return Task(
        "rerank (fit)",
        inputs={
            "shards": [(shard.fold, shard.key, entry) for shard, entry in shards.items()],
            "settings": replace(settings, rules=False),  # that key is the blend's
            "seed": trial.seed,
        },
        build=partial(_write_reranker, shards, settings, trial.seed),
        modules=["scipy.stats", *feature_modules(trial.training[0].features, trial.kind)],
    )


def _write_reranker(
    shards: Mapping[ScoredShard, Entry], settings: RerankSettings, seed: int, folder: Path
) -> None:
    """`shards` are the held-out ones, each with the entry of its columns."""
    first = next(iter(shards))
    example = first.graphs[0].load_example()
    most_graphs = len(shards)  # a layout shard is one graph
    if example.kind == "tile":
        most_graphs = math.ceil(settings.max_rows / settings.shortlist)
    rows_by_fold: dict[int | None, list[Rows]] = {shard.fold: [] for shard in shards}
    for shard, index in sample_graphs(list(shards), most_graphs):
        candidates = _read_rerank_table(shard, shards[shard], index)
        graph = shard.graphs[index]
        runtime = graph.load_example().runtime
        rows_by_fold[shard.fold].append(label_rows(candidates, runtime, graph.weight))
    fitted = fit_reranker(
        example.kind,
        list(rows_by_fold.values()),
        config_columns=sample_columns(example).names,
        further_models=list(first.entries)[1:],
        settings=settings,
        seed=seed,
    )
    fitted.write(folder)


def _score_task(trial: Trial, shard: ScoredShard, columns: Entry, fit: Entry) -> Task[StoredTables]:
    shard = shard.with_only(list(trial.models))
    return Task(
        "rerank",
        inputs=[shard.key, shard.fold, columns, fit],
        build=partial(_write_scores, shard, columns, fit),
        read=partial(StoredTables, shard.entries[FIRST_MODEL].rows),
    )


def _write_scores(shard: ScoredShard, columns: Entry, fit: Entry, folder: Path) -> None:
    fitted = FittedReranker.read(fit.folder)
    reranker = fitted.reranker if shard.fold is None else fitted.by_fold[shard.fold]
    indices = range(len(shard.graphs))
    scores = reranker.score([_read_rerank_table(shard, columns, index) for index in indices])
    tables = []
    for index in indices:
        table = shard.entries[FIRST_MODEL].read(index)
        tables.append(replace(table, scores={RERANKER: scores[index]}))
    store_scores(folder, tables)
