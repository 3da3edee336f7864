"""What a run's figures suggest doing next."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pipeline.graph.graph import Kind
from pipeline.graph.metrics import competition_score
from pipeline.models.baselines import RULES
from pipeline.support.progress import some

_MATTERS = {"layout": 0.01, "tile": 0.002}  # a difference in score
_FEWEST_SCORES = 4  # of one member, to see a trend in
_IS_NOISY = pl.col("agreement") < 0.5
_FAR_BELOW_THE_FIT = 0.1
_FEW_GRAPHS = 5


class Finding(NamedTuple):
    observation: str
    advice: str


def findings(
    metrics: Mapping[str, Any], curves: Mapping[Kind, Sequence[pl.DataFrame]], graphs: pl.DataFrame
) -> list[Finding]:
    """`curves` are the members', and `graphs` has the columns of graphs.parquet."""
    found = [
        *_beaten_by_a_rule(metrics),
        *(finding for kind, members in curves.items() for finding in _trend(kind, members)),
        *_noise(graphs),
        *_headroom(metrics, set(graphs.filter(_IS_NOISY)["id"])),
        *_few_graphs(metrics),
    ]
    return found or [Finding("Nothing stands out.", "`make tune` searches for better settings.")]


def additive_fits(metrics: Mapping[str, Any]) -> dict[str, float]:
    """By collection. A kernel's is the score of finding its fastest config."""
    listed: dict[str, list[float]] = {}
    for graph in metrics["graphs"].values():
        fit = 1 if graph["collection"].startswith("tile") else graph["ceiling"]
        listed.setdefault(graph["collection"], []).append(fit or 0)
    return {name: float(np.mean(values)) for name, values in listed.items()}


def _beaten_by_a_rule(metrics: Mapping[str, Any]) -> Iterator[Finding]:
    for name, score in metrics["collections"].items():
        by_rule = {rule: metrics["baselines"][rule]["collections"][name] for rule in RULES}
        kind, rule = name.partition(":")[0], max(by_rule, key=by_rule.__getitem__)
        if by_rule[rule] > score + _MATTERS[kind] / 2:
            blended = kind == "tile" or rule != ("padding" if "default" in name else "counting")
            remedy = "raise `rerank.rule_weight`" if blended else "try `make tune`"
            yield Finding(
                f"The {rule if kind == 'layout' else 'tile'} "
                f"{'model' if rule == 'untrained' else 'rule'} ranks {name} better: "
                f"{by_rule[rule]:.3f} against {score:.3f}.",
                f"Check that it has training graphs like these. If `tpurank cv` agrees, {remedy}.",
            )


def _trend(kind: Kind, members: Sequence[pl.DataFrame]) -> Iterator[Finding]:
    """Of the members' mean curve. A change counts if it exceeds twice its standard error."""
    scored = [curve["valid_score"].drop_nulls().to_numpy() for curve in members]
    if (count := max(map(len, scored))) < _FEWEST_SCORES:
        return
    scores = np.array([each for each in scored if len(each) == count])  # (members, times)
    mean, steps = scores.mean(axis=0), max(map(len, members))

    def change_since(time: int) -> float:
        changes = scores[:, -1] - scores[:, time]
        error = changes.std(ddof=1) / np.sqrt(len(changes)) if len(changes) > 1 else 0
        return float(changes.mean()) * (abs(changes.mean()) > max(_MATTERS[kind], 2 * error))

    length = f"`train.{kind}.epochs` and `train.{kind}.min_steps`"
    if (fall := -change_since(best := int(mean.argmax()))) > 0:
        yield Finding(
            f"The {kind} networks overfit: their validation score peaks near step "
            f"{(best + 1) * steps // count:,} of {steps:,}, and then falls by {fall:.3f}.",
            f"Lower {length}, or set `train.validation.keep_best=true`.",
        )
    elif (rise := change_since(count // 2 - 1)) > 0 and best >= count - 2:
        yield Finding(
            f"The {kind} networks were still improving at their last step, {steps:,}: the second "
            f"half of training gained {rise:.3f}.",
            f"Double {length}.",
        )


def _noise(graphs: pl.DataFrame) -> Iterator[Finding]:
    advice = {
        "train": "Training already visits such graphs less; `ingest.exclude` leaves them out.",
        "valid": "No model can score well there, so compare settings with `tpurank cv`.",
    }
    noisy = graphs.filter(_IS_NOISY).sort("agreement")
    for split in advice:
        if rows := noisy.filter(split=split).select("id", "agreement").rows():
            names = some([f"{name} ({agreement:.2f})" for name, agreement in rows], 3)
            yield Finding(
                f"In the {split} split, the runtimes are mostly noise for {names}. The figure is "
                "the tau between repeated measurements.",
                advice[split],
            )


def _headroom(metrics: Mapping[str, Any], noisy: set[str]) -> Iterator[Finding]:
    """Without the noisy graphs, on which no model can score well."""
    graphs = {name: graph for name, graph in metrics["graphs"].items() if name not in noisy}
    scores = [(graph["collection"], graph["score"]) for graph in graphs.values()]
    means = competition_score(scores)[1] if scores else {}
    gaps = {name: fit - means[name] for name, fit in additive_fits({"graphs": graphs}).items()}
    if gaps and gaps[widest := max(gaps, key=gaps.__getitem__)] > _FAR_BELOW_THE_FIT:
        yield Finding(
            f"The most is to gain on {widest}, which is {gaps[widest]:.3f} below its additive fit.",
            f"Give it more training graphs, or try `make tune ARGS='collections=[{widest}]'`.",
        )


def _few_graphs(metrics: Mapping[str, Any]) -> Iterator[Finding]:
    counts = Counter(graph["collection"] for graph in metrics["graphs"].values())
    if few := [f"{name} ({count})" for name, count in counts.items() if count < _FEW_GRAPHS]:
        yield Finding(
            f"These scores rest on few graphs: {', '.join(few)}.",
            "Small differences mean nothing here; `tpurank cv` scores every training graph.",
        )
