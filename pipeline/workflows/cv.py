"""`tpurank cv`: cross-validation, with the whole pipeline inside each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline.data.dataset import Dataset, open_dataset
from pipeline.data.folds import (
    assign_folds,
    find_architectures,
    group_by_architecture,
    group_for_run,
)
from pipeline.data.prepared import PreparedGraph
from pipeline.engine.run_folder import Draft
from pipeline.engine.runner import Runner
from pipeline.ensemble.trial import Trial
from pipeline.formats.job import JOB
from pipeline.report.metrics import cv_metrics, show_scores, summarise
from pipeline.report.sections import write_cv_report
from pipeline.stages import evaluate, submit
from pipeline.support.errors import InputError
from pipeline.support.files import read_json, write_json
from pipeline.support.progress import log
from pipeline.workflows.caveats import list_caveats
from pipeline.workflows.config import CvConfig
from pipeline.workflows.disk import require_room_to_read, require_room_to_train
from pipeline.workflows.forecast import Forecaster, announce_duration, write_forecast
from pipeline.workflows.graphs import GraphPreparer, select_usable, warn_if_simulated
from pipeline.workflows.plan import make_plan, require_libraries
from pipeline.workflows.run import train_and_score
from pipeline.workflows.time_limit import fit_to_time_limit, require_time_to_read
from pipeline.workflows.warm_start import read_init

_TITLES = {
    "run": "Cross-validation on the folds of a run",
    "unseen": "Cross-validation on new architectures, with their own candidates",
    "sizes": "Cross-validation on new sizes of known architectures",
    "uniform": "Cross-validation on new architectures, with uniform draws and FITTED labels",
    "seen": "Cross-validation on unseen configs of the graphs that were trained on",
}

Fold = tuple[list[PreparedGraph], list[PreparedGraph]]  # the graphs to train on, and to score


def cross_validate(runner: Runner, config: CvConfig, draft: Draft) -> None:
    dataset = open_dataset(config.data.root)
    files = dataset.select(config.collections, config.training_splits)
    init = read_init(config, [file.kind for file in files])
    warn_if_simulated(dataset)
    require_libraries(config)
    require_room_to_read(runner, config, files)
    require_time_to_read(runner, config, files)

    preparer = GraphPreparer(runner, config.ingest, config.readers, config.until)
    graphs = preparer.prepare(files)
    if not config.reaches("train"):
        return

    trials, fold_descriptions = _make_trials(config, dataset, graphs, preparer)
    plan = make_plan(config, trials, init)
    forecaster = Forecaster(runner, config)
    plan = fit_to_time_limit(runner, plan, forecaster)
    if config.dry_run:
        write_forecast(runner, plan, forecaster)
        return
    require_room_to_train(runner, plan)
    plan = announce_duration(runner, plan, forecaster)

    results = train_and_score(runner, plan)
    if not results:
        return

    caveats = list_caveats(plan, results, simulated=dataset.simulated)
    if draft.reuse_results([runner.results, caveats]):
        _show_results(read_json(config.out / "cv.json"))
        return
    out = draft.folder
    measures = evaluate.measure_graphs(results)
    metrics = {
        **summarise(results, measures, list(config.models)),
        **cv_metrics(results, measures),
        **caveats,
        "protocol": config.cv.protocol,
        "labels": "fitted" if config.cv.protocol == "uniform" else "measured",
        "chosen_on_held_out": config.chooses_on_validation,
        "folds": fold_descriptions,
    }
    write_json(out / "cv.json", metrics)
    if config.submit.scores:
        submit.write_score_table(out, list(config.models), results, with_held_out=False)
    draft.publish()
    if config.submit.report and config.reaches("submit"):
        of_first_seed = [result for result in results if result.trial.seed == config.seed]
        job = read_json(config.out / JOB)
        write_cv_report(out / "report.html", _title(metrics), metrics, of_first_seed, job)
    _show_results(metrics)


def _show_results(metrics: Mapping[str, Any]) -> None:
    show_scores(_title(metrics), metrics)
    if metrics["std"] is not None:
        print(f"The mean's standard deviation over the seeds is {metrics['std']:.4f}.")


def _title(metrics: Mapping[str, Any]) -> str:
    title = _TITLES[metrics["protocol"]]
    if metrics["simulated"]:
        title += ", of SIMULATED data"
    if metrics["seen_by_init"]:
        title += "; init had trained on some"
    if metrics["chosen_on_held_out"]:
        title += "; these chose the checkpoints"
    return title


def _make_trials(
    config: CvConfig, dataset: Dataset, graphs: Sequence[PreparedGraph], preparer: GraphPreparer
) -> tuple[list[Trial], dict[str, str]]:
    """Return a trial per seed, kind and fold, and a description of each kind's folds."""
    if not any(graph.learnable for graph in graphs):
        raise InputError(f"{dataset.root} has no labelled train graphs in the chosen collections")
    numbered_folds: list[tuple[int, Fold]] = []
    descriptions = {}
    for kind in sorted({graph.file.kind for graph in graphs if graph.learnable}):
        pool = [graph for graph in graphs if graph.file.kind == kind]
        if config.cv.protocol == "seen":
            folds = [_split_configs_in_half(config, pool)]
            description = "half of each graph's configs"
        elif kind == "tile" and config.cv.protocol in ("sizes", "uniform"):
            log.warning("cv.protocol=%s is for layout, so tile is left out", config.cv.protocol)
            continue
        else:
            may_pool = config.cv.pool_valid and not config.train.include_valid
            if may_pool and group_by_architecture(pool, config.cv.folds)[1] == "kernel":
                log.warning("too few models to fold tile by: train and valid kernels are pooled")
                files = dataset.select(None, ["train", "valid"])
                pool = preparer.prepare([file for file in files if file.kind == kind])
            folds, description = _split_graphs(config, pool)
        numbered_folds += enumerate(folds)
        descriptions[str(kind)] = description
    if not numbered_folds:
        raise InputError(f"cv.protocol={config.cv.protocol} needs labelled layout graphs; add some")

    trials = []
    for seed in range(config.seed, config.seed + config.cv.seeds):
        for number, (training, held_out) in numbered_folds:
            trial = Trial(
                training=training,
                targets=held_out,
                validation=held_out,
                prepared=preparer.prepared,
                seed=seed,
                cv_fold=number,
            )
            trials.append(trial)
    return trials, descriptions


