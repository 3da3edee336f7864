"""Confirming a gain. The least of many noisy runtimes is too low, so a winner is timed afresh."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.stats import mstats

from pipeline.support.arrays import Floats

_CONFIDENCE = 0.99  # two-sided, so about one search in 200 confirms a gain that is only noise
_TRIMMED = 0.2  # of the rounds at either end, since other work on a machine causes outliers
_MIN_ROUNDS = 3

Timer = Callable[[], float]  # it measures once, and gives NaN if that fails


class Speedup(float):
    """The compiler's runtime over a config's. `low` and `high` end its 99 % interval."""

    low: float
    high: float

    def __new__(cls, ratio: float, low: float = 0.0, high: float = np.inf) -> Self:
        speedup = super().__new__(cls, ratio)
        speedup.low = low
        speedup.high = high
        return speedup

    def __repr__(self) -> str:
        return f"{self:.3f} ({100 * _CONFIDENCE:g} % interval: {self.low:.3f} to {self.high:.3f})"

    @property
    def is_clear_gain(self) -> bool:
        return self.low > 1


def measure_in_turn(timers: Sequence[Timer], rounds: int) -> Floats:
    """Return runtimes (timers, rounds). Every other round runs backwards, so that drift cancels."""
    runtimes = np.empty((len(timers), rounds))
    order = list(range(len(timers)))
    for round_number in range(rounds):
        for timer_number in order:
            runtimes[timer_number, round_number] = timers[timer_number]()
        order.reverse()
    return runtimes


def estimate_speedup(default_runtimes: Floats, runtimes: Floats) -> Speedup:
    """Return the trimmed geometric mean of the rounds' ratios, with its interval.

    A round with a failure is left out. Too few rounds give an interval without bounds.
    """
    log_ratios = np.log(default_runtimes / runtimes)
    log_ratios = log_ratios[~np.isnan(log_ratios)]
    if len(log_ratios) < _MIN_ROUNDS:
        return Speedup(1.0)
    low, high = mstats.trimmed_mean_ci(log_ratios, (_TRIMMED, _TRIMMED), alpha=1 - _CONFIDENCE)
    return Speedup(*np.exp([(low + high) / 2, low, high]).tolist())
