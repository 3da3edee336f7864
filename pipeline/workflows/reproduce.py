"""`evaluate.reproduce`: trials beside a run's own, to compare its recipe with published scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.prepared import PreparedGraph
from pipeline.ensemble.plan import Split
from pipeline.ensemble.result import Result
from pipeline.ensemble.score_table import BLEND
from pipeline.graph.collections import COLLECTIONS
from pipeline.models.rules import UNTRAINED
from pipeline.report.intervals import Scores
from pipeline.report.quoted import BEST, PUBLISHED
from pipeline.report.reproduction import verdicts
from pipeline.support.settings import packaged_conf
from pipeline.workflows.config import RunConfig

_OUR_EPOCHS = packaged_conf("train/default")["layout"]["epochs"]


def more_splits(config: RunConfig, own: Sequence[Split]) -> Iterator[Split]:
    """Per seed and kind, from train to valid. The run's own count, unless they train on valid."""
    seeds = range(config.seed, config.seed + config.evaluate.reproduce)
    for seed in seeds[not config.train.include_valid :]:
        for split in own:
            training, valid = _of(split.training, "train"), _of(split.targets, "valid")
            if training and valid:
                watched = valid if config.chooses_on_validation else []
                yield replace(split, training=training, targets=valid, watched=watched, seed=seed)


def compared(
    config: RunConfig, dataset: Dataset, results: Sequence[Result], caveats: Mapping[str, Any]
) -> dict[str, Any] | None:
    """What `reproduction.json` holds, if that was asked for."""
    if not config.evaluate.reproduce:
        return None

    def scores(scorer: str) -> Scores:
        return {
            (result.trial.split.seed, name): graph["scorers"][scorer]["score"]
            for result in results
            if not _of(result.trial.split.training, "valid")
            for name, graph in result.measures.items()
        }

    quoted, epochs = PUBLISHED.get(config.model["name"], (BEST, _OUR_EPOCHS))
    options, limit = config.train, caveats["time_limit"]
    shortened = {
        f"train.steps={options.steps}": options.steps,
        f"train.length={options.length}": options.length < 1,
        f"train.layout.epochs={options.layout.epochs}": options.layout.epochs < epochs,
        "time_limit": limit and limit["shortened"],
    }
    graphs = [g for r in results for g in (*r.trial.split.training, *r.trial.split.targets)]
    have = {(graph.file.collection, graph.file.split) for graph in graphs}
    splits = {"train": "training", "valid": "validation"}
    lacking = {
        name: [word for split, word in splits.items() if (name, split) not in have]
        for name in COLLECTIONS
        if (name, "test") in have
    }
    cuts = " ".join(filter(shortened.get, shortened))

    def against(collection: str) -> list[str]:
        is_partial = not dataset.simulated and collection not in dataset.complete
        reasons = {
            "the data is simulated": dataset.simulated,
            "the data is not the full published collection": is_partial,
            f"the schedule is shortened ({cuts})": cuts,
            "init had trained on valid graphs": caveats["seen_by_init"],
        }
        return [reason for reason, applies in reasons.items() if applies]

    return {
        "seeds": sorted({seed for seed, _ in scores(BLEND)}),
        "chosen_on_valid": config.chooses_on_validation,
        "rows": verdicts(scores(BLEND), scores(UNTRAINED), quoted, against),
        "submitted_without": {name: words for name, words in lacking.items() if words},
    }


def _of(graphs: Sequence[PreparedGraph], split: str) -> list[PreparedGraph]:
    return [graph for graph in graphs if graph.file.split == split]
