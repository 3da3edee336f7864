"""`tpurank cv`: cross-validation, with the whole pipeline inside each fold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.folds import architectures_of, assign_folds, units_of
from pipeline.data.prepared import PreparedGraph
from pipeline.engine.runner import Runner
from pipeline.formats.score_table import SCORES
from pipeline.report.cv_metrics import cv_summary, show_cv, tile_slowdowns, write_cv_report
from pipeline.scoring.ranked import write_trials
from pipeline.support.errors import InputError
from pipeline.support.files import write_json
from pipeline.support.progress import log
from pipeline.workflows.config import CvConfig
from pipeline.workflows.graphs import Featurizer, usable
from pipeline.workflows.trials import Split, start, train_and_evaluate


def cross_validate(runner: Runner, config: CvConfig, out: Path) -> None:
    opened = start(runner, config, config.training_splits)
    graphs = opened.featurized(opened.files)
    if not config.reaches("train"):
        return
    splits, folding = _splits(config, opened.dataset, graphs, opened.featurized)
    if not (config.train.validation.chooses or config.logger.tensorboard):  # cv writes no curves
        unwatched = replace(config.train.validation, times=0)
        config = replace(config, train=replace(config.train, validation=unwatched))
    if (outcome := train_and_evaluate(runner, config, splits, opened.init)) is None:
        return

    curves = [network.curve() for network in set(outcome.networks.values())]
    by_seed: dict[int, dict[str, Any]] = {}
    for trial, evaluation in zip(outcome.trials, outcome.evaluations, strict=True):
        by_seed.setdefault(trial.seed, {}).update(evaluation.graphs)
    result = cv_summary(by_seed) | {
        "protocol": config.cv.protocol,
        "labels": "fitted" if config.cv.protocol == "uniform" else "measured",
        "chosen_on_held_out": config.train.validation.chooses,
        "seen_by_init": outcome.seen_by_init,
        "time_limit": outcome.time_limit,
        "folds": folding,
        "simulated": opened.dataset.simulated,
        "training_cpu_seconds": sum(curve["cpu_seconds"][0] for curve in curves),
        "tile": tile_slowdowns(list(by_seed.values())),
    }
    write_json(out / "cv.json", result)
    if config.submit.scores:
        write_trials(out / SCORES, outcome.ranked)
    if config.submit.report and config.reaches("submit"):
        held = [s for trial in outcome.ranked if trial.seed == config.seed for s in trial.shards]
        write_cv_report(out / "report.html", result, held)
    show_cv(result)


def _splits(
    config: CvConfig, dataset: Dataset, graphs: Sequence[PreparedGraph], more: Featurizer
) -> tuple[list[Split], dict[str, str]]:
    """One per seed, kind and fold; and how each kind is folded."""
    if not any(graph.learnable for graph in graphs):
        raise InputError(f"{dataset.root} has no labelled train graphs in the chosen collections")
    splits, folding = [], {}
    for kind in sorted({graph.file.kind for graph in graphs if graph.learnable}):
        pool = [graph for graph in graphs if graph.file.kind == kind]
        if config.cv.protocol == "seen":
            splits.append(_halves(config, pool))
            folding[str(kind)] = "half of each graph's configs"
            continue
        if kind == "tile" and config.cv.protocol != "unseen":
            log.warning("cv.protocol=%s is for layout, so tile is left out", config.cv.protocol)
            continue
        may_pool = config.cv.pool_valid and not config.train.include_valid
        if may_pool and units_of(pool, config.cv.folds)[1] == "kernel":
            log.warning("too few models to fold tile by: train and valid kernels are pooled")
            pool += more([file for file in dataset.select(None, ["valid"]) if file.kind == kind])
        folds, folding[str(kind)] = _folds(config, pool)
        splits += folds
    if not splits:
        raise InputError(f"cv.protocol={config.cv.protocol} needs labelled layout graphs; add some")
    return [
        Split(training, held, held, seed)
        for seed in range(config.seed, config.seed + config.cv.seeds)
        for training, held in splits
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
    units, unit = units_of(graphs, config.cv.folds)
    if config.cv.protocol == "sizes":
        graphs, unit = _with_relatives(graphs), "size"
        units = [graph.file.family for graph in graphs]
    elif unit == "graph":
        log.warning("the layout graphs are sizes of one architecture, so none held out is new")
    distinct = len(set(units))
    count = (
        distinct if distinct <= config.cv.leave_one_out_up_to else min(distinct, config.cv.folds)
    )
    fold_of = dict(zip((graph.key for graph in graphs), assign_folds(units, count), strict=True))
    sample = config.cv.configs if kind == "layout" else None
    allowed, uniform = usable(pool, config.ingest), config.cv.protocol == "uniform"
    folds = [
        (
            [graph for graph in allowed if fold_of.get(graph.key) != fold],
            [
                replace(graph, sample=sample, uniform=uniform)
                for graph in graphs
                if fold_of[graph.key] == fold
            ],
        )
        for fold in range(count)
    ]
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
