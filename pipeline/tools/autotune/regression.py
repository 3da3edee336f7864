"""What measurements say about the errors of a prediction: Bayesian linear regression.

    measured - predicted = design @ weights + noise

Most weights are near 0 and a few are far from it, and so is the noise. So both have Student's t
for a prior, which is fitted as normal ones whose variances are renewed a few times (MacKay, 1992).
All is computed from the measurements' covariance, so thousands of weights cost little.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from pipeline.support.arrays import Floats

_RENEWALS = 8
_TAILS = 1  # degrees of freedom
_WORTH_OF_THE_PRIOR = 3  # in measurements, for the overall sizes of the weights and of the noise
_LEAST_NOISE = 1e-9  # of a measurement's prior variance; it keeps the covariance well-conditioned


@dataclass(frozen=True)
class Posterior:
    mean: Floats  # (weights,)
    variance: Floats  # (weights,) before the measurements
    whitened: Floats  # (measurements, weights) the design, over the covariance's Cholesky factor
    whitened_noise: Floats  # (measurements, measurements) likewise, the noise's deviations

    @classmethod
    def prior(cls, variance: Floats) -> "Posterior":
        return cls(0 * variance, variance, np.zeros((0, len(variance))), np.zeros((0, 0)))

    @classmethod
    def fit(cls, variance: Floats, design: Floats, errors: Floats, noise: Floats) -> "Posterior":
        """`noise` is each measurement's usual variance. The first weight is an offset."""
        weights, errs = _Variances(variance), _Variances(noise)
        for _ in range(_RENEWALS):
            prior = np.append(variance[0], weights.current[1:])
            covariance = (design * prior) @ design.T
            scatter = errs.current + _LEAST_NOISE * covariance.diagonal()
            factor = cholesky(covariance + np.diag(scatter), lower=True, check_finite=False)
            inverse = solve_triangular(factor, np.eye(len(errors)), lower=True, check_finite=False)
            whitened, surprise = inverse @ design, inverse @ errors
            mean = prior * (surprise @ whitened)
            weights.renew(np.append(0, mean[1:]), prior * np.square(whitened).sum(axis=0))
            errs.renew(scatter * (surprise @ inverse), scatter * np.square(inverse).sum(axis=0))
        return cls(mean, prior, whitened, inverse * np.sqrt(scatter))

    def deviation(self, design: Floats) -> Floats:
        """(rows,) of `design @ weights`."""
        explained = np.square((design * self.variance) @ self.whitened.T).sum(axis=1)
        return np.sqrt(np.maximum(np.square(design) @ self.variance - explained, 0))

    def draw(self, rng: np.random.Generator) -> Floats:
        """An error of `mean`: a draw from the prior, less what measurements would reveal of it."""
        weights = rng.normal(0, np.sqrt(self.variance))
        noise = self.whitened_noise @ rng.normal(size=len(self.whitened))
        return weights - self.variance * ((self.whitened @ weights + noise) @ self.whitened)


class _Variances:
    """Each is its usual value, times a scale that all share, times a factor of its own."""

    def __init__(self, usual: Floats) -> None:
        self._usual, self._own, self.current = usual, np.ones(len(usual)), usual

    def renew(self, mean: Floats, known: Floats) -> None:
        """`known` is the fraction of each value's variance that the measurements removed."""
        known, squares = known.clip(0, 1), np.square(mean) / self._usual
        shared = ((squares / self._own).sum() + _WORTH_OF_THE_PRIOR) / (
            known.sum() + _WORTH_OF_THE_PRIOR
        )
        self._own = (_TAILS + squares / shared) / (_TAILS + known)
        self.current = self._usual * shared * self._own
