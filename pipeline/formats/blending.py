"""Merging submissions, with a weighted mean of ranks where they overlap."""

from collections.abc import Sequence

import numpy as np

from pipeline.arrays import Ints
from pipeline.errors import InputError, bulleted
from pipeline.formats.checking import require_valid
from pipeline.formats.submission import Row, Submission, submitted
from pipeline.metrics import TILE_TOP


def blend(submissions: Sequence[Submission], weights: Sequence[float]) -> dict[str, Ints]:
    if len(weights) != len(submissions) or not all(0 <= weight < np.inf for weight in weights):
        raise InputError(f"--weights needs {len(submissions)} numbers from 0 up, one per file")
    if not any(weights):
        raise InputError("--weights cannot all be 0")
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


def _mean_rank(rankings: Sequence[tuple[Ints, float]]) -> Ints:
    """A tile config that a file leaves out ranks just after its top 5. Earlier files break ties."""
    configs = np.unique(np.concatenate([ranking for ranking, _ in rankings]))
    places = np.full((len(rankings), len(configs)), TILE_TOP)
    for place, (ranking, _) in zip(places, rankings, strict=True):
        place[np.searchsorted(configs, ranking)] = np.arange(len(ranking))
    weights = np.array([weight for _, weight in rankings])
    total = (weights / (weights.max() or 1) @ places).round(9)
    return configs[np.lexsort((*places[::-1], total))]
