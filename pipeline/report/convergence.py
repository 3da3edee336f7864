"""Telling from the validation scores whether training ended too early."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from pipeline.ensemble.result import Result

_NOTABLE_GAIN = {"layout": 0.01, "tile": 0.002}
_FEWEST_SCORES = 4  # of one network, to see a trend in


def find_still_improving(results: Sequence[Result]) -> dict[tuple[str, str], float]:
    """Return the `late_gain` of each model and kind for which that is notable."""
    curves = defaultdict(list)
    for result in results:
        for member, network in result.networks.items():
            if not member.base:
                curves[member.model_name, str(member.kind)].append(network.read_curve())
    gains = {role: late_gain(of_role) for role, of_role in curves.items()}
    return {
        (model, kind): gain for (model, kind), gain in gains.items() if gain > _NOTABLE_GAIN[kind]
    }


def late_gain(curves: Sequence[pl.DataFrame]) -> float:
    """Return what the second half of training gained in the networks' mean validation score.

    The last steps gain little whatever the length, since the learning rate falls to 0.
    """
    by_network = [curve["valid_score"].drop_nulls().to_numpy() for curve in curves]
    times = max(map(len, by_network))
    if times < _FEWEST_SCORES:
        return 0
    scores = np.array([row for row in by_network if len(row) == times])  # (networks, times)
    return float(np.mean(scores[:, -1] - scores[:, times // 2 - 1]))
