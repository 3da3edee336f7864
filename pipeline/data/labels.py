"""What a layout graph's measurements say: its option effects, and how reliable all that is.

A noisy graph gets fewer training steps. The effects of one whose runtime is not additive count for
less in uniform draws. Results call the additive fit's tau `ceiling`.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.effects import fit_effects, fitted_runtime
from pipeline.support.arrays import Bools, Floats, Ints, fixed_sample, tau_between

_FEWEST_REPEATS = 20
_CLEAN_FROM, _LEAST_WEIGHT = 0.6, 0.25  # of agreement; clean files of the dataset have 0.6 to 0.9
_USUAL_AGREEMENT = 0.85  # for a file that repeats too few configs to tell
_ADDITIVE = (0.7, 0.95)  # additive tau over agreement, from no use to full use of the effects


@dataclass(frozen=True)
class GraphEffects:
    of_all: Floats  # (options,)
    of_first_half: Floats


def first_half(example: Example) -> Bools:
    """Of its distinct configs, so that no config is measured in both halves."""
    chosen = np.zeros(len(example.configs), bool)
    chosen[fixed_sample(len(chosen), (len(chosen) + 1) // 2)] = True
    return chosen


def graph_effects(example: Example) -> GraphEffects:
    halves = example, example.take(np.flatnonzero(first_half(example)))
    return GraphEffects(*(fit_effects(each.layouts, each.runtime) for each in halves))


def additive_tau(effects: GraphEffects, example: Example, number: Ints, runtime: Floats) -> float:
    """The tau of the additive fit, on the rows that were left out of it."""
    unseen = ~first_half(example)[number]
    fitted = fitted_runtime(effects.of_first_half, example.layouts)
    return tau_between(fitted[number[unseen]], runtime[unseen])


def agreement(number: Ints, runtime: Floats) -> float | None:
    """The tau to expect between two measurements of all rows, from the repeated configs."""
    measured = np.flatnonzero(~np.isnan(runtime))
    rows = measured[np.argsort(number[measured], kind="stable")]
    repeats = np.diff(number[rows]) == 0
    if len(np.unique(number[rows[1:][repeats]])) < _FEWEST_REPEATS:
        return None
    noise = np.random.default_rng(0).choice(np.diff(np.log(runtime[rows]))[repeats], len(rows))
    tau = tau_between(np.log(runtime[rows]) + noise, runtime[rows])
    # The runtimes hold noise already, so pure noise would give 0.4. This is exact for normal ones.
    reliability = 1 - (1 / max(np.sin(np.pi / 2 * tau), 0.1) ** 2 - 1) / 2
    return min(tau, float(2 / np.pi * np.arcsin(max(reliability, 0))))


def label_weight(agreement: float | None) -> float:
    return float(np.clip(_or_usual(agreement) / _CLEAN_FROM, _LEAST_WEIGHT, 1))


def effects_weight(additive_tau: float, agreement: float | None) -> float:
    """Noise lowers that tau but not the worth of the effects; interactions lower both."""
    return float(np.interp(additive_tau / max(_or_usual(agreement), 0.1), _ADDITIVE, [0, 1]))


def _or_usual(agreement: float | None) -> float:
    return _USUAL_AGREEMENT if agreement is None else agreement
