"""What a layout graph's measurements say: its option effects, and how reliable all that is."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Bools, Floats, Ints, fixed_sample
from pipeline.features.example import Example
from pipeline.graph.concordance import tau_between
from pipeline.graph.effects import Effects, fit_effects

_FEWEST_REPEATS = 20
_CLEAN_FROM, _LEAST_WEIGHT = 0.6, 0.25  # of agreement; clean files of the dataset have 0.6 to 0.9
_ADDITIVE = (0.7, 0.95)  # the ceiling over the agreement, from no use to full use of the effects


@dataclass(frozen=True)
class GraphEffects:
    of_all: Effects
    of_first_half: Effects


def first_half(example: Example) -> Bools:
    """Of its distinct configs, so that no config is measured in both halves."""
    chosen = np.zeros(len(example.configs), bool)
    chosen[fixed_sample(len(chosen), (len(chosen) + 1) // 2)] = True
    return chosen


def graph_effects(example: Example) -> GraphEffects:
    halves = example, example.take(np.flatnonzero(first_half(example)))
    return GraphEffects(*(fit_effects(each.layouts, each.runtime) for each in halves))


def ceiling(effects: GraphEffects, example: Example, number: Ints, runtime: Floats) -> float:
    """The tau of the additive fit, on the rows that were left out of it."""
    unseen = ~first_half(example)[number]
    return tau_between(
        effects.of_first_half.runtime(example.layouts)[number[unseen]], runtime[unseen]
    )


def agreement(number: Ints, runtime: Floats) -> float:
    """The tau to expect between two measurements of all rows, from the repeated configs."""
    measured = np.flatnonzero(~np.isnan(runtime))
    rows = measured[np.argsort(number[measured], kind="stable")]
    repeats = np.diff(number[rows]) == 0
    if len(np.unique(number[rows[1:][repeats]])) < _FEWEST_REPEATS:
        return 1.0
    noise = np.random.default_rng(0).choice(np.diff(np.log(runtime[rows]))[repeats], len(rows))
    disturbed = np.sin(np.pi / 2 * tau_between(np.log(runtime[rows]) + noise, runtime[rows]))
    # That adds two measurements' noise to runtimes that hold one's already. Undo it as if normal.
    reliability = 1 - (1 / max(disturbed, 0.1) ** 2 - 1) / 2
    return float(2 / np.pi * np.arcsin(max(reliability, 0)))


def label_weight(agreement: float) -> float:
    return float(np.clip(agreement / _CLEAN_FROM, _LEAST_WEIGHT, 1))


def effects_weight(ceiling: float, agreement: float) -> float:
    """Noise lowers the ceiling but not the worth of the effects; interactions lower both."""
    return float(np.interp(ceiling / max(agreement, 0.1), _ADDITIVE, [0, 1]))
