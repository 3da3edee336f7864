"""`tpurank cv`: cross-validation by graph, with the whole pipeline inside each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from pipeline.errors import InputError
from pipeline.files import write_json
from pipeline.formats.dataset import kind_of, open_dataset
from pipeline.metrics import TILE_TOP, random_slowdown
from pipeline.progress import log, print_table
from pipeline.stages import evaluate
from pipeline.stages.config import CvConfig
from pipeline.stages.featurize import Item
from pipeline.stages.folds import assign_folds, units_of
from pipeline.stages.ingest import TABLE
from pipeline.stages.learn import Trial, learn, plan_trial
from pipeline.stages.prepare import Preparer, warn_if_simulated
from pipeline.stages.runner import Runner

Graphs = Mapping[str, Mapping[str, Any]]


def cross_validate(runner: Runner, config: CvConfig) -> None:
    dataset = open_dataset(config.data.root)
    warn_if_simulated(dataset)
    preparer = Preparer(runner, config, config.prune, config.featurize)
    splits = ("train", "valid") if config.train.include_valid else ("train",)
    items = preparer.items(dataset.select(config.collections, splits), config.until)
    if not config.reaches("train"):
        return
    if not any(item.learnable for item in items):
        raise InputError(f"{dataset.root} has no labelled train graphs in the chosen collections")

    seeds = range(config.seed, config.seed + config.cv.seeds)
    trials: dict[int, list[Trial]] = {seed: [] for seed in seeds}
    folding = {}
    for kind in sorted({item.file.kind for item in items if item.learnable}):
        pool = [item for item in items if item.file.kind == kind]
        if units_of(pool, config.cv.folds)[1] == "kernel" and "valid" not in splits:
            log.warning("too few models to fold tile by: train and valid kernels are pooled")
            pool += preparer.items([f for f in dataset.select(None, ["valid"]) if f.kind == kind])
        folds, folding[kind] = _folds(config, pool, preparer.usable(pool))
        for seed in seeds:
            trials[seed] += [plan_trial(config, train, held, seed) for train, held in folds]
    every = [trial for listed in trials.values() for trial in listed]
    if not learn(runner, config, every):
        return

    by_seed = {
        seed: evaluate.graph_metrics([shard for trial in listed for shard in trial.scored], seed)
        for seed, listed in trials.items()
    }
    result = _summary(by_seed) | {
        "folds": folding,
        "simulated": dataset.simulated,
        "training_cpu_seconds": _training_cpu_seconds(every),
        "tile": _tile_slowdowns(trials[config.seed], list(by_seed.values())),
    }
    write_json(config.out / "cv.json", result)
    _show(result)
    log.info("cv: wrote %s", config.out / "cv.json")


def _folds(
    config: CvConfig, pool: Sequence[Item], usable: Sequence[Item]
) -> tuple[list[tuple[list[Item], list[Item]]], str]:
    """Each fold's training and held-out graphs. A graph excluded from training is still scored."""
    items, kind = [item for item in pool if item.learnable], pool[0].file.kind
    units, unit = units_of(items, config.cv.folds)
    distinct = len(set(units))
    count = (
        distinct if distinct <= config.cv.leave_one_out_up_to else min(distinct, config.cv.folds)
    )
    fold_of = dict(zip((item.key for item in items), assign_folds(units, count), strict=True))
    sample = config.cv.configs if kind == "layout" else None
    folds = [
        (
            [item for item in usable if fold_of[item.key] != fold],
            [replace(item, sample=sample) for item in items if fold_of[item.key] == fold],
        )
        for fold in range(count)
    ]
    if not all(train for train, _ in folds):
        raise InputError(
            f"cross-validation needs at least two {kind} graphs to train on, of different models; "
            "add files, or choose other collections"
        )
    how = f"leave one {unit} out" if count == distinct else f"by {unit}"
    log.info("cv: %s has %d folds, %s", kind, count, how)
    return folds, f"{count} folds, {how}"


def _summary(by_seed: Mapping[int, Graphs]) -> dict[str, Any]:
    runs = list(by_seed.values())
    scores = [evaluate.overall(graphs)["score"] for graphs in runs]
    pooled = {f"{seed} {name}": g for seed, graphs in by_seed.items() for name, g in graphs.items()}
    overall = evaluate.overall(pooled)
    return {
        "mean": overall["score"],
        "std": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
        "collections": overall["collections"],
        "scorers": overall["scorers"],
        "graphs": {
            name: float(np.mean([run[name]["score"] for run in runs])) for name in sorted(runs[0])
        },
        "seeds": {
            seed: {"mean": score, "graphs": {name: g["score"] for name, g in graphs.items()}}
            for (seed, graphs), score in zip(by_seed.items(), scores, strict=True)
        },
    }


def _tile_slowdowns(trials: Sequence[Trial], runs: Sequence[Graphs]) -> dict[str, Any]:
    """Any order of a kernel with five configs has a perfect top 5, so those are left out of it."""
    shards = [shard for trial in trials if trial.ensemble.kind == "tile" for shard in trial.scored]
    found: dict[int, list[tuple[float, float]]] = {1: [], TILE_TOP: []}
    for file, table in evaluate.labelled_tables(shards):
        for k, pairs in found.items():
            if len(table) > k:
                ours = np.mean([run[file.id][f"slowdown_at_{k}"] for run in runs])
                pairs.append((float(ours), random_slowdown(table["runtime"].to_numpy(), k)))
    return {
        f"top_{k}": dict(
            zip(("slowdown", "random_order"), np.mean(pairs, axis=0).tolist(), strict=True)
        )
        | {"kernels": len(pairs)}
        for k, pairs in found.items()
        if pairs
    }


def _training_cpu_seconds(trials: Sequence[Trial]) -> float:
    folders = {member.task.folder for trial in trials for member in trial.ensemble.members}
    return float(sum(pl.read_parquet(folder / TABLE)["cpu_seconds"][0] for folder in folders))


def _show(result: Mapping[str, Any]) -> None:
    rows = [
        [name, f"{tau:.4f}"] for name, tau in result["graphs"].items() if kind_of(name) == "layout"
    ]
    if rows:
        print_table(["held-out graph", "tau"], rows)
    evaluate.show(
        "Cross-validation" + " on SIMULATED data" * result["simulated"], result["scorers"]
    )
    for name, top in result["tile"].items():
        log.info(
            "tile %s slowdown: %.2f %% (a random order: %.2f %%), over %d kernels",
            *(
                name.replace("_", "-"),
                100 * top["slowdown"],
                100 * top["random_order"],
                top["kernels"],
            ),
        )
    if result["std"] is not None:
        log.info(
            "mean %.4f, standard deviation over %d seeds %.4f",
            result["mean"],
            len(result["seeds"]),
            result["std"],
        )
