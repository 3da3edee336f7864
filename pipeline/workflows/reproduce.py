"""`evaluate.reproduce`: trials beside a run's own, to compare its recipe with published scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.prepared import PreparedGraph
from pipeline.graph.collections import COLLECTIONS
from pipeline.report.evaluation import measures_of
from pipeline.report.intervals import Scores
from pipeline.report.quoted import BEST, PUBLISHED
from pipeline.report.reproduction import Conditions, reproduction
from pipeline.workflows.config import RunConfig
from pipeline.workflows.trials import Outcome, Split

_OUR_EPOCHS = 120  # the default's


def more_splits(config: RunConfig, own: Sequence[Split]) -> Iterator[Split]:
    """Per seed and kind, from train to valid. The run's own count, unless they train on valid."""
    seeds = range(config.seed, config.seed + config.evaluate.reproduce)
    for seed in seeds[not config.train.include_valid :]:
        for split in own:
            training, valid = _of(split.training, "train"), _of(split.targets, "valid")
            if training and valid:
                watched = valid if config.train.validation.chooses else []
                yield replace(split, training=training, targets=valid, watched=watched, seed=seed)


def compared(config: RunConfig, dataset: Dataset, outcome: Outcome) -> dict[str, Any]:
    clean = [
        (trial.seed, evaluation.graphs)
        for trial, evaluation in zip(outcome.trials, outcome.evaluations, strict=True)
        if not _of(trial.training, "valid")
    ]

    def scores(scorer: str) -> Scores:
        return {
            (seed, name): (measures_of(graph, scorer) or {})["score"]
            for seed, graphs in clean
            for name, graph in graphs.items()
        }

    quoted, epochs = PUBLISHED.get(config.model["name"], (BEST, _OUR_EPOCHS))
    options, cut = config.train, outcome.time_limit or {"overrides": [], "stopped": []}
    shortened = {
        f"train.steps={options.steps}": options.steps,
        f"train.length={options.length}": options.length < 1,
        f"train.layout.epochs={options.layout.epochs}": options.layout.epochs < epochs,
        "time_limit": cut["overrides"] or cut["stopped"],
    }
    graphs = [graph for trial in outcome.trials for graph in (*trial.training, *trial.targets)]
    have = {(graph.file.collection, graph.file.split) for graph in graphs if not graph.uniform}
    splits = {"train": "training", "valid": "validation"}
    lacking = {
        name: [word for split, word in splits.items() if (name, split) not in have]
        for name in COLLECTIONS
        if (name, "test") in have
    }
    conditions = Conditions(
        simulated=dataset.simulated,
        published_in_full=[name for name in COLLECTIONS if dataset.is_published_in_full(name)],
        shortened=[setting for setting, cuts in shortened.items() if cuts],
        chosen_on_valid=options.validation.chooses,
        seen_by_init=bool(outcome.seen_by_init),
        lacking={name: words for name, words in lacking.items() if words},
    )
    return reproduction(scores("blend"), scores("untrained"), quoted, conditions)


def _of(graphs: Sequence[PreparedGraph], split: str) -> list[PreparedGraph]:
    return [graph for graph in graphs if graph.file.split == split]
