"""`tpurank run`: the eight stages, from the data to the submission."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.data.dataset import SPLITS, Dataset, open_dataset
from pipeline.data.eval_indices import read_eval_indices
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.engine.runner import Runner
from pipeline.files import write_bytes, write_json
from pipeline.formats.parquet import write_table
from pipeline.formats.score_table import SCORES
from pipeline.graph.collections import COLLECTIONS
from pipeline.progress import log, some
from pipeline.report.run import FinishedRun
from pipeline.report.run_metrics import run_metrics, show_metrics
from pipeline.scoring.ranked import write_trials
from pipeline.stages import evaluate, featurize, ingest, predict, prune, rerank, submit, train
from pipeline.training.ensemble import plan_trial
from pipeline.training.trial import Trial
from pipeline.workflows.config import RunConfig
from pipeline.workflows.forecast import forecast
from pipeline.workflows.graphs import featurized, joined, readable, training_set, warn_if_simulated
from pipeline.workflows.members import logs_of, members_of
from pipeline.workflows.warm_start import read_init, seen_by_init, warmed


def run(runner: Runner, config: RunConfig, out: Path) -> None:
    dataset, resources = open_dataset(config.data.root), config.resources
    warn_if_simulated(dataset)
    # What the last stages read is read first, so that a mistake in it costs no training.
    sample_ids, indices = dataset.sample_ids(), read_eval_indices(config.evaluate.eval_indices)
    selected = dataset.select(config.collections, SPLITS)
    init = read_init(config, [file.kind for file in selected])
    forecast(runner, config, selected)

    shards = runner.run(ingest.tasks(selected))
    pruned = runner.run(prune.tasks(readable(shards, config.ingest), config.prune))
    graphs = joined(runner.run(featurize.tasks(pruned, config.featurize)))
    if not config.reaches("train"):
        return

    trials = [warmed(trial, init, config) for trial in _trials(runner, config, dataset, graphs)]
    members = members_of(trials, config)
    seen, logs = seen_by_init(trials, init), logs_of(config)
    trained = runner.run(train.tasks(members, config.featurize, config.train, resources, logs))
    if config.member is not None:
        return
    networks = dict(zip(members, trained, strict=True))
    predictions = runner.run(predict.tasks(trials, networks, config.predict, resources))
    ranked = runner.run(
        rerank.tasks(
            predictions,
            config.featurize,
            config.rerank,
            resources.memory,
            out_of_fold=config.submit.scores,
        )
    )
    evaluations = runner.run(evaluate.tasks(ranked, indices))

    finished = FinishedRun(
        prune=config.prune,
        features=config.featurize,
        seed=config.seed,
        simulated=dataset.simulated,
        sample_ids=sample_ids,
        published_in_full=[name for name in COLLECTIONS if dataset.is_published_in_full(name)],
        trials=trials,
        networks=networks,
        ranked=ranked,
        metrics=run_metrics(
            evaluations,
            ranked,
            simulated=dataset.simulated,
            trained_on_valid=config.train.include_valid,
            chosen_on_valid=config.train.validation.chooses,
            paper_protocol=indices is not None,
        )
        | {"seen_by_init": seen},
        init=init,
    )
    write_json(out / "metrics.json", finished.metrics)
    write_table(out / "graphs.parquet", sizes_of(graphs))
    write_table(out / "curves.parquet", finished.curves())
    if config.submit.scores:
        write_trials(out / SCORES, ranked)
    show_metrics(finished.metrics)
    if not config.reaches("submit"):
        return

    for files in runner.run(submit.tasks(finished, config.submit, resources)):
        for name, cached in files.items():
            write_bytes(out / name, cached.read_bytes())
    written = [graph.file.id for graph in graphs if graph.file.split == "test"]
    _warn_if_partial(dataset, written, sample_ids)
    warn_if_simulated(dataset)


def _trials(
    runner: Runner, config: RunConfig, dataset: Dataset, graphs: Sequence[PreparedGraph]
) -> list[Trial]:
    more = partial(featurized, runner, config.ingest, config.prune, config.featurize)
    training = training_set(graphs, dataset, config, more)
    if names := [g.file.id for g in graphs if g.file.split == "valid" and not g.labelled]:
        log.warning("valid files without runtimes are not evaluated: %s", ", ".join(names))
    targets = [
        g for g in graphs if g.file.split == "test" or (g.file.split == "valid" and g.labelled)
    ]
    watched = [
        graph for graph in targets if graph.file.split not in (*config.training_splits, "test")
    ]
    untaught = {g.file.collection for g in targets} - {g.file.collection for g in training}
    for name in sorted(untaught):
        log.warning("%s has no usable training graphs; the other collections' model ranks it", name)
    return [
        plan_trial(
            [graph for graph in training if graph.file.kind == kind],
            [graph for graph in targets if graph.file.kind == kind],
            [graph for graph in watched if graph.file.kind == kind],
            config.model,
            config.train,
            config.seed,
            folded=config.rerank.enabled,
        )
        for kind in sorted({graph.file.kind for graph in training})
    ]


def _warn_if_partial(dataset: Dataset, written: Sequence[str], expected: Sequence[str]) -> None:
    if written and (lacking := dataset.lacking(written)):
        log.warning(
            "Kaggle will not accept this submission alone: it has no rows for %s. "
            "`tpurank blend` merges it with others.",
            some(lacking),
        )
    if expected and (extra := sorted(set(written) - set(expected))):
        log.warning("not in sample_submission.csv, so Kaggle will not accept: %s", some(extra))
