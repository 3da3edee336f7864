import numpy as np
import pytest

from pipeline.tools.autotune.speedup import estimate_speedup, measure_in_turn

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw_noise",
    [
        lambda size: RNG.uniform(0.95, 1.05, size),
        lambda size: RNG.normal(1, 0.01, size) + (RNG.random(size) < 0.1),
    ],
    ids=["uniform", "with outliers"],
)
def test_noise_is_seldom_a_gain_and_a_real_gain_is_found(draw_noise):
    def share_confirmed(ratio, searches):
        speedups = [
            estimate_speedup(ratio * draw_noise(10), draw_noise(10)) for _ in range(searches)
        ]
        return np.mean([speedup.is_clear_gain for speedup in speedups])

    assert share_confirmed(1, searches=300) < 0.025
    assert share_confirmed(1.15, searches=50) > 0.85


def test_a_machine_that_slows_down_favours_neither():
    clock = iter(np.linspace(2, 1, 20))
    speedup = estimate_speedup(*measure_in_turn([lambda: next(clock)] * 2, rounds=10))
    assert speedup.low < 1 < speedup.high


def test_two_rounds_confirm_nothing():
    assert not estimate_speedup(np.array([2, 2, 2]), np.array([1, 1, np.nan])).is_clear_gain
