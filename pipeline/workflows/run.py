"""`tpurank run`: the eight stages, from the data to the submission."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.data.dataset import SPLITS, Dataset
from pipeline.data.eval_indices import read_eval_indices
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.engine.runner import Runner
from pipeline.formats.parquet import write_table
from pipeline.formats.score_table import SCORES
from pipeline.graph.collections import COLLECTIONS
from pipeline.report.reproduction import show_reproduction
from pipeline.report.run import FinishedRun
from pipeline.report.run_metrics import run_metrics, show_metrics
from pipeline.scoring.ranked import write_trials
from pipeline.stages import submit
from pipeline.support.files import write_bytes, write_json
from pipeline.support.progress import log, some
from pipeline.workflows.config import RunConfig
from pipeline.workflows.graphs import training_set, warn_if_simulated
from pipeline.workflows.reproduce import compared, more_splits
from pipeline.workflows.trials import Split, Start, start, train_and_evaluate


def run(runner: Runner, config: RunConfig, out: Path) -> None:
    opened = start(runner, config, SPLITS)
    # What the last stages read is read first, so that a mistake in it costs no training.
    dataset, indices = opened.dataset, read_eval_indices(config.evaluate.eval_indices)
    sample_ids = dataset.sample_ids()

    graphs = opened.featurized(opened.files)  # ingest, prune, featurize
    if not config.reaches("train"):
        return
    own = _splits(config, opened, graphs)
    splits = [*own, *more_splits(config, own)]
    outcome = train_and_evaluate(  # train, predict, rerank, evaluate
        runner, config, splits, opened.init, out_of_fold=config.submit.scores, indices=indices
    )
    if outcome is None:
        return
    reproduction = compared(config, dataset, outcome) if config.evaluate.reproduce else None
    outcome = outcome.first(len(own))

    finished = FinishedRun(
        prune=config.prune,
        features=config.featurize,
        seed=config.seed,
        simulated=dataset.simulated,
        sample_ids=sample_ids,
        published_in_full=[name for name in COLLECTIONS if dataset.is_published_in_full(name)],
        trials=outcome.trials,
        networks=outcome.networks,
        ranked=outcome.ranked,
        metrics=run_metrics(
            outcome.evaluations,
            outcome.ranked,
            simulated=dataset.simulated,
            trained_on_valid=config.train.include_valid,
            chosen_on_valid=config.train.validation.chooses,
            paper_protocol=indices is not None,
        )
        | {"seen_by_init": outcome.seen_by_init, "time_limit": outcome.time_limit},
        reproduction=reproduction,
        init=opened.init,
    )
    write_json(out / "metrics.json", finished.metrics)
    write_table(out / "graphs.parquet", sizes_of(graphs))
    write_table(out / "curves.parquet", finished.curves())
    if config.submit.scores:
        write_trials(out / SCORES, outcome.ranked)
    show_metrics(finished.metrics)
    if reproduction:
        write_json(out / "reproduction.json", reproduction)
        show_reproduction(reproduction)
    if not config.reaches("submit"):
        return

    for files in runner.run(submit.tasks(finished, config.submit, config.resources)):
        for name, cached in files.items():
            write_bytes(out / name, cached.read_bytes())
    written = [graph.file.id for graph in graphs if graph.file.split == "test"]
    _warn_if_partial(dataset, written, sample_ids)
    warn_if_simulated(dataset)


def _splits(config: RunConfig, opened: Start, graphs: Sequence[PreparedGraph]) -> list[Split]:
    training = training_set(graphs, opened.dataset, config, opened.featurized)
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
        Split(
            [graph for graph in training if graph.file.kind == kind],
            [graph for graph in targets if graph.file.kind == kind],
            [graph for graph in watched if graph.file.kind == kind],
            config.seed,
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
