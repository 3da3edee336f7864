"""Option effects: runtime as a sum over tied groups, fitted to one graph's measurements.

This *additive fit* lets a few dozen numbers stand for up to 100,000 runtimes. An option's *effect*
is the share of the runtime that it costs over its group's best, or NaN if it was not measured.
"""

from dataclasses import replace

import numpy as np

from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Floats, Ints

# The fit by least absolute error.
_MOST_SWEEPS = 40
_LEAST_SQUARES_SWEEPS = 6  # before the weights are first renewed
_SMALLEST_ERROR = 1e-4  # of the runtime; errors below this count by their square
_PRECISION = 1e-5

# The fit by least squares.
_RIDGE = 0.01
_ITERATIONS = 50

_WIDEST_SPAN = 3  # nats; scores that are no log runtimes can span far more than any runtimes do


def fitted_runtime(effects: Floats, configs: LayoutConfigs) -> Floats:
    """Return (configs,) the additive fit's runtimes. An unmeasured option adds nothing."""
    return 1 + configs.sum_by_config(np.nan_to_num(effects))


def draw_uniformly(effects: Floats, configs: LayoutConfigs, count: int) -> LayoutConfigs:
    """Draw configs in which each group picks evenly among its measured options, always alike."""
    rng = np.random.default_rng(0)
    measured_by_group = np.split(~np.isnan(effects), configs.option_start[1:-1])
    choices = np.stack(
        [rng.choice(np.flatnonzero(is_measured), count) for is_measured in measured_by_group]
    )
    choices = choices.astype(configs.choices.dtype)
    return replace(configs, choices=choices, counts=np.ones(count, np.int64))


def nats_per_score(scores: Floats) -> float:
    """Return the factor, at most 1, that shrinks `scores` to a span that log runtimes can have."""
    span = float(np.ptp(scores)) if len(scores) else 0
    return _WIDEST_SPAN / max(span, _WIDEST_SPAN)


def as_runtimes(scores: Floats) -> Floats:
    """Convert networks' scores to runtimes over the fastest, so that effects can be fitted."""
    return np.exp(nats_per_score(scores) * (scores - scores.min(initial=np.inf)))


def fit_effects(configs: LayoutConfigs, runtime: Floats) -> Floats:
    """Fit (options,) effects by least absolute error, so that outliers do not drown small ones."""
    rows = np.flatnonzero(~np.isnan(runtime))
    if not len(rows):
        return np.full(len(configs.options), np.nan)
    measured = configs.take(rows)
    target = runtime[rows] / np.median(runtime[rows])
    effects = _fit_by_reweighting(measured, target)
    times_chosen = measured.option_totals(np.ones(len(measured)))
    effects[times_chosen == 0] = np.nan
    if not len(effects):
        return effects
    group_best = np.fmin.reduceat(effects, measured.option_start[:-1])
    fastest = max(1 + group_best.sum(), target.min() / 2)  # a poor fit can promise the impossible
    return (effects - group_best[measured.option_group]) / fastest


def _fit_by_reweighting(configs: LayoutConfigs, target: Floats) -> Floats:
    """Return (options,) values whose sum over a config's options is about its `target` less 1.

    Groups are refitted in turn, under weights that are renewed after each sweep. That takes a few
    numbers per config however many options there are, where normal equations need their square.
    """
    effects = np.zeros(len(configs.options))
    residual = target - 1
    weight = 1 / target**2
    for sweep in range(_MOST_SWEEPS):
        previous = effects.copy()
        _refit_groups(configs, effects, residual, weight)
        largest_change = np.abs(effects - previous).max(initial=0)
        if sweep >= _LEAST_SQUARES_SWEEPS:
            weight = 1 / (target * np.maximum(np.abs(residual), _SMALLEST_ERROR * target))
            if largest_change < _PRECISION and sweep > 2 * _LEAST_SQUARES_SWEEPS:
                break
    return effects


def _refit_groups(
    configs: LayoutConfigs, effects: Floats, residual: Floats, weight: Floats
) -> None:
    """Move each option's weighted mean residual into its effect. Both arrays change in place."""
    for first, option_count, choices in zip(
        configs.option_start, configs.option_counts, configs.choices, strict=False
    ):
        if option_count > 1:
            chosen: Ints = choices.astype(np.intp)
            total_weight = np.bincount(chosen, weight, option_count)
            change = np.bincount(chosen, weight * residual, option_count) / (total_weight + 1e-300)
            effects[first : first + option_count] += change
            residual -= change.take(chosen)


def mean_effects(configs: LayoutConfigs, values: Floats) -> Floats:
    """Fit (options,) effects to any (configs,) values by least squares. Each group's mean is 0.

    Where options always occur together they share their effect, whatever the groups' order.
    """
    from scipy.sparse import csc_array  # slow to import
    from scipy.sparse.linalg import lsqr

    weight = configs.counts * ~np.isnan(values)
    values = np.nan_to_num(values)
    row_scale = np.sqrt(weight)
    column_scale = (configs.option_totals(weight) + 1e-9) ** -0.5

    # The design matrix is (configs, options), with an entry for each option that a config chooses.
    chosen = configs.choices.T + configs.option_start[:-1]  # (configs, groups)
    entries = (row_scale[:, None] * column_scale[chosen]).ravel()
    row_start = np.arange(len(configs) + 1) * chosen.shape[1]
    design = csc_array((entries, chosen.ravel(), row_start), (len(configs.options), len(configs))).T

    mean = weight @ values / max(weight.sum(), 1)
    target = row_scale * (values - mean)
    solution = lsqr(design, target, _RIDGE, iter_lim=_ITERATIONS)[0]
    return centre_by_group(configs, column_scale * solution)


def centre_by_group(configs: LayoutConfigs, by_option: Floats) -> Floats:
    """Subtract from each option's value its group's mean over the configs."""
    group_mean = np.bincount(configs.option_group, by_option * configs.option_shares)
    return by_option - group_mean[configs.option_group]


def subtract_best_option(configs: LayoutConfigs, by_option: Floats) -> Floats:
    """Subtract the least value among the group's options that occur. Other options get 0."""
    occurs = configs.option_shares > 0
    group_best = np.full(len(configs.option_counts), np.inf)
    np.minimum.at(group_best, configs.option_group[occurs], by_option[occurs])
    return np.where(occurs, by_option - group_best[configs.option_group], 0)


def standardised_effects(configs: LayoutConfigs, by_option: Floats) -> Floats:
    """Centre the values, and scale them so that a config's squares add up to 1 in the mean."""
    deviations = centre_by_group(configs, by_option)
    return deviations / (np.sqrt(configs.option_shares @ deviations**2) + 1e-7)
