"""The `tune.json` of a search that an earlier release began."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.formats.job import flatten_config
from pipeline.support.files import read_json
from pipeline.support.settings import packaged_conf

Study = dict[str, Any]  # by dotted key

# Keys that today's config lacks, with the value at which each had no effect.
_NEUTRAL_VALUES = {
    "model.padding_prior": 0,
    "model.readout": "excess",
    "rerank.robust_fit": False,
    "featurize.revision": 2,
}
_LAST_REVISIONS = {"tgraph": 3, "baseline": 2, "gst": 2}
# These had no effect without the reranker on pairs, and these none without fold networks.
_PAIR_KEYS = ("rerank.pairs", "rerank.anchors")
_FOLD_KEYS = (
    "rerank.weight",
    "rerank.rule_weight",
    "train.enough_held_out",
    "train.fold_epochs",
    "train.fold_seeds",
    "train.folds_vote",
)
# Keys that came later, with the value that gives the earlier behaviour.
_ADDED_KEYS = {
    "model.pooled": 0,
    "train.aim": 0,
    "featurize.groups.alignment": False,
    "featurize.groups.repeats": False,
}
_CHANGED_DEFAULTS = (
    *_ADDED_KEYS,
    "cv.folds",
    "cv.protocol",
    "rerank.leaves",
    "rerank.trees",
    "train.layout.epochs",
    "train.layout.learning_rate",
    "train.layout.min_steps",
    "train.layout.reuse",
    "train.tile.epochs",
    "train.tile.graphs",
    "train.tile.learning_rate",
    "train.tile.optimizer",
)


def migrate_study(stored: Study, model: str) -> Study:
    """Return the record in today's keys.

    A removed key that did have an effect stays in it. The search is then not resumed, since new
    trials would not compare with the old ones.
    """
    # `rerank.enabled` once stood for the rules and the shrinkage too.
    stored = dict.fromkeys(["rerank.rules", "predict.calibrate"], stored["rerank.enabled"]) | stored
    neutral = _NEUTRAL_VALUES | {"model.revision": _LAST_REVISIONS.get(model)}
    ignored = {key for key, value in neutral.items() if stored.get(key) == value}
    if not (stored["rerank.enabled"] and stored.get("rerank.pairs")):
        ignored.update(_PAIR_KEYS)
    if not _had_folds(stored):
        ignored.update(_FOLD_KEYS)

    study = {}
    for key, value in stored.items():
        if key.startswith("featurize.prior."):
            if model == "shared":
                study[key.replace("featurize", "model")] = value
        elif key not in ignored:
            study[key] = value
    return study


def _had_folds(stored: Study) -> bool:
    out_of_fold = stored.get("train.out_of_fold", "auto")
    if out_of_fold != "auto":
        return bool(out_of_fold)
    return any(stored[key] for key in ("rerank.enabled", "rerank.rules", "predict.calibrate"))


def keep_earlier_defaults(path: Path, current: Study, typed: Collection[str]) -> Study:
    """Where a default has changed since the search at `path` began, keep the earlier one.

    The `typed` keys are the user's own choice, even where they equal today's default.
    """
    sections = {
        "cv": {"folds": current["train.folds"], "protocol": "run"},
        "featurize": packaged_conf("featurize/default"),
        "model": {"pooled": "auto"},
        "rerank": packaged_conf("rerank/lightgbm"),
        "train": packaged_conf("train/default"),
    }
    defaults = flatten_config(sections)
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = _ADDED_KEYS | read_json(path)["study"]
        untouched = [key for key in _CHANGED_DEFAULTS if current.get(key) == defaults[key]]
        return current | {key: stored[key] for key in untouched if key in stored.keys() - typed}
    return current
