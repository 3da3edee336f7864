from dataclasses import replace

import numpy as np

from pipeline.formats.npz import graph_from_arrays
from pipeline.graph.effects import draw_uniformly, fit_effects
from tests.builders import layout_arrays

CONFIGS = graph_from_arrays(layout_arrays(configs=6000)).configs


def plant_effects(rng):
    """Effects from 0.01 % to 400 %; each group's first option is its best."""
    effect = 10 ** rng.uniform(-4, -1, len(CONFIGS.options))
    effect[CONFIGS.option_start[:-1]], effect[1] = 0, 4
    return effect, 1e9 * (1 + CONFIGS.sum_by_config(effect))


def test_small_effects_are_found_beside_large_ones_noise_and_outliers():
    rng = np.random.default_rng(0)
    effect, runtime = plant_effects(rng)
    runtime *= rng.lognormal(0, 1e-4, len(runtime)) * np.where(
        rng.random(len(runtime)) < 0.03, 2, 1
    )
    runtime[::50] = np.nan
    fitted = fit_effects(CONFIGS, runtime)
    np.testing.assert_allclose(fitted, effect, atol=6e-5, rtol=0.01)


def test_an_option_that_was_not_measured_has_no_effect_and_is_never_drawn():
    runtime = np.where(CONFIGS.choices[0] == 1, np.nan, plant_effects(np.random.default_rng(0))[1])
    fitted = fit_effects(CONFIGS, runtime)
    assert np.flatnonzero(np.isnan(fitted)).tolist() == [1]
    drawn = draw_uniformly(fitted, replace(CONFIGS, choices=CONFIGS.choices * 0), 500)
    assert set(drawn.choices[0]) == set(range(CONFIGS.option_counts[0])) - {1}
