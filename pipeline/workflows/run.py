"""`tpurank run`: from the data to the submission. This is the place to start reading."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pipeline.data.dataset import SPLITS, Dataset, open_dataset
from pipeline.data.prepared import PreparedGraph, find_twins
from pipeline.engine.run_folder import Draft
from pipeline.engine.runner import Runner
from pipeline.ensemble.result import Result
from pipeline.ensemble.trial import GraphsByModel, Trial
from pipeline.formats.job import JOB, REPRODUCTION
from pipeline.report.metrics import run_metrics, show_scores, summarise, valid_title
from pipeline.report.protocols import Indices, measure_as_the_paper, read_eval_indices
from pipeline.report.reproduction import show_reproduction
from pipeline.report.sections import write_run_report
from pipeline.stages import blend, evaluate, predict, rerank, shrinkage, submit, train
from pipeline.support.files import read_json, write_json
from pipeline.support.progress import log
from pipeline.workflows.caveats import list_caveats
from pipeline.workflows.config import RunConfig
from pipeline.workflows.disk import require_room_to_read, require_room_to_train
from pipeline.workflows.forecast import Forecaster, announce_duration, write_forecast
from pipeline.workflows.graphs import GraphPreparer, select_training_graphs, warn_if_simulated
from pipeline.workflows.plan import Plan, announce_plan, make_plan, require_libraries
from pipeline.workflows.reproduce import Reproduction, make_verdict_trials
from pipeline.workflows.time_limit import fit_to_time_limit, require_time_to_read
from pipeline.workflows.warm_start import read_init


def run(runner: Runner, config: RunConfig, draft: Draft) -> None:
    """Write the results into the draft, which publishes them in the user's folder."""
    # All inputs are opened first, so that a mistake in one of them costs no training.
    dataset = open_dataset(config.data.root)
    files = dataset.select(config.collections, SPLITS)
    sample_ids = dataset.sample_ids()
    init = read_init(config, [file.kind for file in files])
    indices = read_eval_indices(config.evaluate.eval_indices)
    warn_if_simulated(dataset)
    require_libraries(config)
    require_room_to_read(runner, config, files)
    require_time_to_read(runner, config, files)

    # Steps 1 and 2: prune the graphs, and compute their features.
    preparer = GraphPreparer(runner, config.ingest, config.readers, config.until)
    graphs = preparer.prepare(files)
    if not config.reaches("train"):
        return

    # Plan the networks: one trial for layout and one for tile, each with its folds and members.
    as_published = bool(config.evaluate.reproduce)
    training = select_training_graphs(graphs, dataset, config, preparer, as_published=as_published)
    graphs_by_model = preparer.prepared
    trials = make_trials(config, graphs, training, graphs_by_model)
    verdict_trials = make_verdict_trials(config, trials)  # none, except in `make reproduce`
    plan = make_plan(config, [*trials, *verdict_trials], init)
    reproduction = Reproduction(plan, dataset, indices) if config.evaluate.reproduce else None
    forecaster = Forecaster(runner, config)
    plan = fit_to_time_limit(runner, plan, forecaster)
    if reproduction:
        reproduction.announce(plan, forecaster, runner.executor.place)
    if config.dry_run:
        write_forecast(runner, plan, forecaster)
        return
    require_room_to_train(runner, plan)
    plan = announce_duration(runner, plan, forecaster)

    # Steps 3 and 4: train the networks, and rerank and blend their scores.
    all_results = train_and_score(runner, plan)
    if not all_results:
        return
    results = all_results[: len(trials)]

    # Step 5: measure the scores on the valid split, and write the submission.
    caveats = list_caveats(plan, all_results, simulated=dataset.simulated)
    if config.reaches("submit"):
        submit.warn_if_kaggle_would_refuse(dataset, graphs, sample_ids)
    listed_configs = {name: rows.tolist() for name, rows in indices.items()}
    inputs = [runner.results, caveats, sample_ids, dataset.complete, listed_configs, init]
    if not reproduction and draft.reuse_results(inputs):
        _show_results(dataset, read_json(config.out / "metrics.json"), verdict=None)
        return
    out = draft.folder
    metrics = _compute_metrics(config, results, caveats, indices)
    write_json(out / "metrics.json", metrics)
    submit.write_run_tables(out, graphs, results)
    if config.submit.scores:
        submit.write_score_table(out, list(config.models), results, with_held_out=True)
    if config.reaches("submit"):
        submit.write_rankings(out / "submission.csv", "test", results, sample_ids)
        if config.submit.valid_csv:
            submit.write_rankings(out / "valid.csv", "valid", results, sample_ids)
        submit.write_trained_bundle(
            out / "bundle", results, config.prior, init, simulated=dataset.simulated
        )
    verdict = reproduction.compare(all_results, out / "submission.csv") if reproduction else None
    if verdict:
        write_json(out / REPRODUCTION, verdict)

    draft.publish()  # now, so that no failure of the report or the printing loses the results
    if config.reaches("submit") and config.submit.report:
        job = read_json(config.out / JOB)
        write_run_report(out / "report.html", results, metrics, verdict, dataset.complete, job)
    _show_results(dataset, metrics, verdict)