def _split_configs_in_half(config: CvConfig, pool: Sequence[PreparedGraph]) -> Fold:
    kind = pool[0].file.kind
    graphs = select_usable(pool, config.ingest)
    if not graphs:
        raise InputError(f"ingest.exclude leaves no {kind} graph to train on")
    sample = config.cv.configs if kind == "layout" else None
    training = [replace(graph, half="first") for graph in graphs]
    held_out = [replace(graph, half="second", sample=sample) for graph in graphs]
    return training, held_out


def _split_graphs(config: CvConfig, pool: Sequence[PreparedGraph]) -> tuple[list[Fold], str]:
    """Return the folds and their description. A graph excluded from training is still scored."""
    kind = pool[0].file.kind
    graphs = [graph for graph in pool if graph.learnable]
    if config.cv.protocol == "sizes":
        graphs = _select_with_relatives(graphs)
        groups = [graph.file.family for graph in graphs]
        group_name = "size"
    elif config.cv.protocol == "run":
        groups, group_name = group_for_run(graphs, config.cv.folds)
    else:
        groups, group_name = group_by_architecture(graphs, config.cv.folds)
        if group_name == "graph":
            log.warning("the layout graphs are sizes of one architecture, so none held out is new")

    group_count = len(set(groups))
    count = min(group_count, config.cv.folds)
    if config.cv.protocol != "run" and group_count <= config.cv.leave_one_out_up_to:
        count = group_count
    fold_of = dict(zip((graph.key for graph in graphs), assign_folds(groups, count), strict=True))
    usable = select_usable(pool, config.ingest)
    sample = config.cv.configs if kind == "layout" else None
    uniform = config.cv.protocol == "uniform"
    folds = []
    for fold in range(count):
        training = [graph for graph in usable if fold_of.get(graph.key) != fold]
        if not training:
            raise InputError(
                f"cross-validation needs at least two {kind} graphs to train on, of different "
                "models; add files, or choose other collections"
            )
        held_out = [graph for graph in graphs if fold_of[graph.key] == fold]
        folds.append((training, [replace(g, sample=sample, uniform=uniform) for g in held_out]))

    method = f"leave one {group_name} out" if count == group_count else f"by {group_name}"
    log.info("cv: %s has %d folds, %s", kind, count, method)
    return folds, f"{count} folds, {method}"


def _select_with_relatives(graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
    """Return the layout graphs whose architecture is there in more than one size."""
    named = list(zip(find_architectures(graphs), graphs, strict=True))
    # An architecture bears the name of its first family, so any other family is a second size.
    in_several_sizes = {name for name, graph in named if name != graph.file.family}
    if not in_several_sizes:
        raise InputError(
            "cv.protocol=sizes needs two layout graphs of one architecture, and no two are alike; "
            "add files, or use cv.protocol=unseen"
        )
    return [graph for name, graph in named if name in in_several_sizes]
