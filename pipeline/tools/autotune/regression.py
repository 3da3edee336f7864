"""What measurements say about the errors of a prediction: Bayesian linear regression.

    measured - predicted = design @ weights + noise

Most weights are near 0 and a few are far from it, and so is the noise. So both have Student's t
for a prior, which is fitted as normal priors whose variances are re-estimated a few times (MacKay,
1992). All is computed from the measurements' covariance, so thousands of weights cost little.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from pipeline.support.arrays import Floats

_ITERATIONS = 8
_DEGREES_OF_FREEDOM = 1
_PRIOR_STRENGTH = 3  # in measurements, for the overall sizes of the weights and of the noise
_JITTER = 1e-9  # of a measurement's prior variance; it keeps the covariance well-conditioned


@dataclass(frozen=True)
class Posterior:
    """Describes the weights. To *whiten* is to divide by the covariance's Cholesky factor."""

    mean: Floats  # (weights,)
    prior_variance: Floats  # (weights,)
    whitened_design: Floats  # (measurements, weights)
    whitened_noise: Floats  # (measurements, measurements) from the noise's standard deviations

    @classmethod
    def from_prior(cls, variance: Floats) -> "Posterior":
        return cls(
            mean=np.zeros_like(variance),
            prior_variance=variance,
            whitened_design=np.zeros((0, len(variance))),
            whitened_noise=np.zeros((0, 0)),
        )

    @classmethod
    def fit(
        cls, prior_variance: Floats, design: Floats, errors: Floats, noise_variance: Floats
    ) -> "Posterior":
        """Fit the weights to `errors`, starting from the usual variances of weights and noise.

        The first weight is an offset, whose variance is not re-estimated.
        """
        weight_variances = _Variances(prior_variance)
        noise_variances = _Variances(noise_variance)
        for _ in range(_ITERATIONS):
            prior = np.append(prior_variance[0], weight_variances.current[1:])
            covariance = (design * prior) @ design.T  # (measurements, measurements)
            noise = noise_variances.current + _JITTER * covariance.diagonal()
            whitening = _invert_cholesky_factor(covariance + np.diag(noise))
            whitened_design = whitening @ design
            whitened_errors = whitening @ errors
            mean = prior * (whitened_errors @ whitened_design)
            weight_variances.reestimate(
                mean=np.append(0, mean[1:]),
                determined=prior * np.square(whitened_design).sum(axis=0),
            )
            noise_variances.reestimate(
                mean=noise * (whitened_errors @ whitening),
                determined=noise * np.square(whitening).sum(axis=0),
            )
        return cls(mean, prior, whitened_design, whitened_noise=whitening * np.sqrt(noise))

    def deviation(self, design: Floats) -> Floats:
        """Return the standard deviation (rows,) of `design @ weights`."""
        before = np.square(design) @ self.prior_variance
        explained = np.square((design * self.prior_variance) @ self.whitened_design.T).sum(axis=1)
        return np.sqrt(np.maximum(before - explained, 0))

    def draw_error(self, rng: np.random.Generator) -> Floats:
        """Draw an error of `mean`: weights from the prior, less what measurements would reveal."""
        weights = rng.normal(0, np.sqrt(self.prior_variance))
        noise = self.whitened_noise @ rng.normal(size=len(self.whitened_design))
        whitened_errors = self.whitened_design @ weights + noise
        return weights - self.prior_variance * (whitened_errors @ self.whitened_design)


def _invert_cholesky_factor(covariance: Floats) -> Floats:
    factor = cholesky(covariance, lower=True, check_finite=False)
    return solve_triangular(factor, np.eye(len(covariance)), lower=True, check_finite=False)


class _Variances:
    """Each variance is its usual value, times a scale that all share, times its own factor."""

    def __init__(self, usual: Floats) -> None:
        self._usual = usual
        self._factors = np.ones(len(usual))
        self.current = usual

    def reestimate(self, mean: Floats, determined: Floats) -> None:
        """`determined` is the fraction of each variance that the measurements removed."""
        determined = determined.clip(0, 1)
        squares = np.square(mean) / self._usual
        sum_of_squares = (squares / self._factors).sum()
        scale = (sum_of_squares + _PRIOR_STRENGTH) / (determined.sum() + _PRIOR_STRENGTH)
        self._factors = (_DEGREES_OF_FREEDOM + squares / scale) / (_DEGREES_OF_FREEDOM + determined)
        self.current = self._usual * scale * self._factors
