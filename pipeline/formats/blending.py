"""Merging submissions, with a weighted mean of ranks or of scores where they overlap."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pipeline.arrays import Floats, Ints
from pipeline.errors import InputError, bulleted
from pipeline.formats.checking import require_valid
from pipeline.formats.submission import Row, Submission, kind_of, submitted
from pipeline.metrics import TILE_TOP, ranking_of


def blend(submissions: Sequence[Submission], weights: Sequence[float]) -> dict[str, Ints]:
    _require_weights(weights, len(submissions))
    votes: dict[str, list[tuple[Submission, Row, float]]] = {}
    for submission, weight in zip(submissions, weights, strict=True):
        require_valid(str(submission.path), submission.rows, None)
        for row in submission.rows:
            votes.setdefault(row.id, []).append((submission, row, weight))
    problems = [
        f"{name}: " + ", ".join(f"{len(r.ranking)} in {s.path} line {r.line}" for s, r, _ in rows)
        for name, rows in votes.items()
        if rows[0][1].kind == "layout" and len({len(row.ranking) for _, row, _ in rows}) > 1
    ]
    if problems:
        raise InputError(bulleted("The files disagree on the number of configs:", problems))
    return {
        name: submitted(rows[0][1].kind, _mean_rank([(r.ranking, w) for _, r, w in rows]))
        for name, rows in votes.items()
    }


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


def _mean_rank(rankings: Sequence[tuple[Ints, float]]) -> Ints:
    """A tile config that a file leaves out ranks just after its top 5. Earlier files break ties."""
    configs = np.unique(np.concatenate([ranking for ranking, _ in rankings]))
    places = np.full((len(rankings), len(configs)), TILE_TOP)
    for place, (ranking, _) in zip(places, rankings, strict=True):
        place[np.searchsorted(configs, ranking)] = np.arange(len(ranking))
    weights = np.array([weight for _, weight in rankings])
    total = (weights / (weights.max() or 1) @ places).round(9)
    return configs[np.lexsort((*places[::-1], total))]
