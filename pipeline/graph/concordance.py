"""Kendall's tau between two arrays.

`metrics.py` scores rankings, and may be edited without touching any key of featurize or train.
"""

import numpy as np

from pipeline.arrays import Floats


def tau_between(first: Floats, second: Floats) -> float:
    """Tau-b over the places where neither is NaN; 0 if either is constant there."""
    from scipy.stats import kendalltau  # takes most of a second to import

    known = ~np.isnan(first) & ~np.isnan(second)
    if known.sum() < 2 or not np.ptp(first[known]) or not np.ptp(second[known]):
        return 0.0
    return float(kendalltau(first[known], second[known]).statistic)
