"""`tpurank cv`: cross-validation, with the whole pipeline inside each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset, open_dataset
from pipeline.data.folds import architectures_of, assign_folds, fold_units
from pipeline.data.prepared import PreparedGraph
from pipeline.engine.runner import Runner
from pipeline.ensemble.plan import Split
from pipeline.report.metrics import cv_metrics, show_scores, summary
from pipeline.report.sections import write_cv_report
from pipeline.support.errors import InputError
from pipeline.support.files import write_json
from pipeline.support.progress import log
from pipeline.workflows import steps
from pipeline.workflows.config import CvConfig
from pipeline.workflows.graphs import Prepare, Preparer, usable, warn_if_simulated
from pipeline.workflows.plan import Plan
from pipeline.workflows.time_limit import require_time_to_read
from pipeline.workflows.warm_start import read_init

_TITLES = {
    "unseen": "Cross-validation on new architectures, with their own candidates",
    "sizes": "Cross-validation on new sizes of known architectures",
    "uniform": "Cross-validation on new architectures, with uniform draws and FITTED labels",
    "seen": "Cross-validation on unseen configs of the graphs that were trained on",
}


def cross_validate(runner: Runner, config: CvConfig, out: Path) -> None:
    dataset = open_dataset(config.data.root)
    files = dataset.select(config.collections, config.training_splits)
    init = read_init(config, [file.kind for file in files])
    warn_if_simulated(dataset)
    require_time_to_read(runner, config, files)

    preparer = Preparer(runner, config.ingest, config.readers)
    graphs = preparer.prepare(files)
    if not config.reaches("train"):
        return
    splits, folding = _splits(config, dataset, graphs, preparer.prepare)
    plan = steps.final_plan(runner, Plan.of(_unwatched(config), splits, preparer.prepared, init))
    if not plan or not (results := steps.trained(runner, plan)):
        return
    results = steps.predicted(runner, config, results)
    results = steps.reranked(runner, config, results)
    results = steps.blended(runner, config, results)
    results = steps.evaluated(runner, results, None)

    metrics = summary(results, list(config.models)) | cv_metrics(results)
    metrics |= steps.caveats(plan, results, simulated=dataset.simulated) | {
        "protocol": config.cv.protocol,
        "labels": "fitted" if config.cv.protocol == "uniform" else "measured",
        "chosen_on_held_out": config.chooses_on_validation,
        "folds": folding,
    }
    write_json(out / "cv.json", metrics)
    if config.submit.scores:
        steps.write_score_table(out, config, results, with_training=False)
    if config.submit.report and config.reaches("submit"):
        held = [s for r in results if r.trial.split.seed == config.seed for s in r.targets]
        write_cv_report(out / "report.html", _title(metrics), metrics, held)
    show_scores(_title(metrics), metrics)
    if metrics["std"] is not None:
        print(f"The mean's standard deviation over the seeds is {metrics['std']:.4f}.")


def _unwatched(config: CvConfig) -> CvConfig:
    """`cv` writes no curves, so scores during training are made only where they are used."""
    for name, model in config.models.items():
        if not (model.train.validation.chooses_weights or config.logger.tensorboard):
            config = config.changed(name, {"train.validation.times": 0})
    return config


def _title(metrics: Mapping[str, Any]) -> str:
    title = _TITLES[metrics["protocol"]] + ", of SIMULATED data" * metrics["simulated"]
    title += "; init had trained on some" * bool(metrics["seen_by_init"])
    return str(title + "; these chose the checkpoints" * metrics["chosen_on_held_out"])


def _splits(
    config: CvConfig, dataset: Dataset, graphs: Sequence[PreparedGraph], prepare: Prepare
) -> tuple[list[Split], dict[str, str]]:
    """One per seed, kind and fold; and how each kind is folded."""
    if not any(graph.learnable for graph in graphs):
        raise InputError(f"{dataset.root} has no labelled train graphs in the chosen collections")
    splits, folding = [], {}
    for kind in sorted({graph.file.kind for graph in graphs if graph.learnable}):
        pool = [graph for graph in graphs if graph.file.kind == kind]
        if config.cv.protocol == "seen":
            splits.append((0, *_halves(config, pool)))
            folding[str(kind)] = "half of each graph's configs"
            continue
        if kind == "tile" and config.cv.protocol != "unseen":
            log.warning("cv.protocol=%s is for layout, so tile is left out", config.cv.protocol)
            continue
        may_pool = config.cv.pool_valid and not config.train.include_valid
        if may_pool and fold_units(pool, config.cv.folds)[1] == "kernel":
            log.warning("too few models to fold tile by: train and valid kernels are pooled")
            pool = prepare([f for f in dataset.select(None, ["train", "valid"]) if f.kind == kind])
        folds, folding[str(kind)] = _folds(config, pool)
        splits += [(number, *fold) for number, fold in enumerate(folds)]
    if not splits:
        raise InputError(f"cv.protocol={config.cv.protocol} needs labelled layout graphs; add some")
    return [
        Split(training, held, held, seed, fold)
        for seed in range(config.seed, config.seed + config.cv.seeds)
        for fold, training, held in splits
    ], folding


def _halves(
    config: CvConfig, pool: Sequence[PreparedGraph]
) -> tuple[list[PreparedGraph], list[PreparedGraph]]:
    if not (graphs := usable(pool, config.ingest)):
        raise InputError(f"ingest.exclude leaves no {pool[0].file.kind} graph to train on")
    sample = config.cv.configs if pool[0].file.kind == "layout" else None
    unseen = [replace(graph, half="second", sample=sample) for graph in graphs]
    return [replace(graph, half="first") for graph in graphs], unseen


def _folds(
    config: CvConfig, pool: Sequence[PreparedGraph]
) -> tuple[list[tuple[list[PreparedGraph], list[PreparedGraph]]], str]:
    """Each fold's training and held-out graphs. A graph excluded from training is still scored."""
    graphs, kind = [graph for graph in pool if graph.learnable], pool[0].file.kind
    units, unit = fold_units(graphs, config.cv.folds)
    first = dict(zip((graph.content for graph in graphs), units, strict=True))
    units = [first[graph.content] for graph in graphs]  # a copy may bear another model's name
    if config.cv.protocol == "sizes":
        graphs, unit = _with_relatives(graphs), "size"
        units = [graph.file.family for graph in graphs]
    elif unit == "graph":
        log.warning("the layout graphs are sizes of one architecture, so none held out is new")
    distinct = len(set(units))
    one_each = distinct <= config.cv.leave_one_out_up_to
    count = distinct if one_each else min(distinct, config.cv.folds)
    fold_of = dict(zip((graph.key for graph in graphs), assign_folds(units, count), strict=True))
    sample = config.cv.configs if kind == "layout" else None
    allowed, uniform = usable(pool, config.ingest), config.cv.protocol == "uniform"
    folds = []
    for fold in range(count):
        held = [graph for graph in graphs if fold_of[graph.key] == fold]
        held = [replace(graph, sample=sample, uniform=uniform) for graph in held]
        folds.append(([graph for graph in allowed if fold_of.get(graph.key) != fold], held))
    if not all(training for training, _ in folds):
        raise InputError(
            f"cross-validation needs at least two {kind} graphs to train on, of different models; "
            "add files, or choose other collections"
        )
    how = f"leave one {unit} out" if count == distinct else f"by {unit}"
    log.info("cv: %s has %d folds, %s", kind, count, how)
    return folds, f"{count} folds, {how}"


def _with_relatives(graphs: Sequence[PreparedGraph]) -> list[PreparedGraph]:
    names = architectures_of(graphs)
    several = {name for name, graph in zip(names, graphs, strict=True) if name != graph.file.family}
    if not several:
        raise InputError(
            "cv.protocol=sizes needs two layout graphs of one architecture, and no two are alike; "
            "add files, or use cv.protocol=unseen"
        )
    return [graph for graph, name in zip(graphs, names, strict=True) if name in several]
