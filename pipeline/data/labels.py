"""What a graph's measurements say: a layout graph's option effects, and how reliable all that is.

A noisy graph gets fewer training steps. The effects of one whose runtime is not additive count for
less in uniform draws. Results call the additive fit's tau `ceiling`.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.features.example import Example
from pipeline.graph.effects import fit_effects, fitted_runtime
from pipeline.graph.metrics import find_repeated_config
from pipeline.support.arrays import Bools, Floats, Ints, fixed_sample, tau_between

_FEWEST_REPEATS = 20
_CLEAN_AGREEMENT = 0.6  # clean files of the dataset have 0.6 to 0.9
_USUAL_AGREEMENT = 0.85  # for a file that has too few repeats to tell
_LEAST_WEIGHT = 0.25
_ADDITIVE_RANGE = (0.7, 0.95)  # additive tau over agreement, from no use to full use of the effects


@dataclass(frozen=True)
class GraphEffects:
    """The option effects, fitted to all of a graph's configs and to the first half of them."""

    of_all: Floats  # (options,)
    of_first_half: Floats  # (options,)


def mark_first_half(example: Example) -> Bools:
    """Mark a fixed half of the distinct configs, so that no config is measured in both halves."""
    config_count = len(example.configs)
    is_in_first_half = np.zeros(config_count, bool)
    is_in_first_half[fixed_sample(config_count, (config_count + 1) // 2)] = True
    return is_in_first_half


def fit_graph_effects(example: Example) -> GraphEffects:
    half = example.take(np.flatnonzero(mark_first_half(example)))
    return GraphEffects(
        of_all=fit_effects(example.layouts, example.runtime),
        of_first_half=fit_effects(half.layouts, half.runtime),
    )


def additive_tau(effects: GraphEffects, example: Example, number: Ints, runtime: Floats) -> float:
    """Return the tau of the additive fit, on the rows that were left out of it.

    For each of the file's rows, `number` has its config in `example`, and `runtime` its runtime.
    """
    is_held_out = ~mark_first_half(example)[number]
    fitted = fitted_runtime(effects.of_first_half, example.layouts)
    return tau_between(fitted[number[is_held_out]], runtime[is_held_out])


def estimate_agreement(number: Ints, runtime: Floats) -> float | None:
    """Estimate the tau between two measurements of all rows, from the repeated configs.

    Rows with equal `number` have the same config. Return None if too few rows are repeats.
    """
    measured = np.flatnonzero(~np.isnan(runtime))
    rows = measured[np.argsort(number[measured], kind="stable")]
    repeats_previous = np.diff(number[rows]) == 0
    if repeats_previous.sum() < _FEWEST_REPEATS:
        return None
    log_runtime = np.log(runtime[rows])
    differences = np.diff(log_runtime)[repeats_previous]
    noise = np.random.default_rng(0).choice(differences, len(rows))
    tau = tau_between(log_runtime + noise, runtime[rows])
    # The runtimes hold noise already, so pure noise would give 0.4. This is exact for normal ones.
    correlation = max(np.sin(np.pi / 2 * tau), 0.1)
    reliability = 1 - (1 / correlation**2 - 1) / 2
    corrected_tau = float(2 / np.pi * np.arcsin(max(reliability, 0)))
    return min(tau, corrected_tau)


def label_weight(agreement: float | None) -> float:
    """Return the weight of a graph in training, which is 1 unless its measurements are noisy."""
    return float(np.clip(_agreement_or_usual(agreement) / _CLEAN_AGREEMENT, _LEAST_WEIGHT, 1))


def effects_weight(additive_tau: float, agreement: float | None) -> float:
    """Return how far a graph's effects can stand for its runtimes, from 0 to 1.

    Noise lowers the additive tau but not the worth of the effects; interactions lower both.
    """
    additivity = additive_tau / max(_agreement_or_usual(agreement), 0.1)
    return float(np.interp(additivity, _ADDITIVE_RANGE, [0, 1]))


def _agreement_or_usual(agreement: float | None) -> float:
    return _USUAL_AGREEMENT if agreement is None else agreement


def repeats_the_normaliser(number: Ints, runtime: Floats) -> bool | None:
    """Return whether a kernel's repeated config is the one that its runtimes are divided by.

    Return None if it has no such config, or no runtime for it.
    """
    repeated = find_repeated_config(np.bincount(number))
    if repeated is None or np.isnan(runtime[number == repeated]).all():
        return None
    return bool((runtime[number == repeated] == 1).any())
