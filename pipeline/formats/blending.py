"""Merging submissions, with a weighted mean of ranks or of scores where they overlap."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pipeline.formats.checking import checked
from pipeline.formats.submission import Submission, kind_of, submitted
from pipeline.graph.graph import Kind
from pipeline.graph.metrics import TILE_TOP, ranking_of
from pipeline.support.arrays import Floats, Ints
from pipeline.support.errors import InputError, bulleted
from pipeline.support.progress import log, some


def blend(submissions: Sequence[Submission], weights: Sequence[float]) -> dict[str, Ints]:
    _require_weights(weights, len(submissions))
    votes: dict[str, list[tuple[Path, Ints, float]]] = {}
    for submission, weight in zip(submissions, weights, strict=True):
        valid = checked(str(submission.path), submission.rows, None)
        for note in valid.notes:
            log.info("note: %s", note)
        for name, ranking in valid.rankings.items():
            votes.setdefault(name, []).append((submission.path, ranking, weight))
    _compare_lengths({name: each for name, each in votes.items() if kind_of(name) == "layout"})
    return {
        name: submitted(kind_of(name), _mean_rank(kind_of(name), [(r, w) for _, r, w in each]))
        for name, each in votes.items()
    }


def _compare_lengths(votes: Mapping[str, Sequence[tuple[Path, Ints, float]]]) -> None:
    """Kaggle's own sample lists 1,000 of 1,001 configs, so a row may lack the last."""
    short, problems = list[str](), list[str]()
    for name, rows in votes.items():
        listed = f"{name} ({', '.join(f'{len(row)} in {path}' for path, row, _ in rows)})"
        if gap := np.ptp([len(row) for _, row, _ in rows]):
            (short if gap == 1 else problems).append(listed)
    if problems:
        raise InputError(bulleted("The files disagree on the number of configs:", problems))
    if short:
        log.warning(
            "a row leaves out the last config, which counts as its slowest: %s", some(short)
        )


def blend_scores(
    tables: Sequence[tuple[Path, Mapping[str, Floats]]], weights: Sequence[float]
) -> dict[str, Ints]:
    """Each graph's scores are standardised first, since every model has a scale of its own."""
    _require_weights(weights, len(tables))
    rankings = {}
    for name in dict.fromkeys(name for _, table in tables for name in table):
        votes = [(p, t[name], w) for (p, t), w in zip(tables, weights, strict=True) if name in t]
        if len({len(scores) for _, scores, _ in votes}) > 1:
            listed = ", ".join(f"{len(scores)} in {path}" for path, scores, _ in votes)
            raise InputError(f"the files disagree on the number of configs of {name}: {listed}")
        most = max(weight for *_, weight in votes)
        mixed = np.sum([(w / most if most else 1) * s / (s.std() or 1) for _, s, w in votes], 0)
        rankings[name] = submitted(kind_of(name), ranking_of(mixed, 0))
    return rankings


def _require_weights(weights: Sequence[float], files: int) -> None:
    if len(weights) != files or not all(0 <= weight < np.inf for weight in weights):
        raise InputError(f"--weights needs {files} numbers from 0 up, one per file")
    if not any(weights):
        raise InputError("--weights cannot all be 0")


def _mean_rank(kind: Kind, rankings: Sequence[tuple[Ints, float]]) -> Ints:
    """What a file leaves out ranks last, or just after its top 5. Earlier files break ties."""
    configs = np.unique(np.concatenate([ranking for ranking, _ in rankings]))
    places = np.full(
        (len(rankings), len(configs)), TILE_TOP if kind == "tile" else len(configs) - 1
    )
    for place, (ranking, _) in zip(places, rankings, strict=True):
        place[np.searchsorted(configs, ranking)] = np.arange(len(ranking))
    weights = np.array([weight for _, weight in rankings])
    total = (weights / (weights.max() or 1) @ places).round(9)
    return configs[np.lexsort((*places[::-1], total))]
