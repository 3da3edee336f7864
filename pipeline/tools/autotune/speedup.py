"""Confirming a gain. The least of many noisy runtimes is too low, so a winner is timed afresh."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy import stats

from pipeline.support.arrays import Floats

_CONFIDENCE = 0.99  # two-sided, so one search in 200 confirms a gain that is only noise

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
    """Return the geometric mean of the rounds' ratios, with Student's interval.

    A round with a failure is left out. Fewer than two rounds give an interval without bounds.
    """
    log_ratios = np.log(default_runtimes / runtimes)
    log_ratios = log_ratios[~np.isnan(log_ratios)]
    if len(log_ratios) < 2:
        return Speedup(1.0)
    mean = log_ratios.mean()
    _, critical_value = stats.t.interval(_CONFIDENCE, df=len(log_ratios) - 1)
    margin = critical_value * log_ratios.std(ddof=1) / np.sqrt(len(log_ratios))
    return Speedup(*np.exp([mean, mean - margin, mean + margin]).tolist())
