"""Option effects: runtime as a sum over tied groups, fitted to one graph's measurements.

This *additive fit* lets a few dozen numbers stand for up to 100,000 runtimes. An option's *effect*
is the share of the runtime that it costs over its group's best, or NaN if it was not measured.
"""

from dataclasses import replace

import numpy as np

from pipeline.graph.configs import LayoutConfigs
from pipeline.support.arrays import Floats, Ints

_SWEEPS, _PLAIN_SWEEPS = 40, 6
_SMALLEST_ERROR = 1e-4  # of the runtime; errors below this count by their square
_PRECISION = 1e-5
_RIDGE, _ITERATIONS = 0.01, 50  # of the least-squares fit
_WIDEST = 3  # nats; scores that are no log runtimes can span far more than any runtimes do


def fitted_runtime(effects: Floats, configs: LayoutConfigs) -> Floats:
    """(configs,). An option that was not measured adds nothing."""
    return 1 + configs.summed(np.nan_to_num(effects))


def uniform_draws(effects: Floats, configs: LayoutConfigs, count: int) -> LayoutConfigs:
    """Each group draws evenly among its measured options, always in the same way."""
    rng = np.random.default_rng(0)
    known = np.split(~np.isnan(effects), configs.option_start[1:-1])
    choices = np.stack([rng.choice(np.flatnonzero(each), count) for each in known])
    choices = choices.astype(configs.choices.dtype)
    return replace(configs, choices=choices, counts=np.ones(count, np.int64))


def nats_per_score(scores: Floats) -> float:
    return _WIDEST / max(float(np.ptp(scores)) if len(scores) else 0, _WIDEST)


def as_runtimes(scores: Floats) -> Floats:
    """Networks' scores as runtimes over the fastest one's, so that effects can be fitted."""
    return np.exp(nats_per_score(scores) * (scores - scores.min(initial=np.inf)))


def fit_effects(configs: LayoutConfigs, runtime: Floats) -> Floats:
    """(options,) by least absolute error, so that outliers do not drown the small effects.

    Groups are refitted in turn, under weights that are renewed after each sweep. That takes a few
    numbers per config however many options there are, where normal equations need their square.
    """
    measured = np.flatnonzero(~np.isnan(runtime))
    configs, target = configs.take(measured), runtime[measured]
    effect, seen = np.zeros(len(configs.options)), configs.option_totals(np.ones(len(configs)))
    if not len(configs):
        return effect + np.nan
    target = target / np.median(target)
    residual, weight = target - 1, 1 / target**2
    for sweep in range(_SWEEPS):
        before = effect.copy()
        _sweep(configs, effect, residual, weight)
        moved = np.abs(effect - before).max(initial=0)
        if sweep >= _PLAIN_SWEEPS:
            weight = 1 / (target * np.maximum(np.abs(residual), _SMALLEST_ERROR * target))
            if moved < _PRECISION and sweep > 2 * _PLAIN_SWEEPS:
                break
    effect[seen == 0] = np.nan
    best = np.fmin.reduceat(effect, configs.option_start[:-1]) if len(effect) else effect
    fastest = max(1 + best.sum(), target.min() / 2)  # a poor fit can promise the impossible
    return (effect - best[configs.option_group]) / fastest


def mean_effects(configs: LayoutConfigs, values: Floats) -> Floats:
    """(options,) the least-squares fit of any (configs,) values; 0 in each group's mean.

    Where options always occur together they share their effect, whatever the groups' order.
    """
    from scipy.sparse import csc_array  # slow to import
    from scipy.sparse.linalg import lsqr

    weight, values = configs.counts * ~np.isnan(values), np.nan_to_num(values)
    row_scale, column_scale = np.sqrt(weight), (configs.option_totals(weight) + 1e-9) ** -0.5
    chosen = configs.choices.T + configs.option_start[:-1]  # (configs, groups)
    entries = (row_scale[:, None] * column_scale[chosen]).ravel()
    first = np.arange(len(configs) + 1) * chosen.shape[1]
    design = csc_array((entries, chosen.ravel(), first), (len(configs.options), len(configs))).T
    target = row_scale * (values - weight @ values / max(weight.sum(), 1))
    return centred(configs, column_scale * lsqr(design, target, _RIDGE, iter_lim=_ITERATIONS)[0])


def centred(configs: LayoutConfigs, by_option: Floats) -> Floats:
    """Less its group's mean over the configs."""
    mean = np.bincount(configs.option_group, by_option * configs.option_shares)
    return by_option - mean[configs.option_group]


def over_the_best(configs: LayoutConfigs, by_option: Floats) -> Floats:
    """Less the least of its group's options that occur; 0 for one that does not."""
    occurs, best = configs.option_shares > 0, np.full(len(configs.option_counts), np.inf)
    np.minimum.at(best, configs.option_group[occurs], by_option[occurs])
    return np.where(occurs, by_option - best[configs.option_group], 0)


def standardised_effects(configs: LayoutConfigs, by_option: Floats) -> Floats:
    """Centred, and scaled so that a config's squares add up to 1 in the mean."""
    by_option = centred(configs, by_option)
    return by_option / (np.sqrt(configs.option_shares @ by_option**2) + 1e-7)


def _sweep(configs: LayoutConfigs, effect: Floats, residual: Floats, weight: Floats) -> None:
    """Updates `effect` and `residual` in place."""
    for first, count, small in zip(
        configs.option_start, configs.option_counts, configs.choices, strict=False
    ):
        if count > 1:
            chosen: Ints = small.astype(np.intp)
            mass = np.bincount(chosen, weight, count)
            change = np.bincount(chosen, weight * residual, count) / (mass + 1e-300)
            effect[first : first + count] += change
            residual -= change.take(chosen)