def train_and_score(runner: Runner, plan: Plan) -> list[Result]:
    """Run the stages from `train` to `blend`, for `run` and for `cv`; return a result per trial.

    The list is empty if `until` or `member` ends the command before it has results.
    """
    config = plan.config
    resources = config.resources
    announce_plan(plan, runner.executor.gpus)

    members = plan.members
    if config.member is not None:
        members = members[config.member : config.member + 1]
    networks = train.train_networks(
        runner,
        members,
        resources,
        time_limit=config.time_limit,
        deadlines=plan.deadlines,
        expected_seconds=plan.expected_seconds,
        logs=_choose_log_folder(config),
    )
    if config.until == "train" or config.member is not None:
        return []

    if config.predict.calibrate:
        sample = config.predict.held_out_configs
        networks = shrinkage.fit_shrinkage(runner, plan.trials, networks, sample, resources)
    scores = predict.score_graphs(
        runner, plan.trials, networks, config.prior, config.predict, resources
    )
    if config.until == "predict":
        return []

    reranked, rerankers = rerank.rerank_scores(runner, scores, config.prior, config.rerank)
    if config.until == "rerank":
        return []

    blends = blend.fit_blends(runner, reranked, config.rerank)  # `rerank` says which scorers join
    if config.until == "blend":
        return []

    return [
        Result(
            trial=trial,
            networks={member: networks[member] for member in trial.members},
            shards=reranked[trial],
            reranker=rerankers.get(trial),
            blend=blends[trial],
        )
        for trial in plan.trials
    ]


def make_trials(
    config: RunConfig,
    graphs: Sequence[PreparedGraph],
    training: Sequence[PreparedGraph],
    prepared: GraphsByModel,
) -> list[Trial]:
    """Return one trial for layout and one for tile, which rank the valid and the test graphs."""
    unlabelled = [graph for graph in graphs if graph.file.split == "valid" and not graph.labelled]
    if unlabelled:
        names = ", ".join(graph.file.id for graph in unlabelled)
        log.warning("valid files without runtimes are not evaluated: %s", names)
    targets = [graph for graph in graphs if graph.file.split != "train" and graph not in unlabelled]
    for name in sorted(_collections(targets) - _collections(training)):
        log.warning("%s has no usable training graphs; the other collections' model ranks it", name)
    validation = []
    if not config.train.include_valid:
        validation = [graph for graph in targets if graph.file.split == "valid"]
    return [
        Trial(
            training=[graph for graph in training if graph.file.kind == kind],
            targets=[graph for graph in targets if graph.file.kind == kind],
            validation=[graph for graph in validation if graph.file.kind == kind],
            prepared=prepared,
            seed=config.seed,
        )
        for kind in sorted({graph.file.kind for graph in training})
    ]


def _choose_log_folder(config: RunConfig) -> Path | None:
    """TensorBoard's files go into `out` at once, and not with the results at the end."""
    if not config.logger.tensorboard:
        return None
    folder = config.out / "tensorboard"
    log.info("train: follow it with `tensorboard --logdir %s`", folder)
    return folder / datetime.now().strftime("%Y-%m-%d_%H-%M-%S.%f")[:-3]


def _compute_metrics(
    config: RunConfig, results: Sequence[Result], caveats: Mapping[str, Any], indices: Indices
) -> dict[str, Any]:
    """Return what `metrics.json` holds."""
    measures = evaluate.measure_graphs(results)
    training = [graph for result in results for graph in result.trial.training]
    targets = [graph for result in results for graph in result.trial.targets]
    valid = [graph for graph in targets if graph.file.split == "valid"]
    tested = [graph for graph in targets if graph.file.split == "test"]
    return {
        **summarise(results, measures, list(config.models)),
        **caveats,
        "trained_on_valid": config.train.include_valid,
        "twins": find_twins(training, valid),
        "chosen_on_valid": config.chooses_on_validation,
        "submitted_without_training": sorted(_collections(tested) - _collections(training)),
        "paper_protocol": measure_as_the_paper(results, indices) if indices else None,
        **run_metrics(results, measures, chosen_on_valid=config.chooses_on_validation),
    }


def _show_results(
    dataset: Dataset, metrics: Mapping[str, Any], verdict: Mapping[str, Any] | None
) -> None:
    warn_if_simulated(dataset)
    if verdict:
        show_reproduction(verdict)
    show_scores(valid_title(metrics), metrics)


def _collections(graphs: Sequence[PreparedGraph]) -> set[str]:
    return {graph.file.collection for graph in graphs}
