"""The rankings are checked and written, and so are the bundle and the run's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import polars as pl

from pipeline.bundle.contents import StoredBundle, StoredModel, extend_training_record
from pipeline.bundle.folder import write_bundle
from pipeline.data.dataset import KAGGLE_ROWS, Dataset
from pipeline.data.prepared import PreparedGraph, read_sizes
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND, RERANKER, SCORES, write_scores
from pipeline.ensemble.scored_shard import ScoredShard
from pipeline.ensemble.scorers import all_scorers
from pipeline.formats.checking import check_rows
from pipeline.formats.parquet import write_table
from pipeline.formats.submission import Row, cut_to_submission, write_submission
from pipeline.models.gnn.settings import Prior
from pipeline.models.serialization import change_description
from pipeline.report.importances import list_importances
from pipeline.support.progress import join_first_few, log
from pipeline.support.settings import settings


@settings
class SubmitSettings:
    valid_csv: bool
    report: bool
    scores: bool


def write_rankings(
    path: Path, split: str, results: Sequence[Result], first_ids: Sequence[str]
) -> None:
    """Write the blend's rankings of one split as a CSV. The IDs of `first_ids` lead, in order."""
    rankings = {}
    graphs = []
    for result in results:
        shards = [shard for shard in result.target_shards if shard.split == split]
        for graph, table in result.read_tables(shards):
            ranking = table.ranking(BLEND, graph.file.kind, result.trial.seed)
            rankings[graph.file.id] = cut_to_submission(graph.file.kind, ranking)
            graphs.append(graph)
    if not graphs:
        log.warning("there are no %s files, so %s is not written", split, path.name)
        return
    rankings = {name: rankings[name] for name in [*first_ids, *rankings] if name in rankings}

    # The same check as `tpurank check`, so that a fault of ours never reaches Kaggle.
    configs = dict(read_sizes(graphs).select("id", "configs").iter_rows())
    rows = [Row(line, *row) for line, row in enumerate(rankings.items(), start=2)]
    verdict = check_rows(path.name, rows, {name: configs[name] for name in rankings})
    assert not verdict.notes, verdict.notes
    write_submission(path, rankings)


def warn_if_kaggle_would_refuse(
    dataset: Dataset, graphs: Sequence[PreparedGraph], sample_ids: Sequence[str]
) -> None:
    written = [graph.file.id for graph in graphs if graph.file.split == "test"]
    if written and len(written) != KAGGLE_ROWS and not dataset.simulated:
        log.warning("Kaggle needs %d rows, and this submission has %d", KAGGLE_ROWS, len(written))
    lacking = dataset.find_missing(written) if written else []
    if lacking:
        log.warning(
            "Kaggle will not accept this submission alone: it has no rows for %s. "
            "`tpurank blend` merges it with others.",
            join_first_few(lacking),
        )
    unexpected = sorted(set(written) - set(sample_ids))
    if sample_ids and unexpected:
        log.warning(
            "not in sample_submission.csv, so Kaggle will not accept: %s",
            join_first_few(unexpected),
        )


def write_trained_bundle(
    folder: Path,
    results: Sequence[Result],
    prior: Prior,
    init: StoredBundle | None,
    *,
    simulated: bool,
) -> None:
    """The bundle inherits the record of `init`, which its networks started from."""
    models: dict[str, StoredModel] = {}
    rerankers = {}
    blends = {}
    for result in results:
        kind = str(result.trial.kind)
        blends[kind] = result.blend.blend
        kept_models = result.kept_models
        if result.reranker and set(result.reranker.reranker.models) <= set(kept_models):
            rerankers[kind] = {RERANKER: result.reranker.reranker}
        for name in kept_models:
            config = result.trial.models[name]
            of_other_kind = models[name].networks if name in models else {}
            networks = {**of_other_kind, **_serialise_networks(result, name)}
            models[name] = StoredModel(config.prune, config.featurize, networks)
    training = [graph for result in results for graph in result.trial.training]
    bundle = StoredBundle(
        models=models,
        prior=prior,
        rerankers=rerankers,
        blends=blends,
        simulated=simulated or bool(init and init.simulated),
        trained_on=extend_training_record(init.trained_on if init else (), training),
    )
    write_bundle(folder, bundle)


def _serialise_networks(result: Result, model: str) -> dict[str, list[bytes]]:
    """Return a model's networks by the kind, or by the collection, that they serve."""
    trial = result.trial
    features = asdict(trial.models[model].featurize)
    collections = [member.collection for member in trial.members_of(model)]
    networks: dict[str, list[bytes]] = {}
    for collection in dict.fromkeys([None, *collections]):
        contents = []
        for member in trial.members_scoring(model, collection):
            network = result.networks[member]
            # A cached network may have been trained under other values of settings that it ignores.
            model_section = member.model | dict(network.calibrated)
            contents.append(
                change_description(network.read_bytes(), model_section, features=features)
            )
        networks[collection or trial.kind] = contents
    return networks


def write_run_tables(out: Path, graphs: Sequence[PreparedGraph], results: Sequence[Result]) -> None:
    """Write `graphs.parquet`, `curves.parquet` and `importances.parquet`."""
    write_table(out / "graphs.parquet", read_sizes(graphs))
    curves = []
    for result in results:
        for member, network in result.networks.items():
            name = pl.lit(member.name).alias("member")
            curves.append(network.read_curve().select(name, "step", "loss", "valid_score"))
    write_table(out / "curves.parquet", pl.concat(curves))
    importances = list_importances(results)
    if len(importances):
        write_table(out / "importances.parquet", importances)


def write_score_table(
    out: Path, models: Sequence[str], results: Sequence[Result], *, with_held_out: bool
) -> None:
    """Write `scores.parquet`, one shard at a time."""

    def read_shards() -> Iterator[Iterator[pl.DataFrame]]:
        for result in results:
            held_out = result.held_out_shards if with_held_out else []
            for shard in [*held_out, *result.target_shards]:
                yield _read_frames(result, shard)

    write_scores(out / SCORES, all_scorers(models), read_shards())


def _read_frames(result: Result, shard: ScoredShard) -> Iterator[pl.DataFrame]:
    trial = result.trial
    fold = trial.cv_fold if shard.fold is None else shard.fold
    for graph, table in result.read_tables([shard]):
        frame = table.to_frame(id=graph.file.id, split=graph.file.split, seed=trial.seed, fold=fold)
        yield frame.with_columns(config=None) if graph.uniform else frame  # a draw is no file's row
