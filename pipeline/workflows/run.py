"""`tpurank run`: from the data to the submission, in five steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.data.dataset import SPLITS, Dataset, open_dataset
from pipeline.data.prepared import PreparedGraph, sizes_of
from pipeline.engine.runner import Runner
from pipeline.ensemble.plan import Split
from pipeline.ensemble.result import Result
from pipeline.formats.job import REPRODUCTION
from pipeline.formats.parquet import write_table
from pipeline.report.importances import importances
from pipeline.report.metrics import run_metrics, show_scores, summary, valid_title
from pipeline.report.reproduction import show_reproduction
from pipeline.stages import evaluate, submit
from pipeline.support.files import write_bytes, write_json
from pipeline.support.progress import log, some
from pipeline.workflows import steps
from pipeline.workflows.config import RunConfig
from pipeline.workflows.graphs import Preparer, training_set, warn_if_simulated
from pipeline.workflows.plan import Plan
from pipeline.workflows.reproduce import Reproduction, more_splits
from pipeline.workflows.time_limit import require_time_to_read
from pipeline.workflows.warm_start import read_init


def run(runner: Runner, config: RunConfig, out: Path) -> None:
    # All inputs are opened first, so that a mistake in one of them costs no training.
    dataset = open_dataset(config.data.root)
    files, sample_ids = dataset.select(config.collections, SPLITS), dataset.sample_ids()
    init = read_init(config, [file.kind for file in files])
    indices = evaluate.read_eval_indices(config.evaluate.eval_indices)
    warn_if_simulated(dataset)
    require_time_to_read(runner, config, files)

    # 1 and 2. Prune the graphs, and compute their features.
    preparer = Preparer(runner, config.ingest, config.readers)
    graphs = preparer.prepare(files)
    if not config.reaches("train"):
        return
    own = _splits(config, graphs, training_set(graphs, dataset, config, preparer.prepare))
    splits = [*own, *more_splits(config, own)]
    asked = Plan.of(config, splits, preparer.prepared, init)
    judged = Reproduction(asked, dataset, indices or {}) if config.evaluate.reproduce else None
    plan = steps.final_plan(runner, asked, judged)

    # 3. Train the networks, and score the configs with them.
    if not plan or not (results := steps.trained(runner, plan)):
        return
    results = steps.predicted(runner, config, results)

    # 4. Rerank with LightGBM, and blend all the scorers.
    results = steps.reranked(runner, config, results)
    results = steps.blended(runner, config, results)

    # 5. Measure the scores, and write the submission.
    results = steps.evaluated(runner, results, indices)
    caveats = steps.caveats(plan, results, simulated=dataset.simulated)
    trials, results = results, results[: len(own)]
    metrics = _metrics(config, results, caveats)
    _write_results(out, config, graphs, results, metrics)
    if config.reaches("submit"):
        tasks = submit.csv_tasks(results, config.submit, sample_ids)
        tasks.append(submit.bundle_task(results, config.prior, init, simulated=dataset.simulated))
        _copy_into(out, runner.run(tasks))
        _warn_if_partial(dataset, [g.file.id for g in graphs if g.file.split == "test"], sample_ids)
    reproduction = judged.compared(trials, out / "submission.csv") if judged else None
    if reproduction:
        write_json(out / REPRODUCTION, reproduction)
    if config.reaches("submit") and config.submit.report:
        report = submit.report_task(results, metrics, reproduction, dataset.complete)
        _copy_into(out, runner.run([report]))
    warn_if_simulated(dataset)
    if reproduction:
        show_reproduction(reproduction)
    show_scores(valid_title(metrics), metrics)


def _splits(
    config: RunConfig, graphs: Sequence[PreparedGraph], training: Sequence[PreparedGraph]
) -> list[Split]:
    """One for layout and one for tile."""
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
    splits = []
    for kind in sorted({graph.file.kind for graph in training}):
        own = [[g for g in each if g.file.kind == kind] for each in (training, targets, watched)]
        splits.append(Split(own[0], own[1], own[2], config.seed))
    return splits


def _metrics(
    config: RunConfig, results: Sequence[Result], caveats: Mapping[str, Any]
) -> dict[str, Any]:
    chosen = config.chooses_on_validation
    paper = {name: row for result in results for name, row in result.paper_protocol.items()}
    return {
        **summary(results, list(config.models)),
        **caveats,
        "trained_on_valid": config.train.include_valid,
        "chosen_on_valid": chosen,
        "submitted_without_training": _untaught(results),
        "paper_protocol": paper if config.evaluate.eval_indices else None,
        **run_metrics(results, chosen_on_valid=chosen),
    }


def _untaught(results: Sequence[Result]) -> list[str]:
    """The collections that have test graphs and no training graphs."""
    splits = [result.trial.split for result in results]
    tested = {g.file.collection for s in splits for g in s.targets if g.file.split == "test"}
    return sorted(tested - {graph.file.collection for s in splits for graph in s.training})


def _write_results(
    out: Path,
    config: RunConfig,
    graphs: Sequence[PreparedGraph],
    results: Sequence[Result],
    metrics: Mapping[str, Any],
) -> None:
    curves = (
        network.curve().select(pl.lit(member.name).alias("member"), "step", "loss", "valid_score")
        for result in results
        for member, network in result.networks.items()
    )
    write_json(out / "metrics.json", metrics)
    write_table(out / "graphs.parquet", sizes_of(graphs))
    write_table(out / "curves.parquet", pl.concat(curves))
    if len(table := importances(results)):
        write_table(out / "importances.parquet", table)
    if config.submit.scores:
        steps.write_score_table(out, config, results, with_training=True)


def _copy_into(out: Path, written: Sequence[submit.Files]) -> None:
    for files in written:
        for name, cached in files.items():
            write_bytes(out / name, cached.read_bytes())


def _warn_if_partial(dataset: Dataset, written: Sequence[str], expected: Sequence[str]) -> None:
    if written and (lacking := dataset.lacking(written)):
        log.warning(
            "Kaggle will not accept this submission alone: it has no rows for %s. "
            "`tpurank blend` merges it with others.",
            some(lacking),
        )
    if expected and (extra := sorted(set(written) - set(expected))):
        log.warning("not in sample_submission.csv, so Kaggle will not accept: %s", some(extra))
