"""Soft cluster assignments, which approximate the classes wherever those form compact clusters."""

import numpy as np

from skactive._features.kernel import MIN_EXPONENT
from skactive._typing import FloatArray

# The number of components of each mixture. Chosen empirically.
_COMPONENT_COUNTS = (2, 2, 4, 8, 16)
# Iterations of expectation-maximization (EM). Chosen empirically.
_ITERATION_COUNT = 20
# Divides the log densities in `transform`, which softens the assignments. Chosen empirically.
_TEMPERATURE = 3
# Regularization that is added to the variances, in total over the features. Chosen empirically.
_TOTAL_ADDED_VARIANCE = 0.1
# Added to the size of each component, so that an empty one causes no division by zero.
_SIZE_EPSILON = 1e-6


class MixtureFeatures:
    """The responsibilities of several Gaussian mixtures with diagonal covariances.

    All mixtures share one matrix product per EM step. With a scikit-learn ``GaussianMixture`` for
    each, an estimator's ``predict`` took about 17% longer on 20,000 rows of 64 columns.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        The rows to fit, with a total variance of about 1.
    rng : Generator
        Selects the initial means.
    """

    def __init__(self, X: FloatArray, rng: np.random.Generator) -> None:
        n_samples, n_features = X.shape
        component_count = sum(_COMPONENT_COUNTS)
        added_variance = _TOTAL_ADDED_VARIANCE / n_features
        statistics = _compute_sufficient_statistics(X)

        means = X[rng.choice(n_samples, component_count, replace=n_samples < component_count)]
        variances = np.full_like(means, added_variance)
        self._set_parameters(means, variances, np.ones(component_count, dtype=X.dtype))

        for _ in range(_ITERATION_COUNT):
            responsibilities = self._compute_responsibilities(statistics, temperature=1)
            sizes = responsibilities.sum(axis=1) + _SIZE_EPSILON
            means, mean_squares = np.hsplit(responsibilities @ statistics / sizes[:, None], 2)
            variances = np.maximum(mean_squares - means**2, 0) + added_variance
            self._set_parameters(means, variances, sizes)

    def transform(self, X: FloatArray) -> FloatArray:
        """Compute the tempered responsibilities, of shape (n_samples, n_components)."""
        statistics = _compute_sufficient_statistics(X)
        return self._compute_responsibilities(statistics, _TEMPERATURE).T

    def _set_parameters(self, means: FloatArray, variances: FloatArray, sizes: FloatArray) -> None:
        """Store each component's log density as a linear function of the sufficient statistics."""
        self._coef = np.column_stack([means / variances, -0.5 / variances])
        log_normalizers = (means**2 / variances + np.log(variances)).sum(axis=1) / 2
        self._intercept = np.log(sizes) - log_normalizers

    def _compute_responsibilities(self, statistics: FloatArray, temperature: float) -> FloatArray:
        """Return an array of shape (n_components, n_samples) that sums to 1 within each mixture."""
        result = (self._coef @ statistics.T + self._intercept[:, None]) / temperature

        # Apply the softmax in place to the log densities of each mixture.
        for mixture in np.split(result, np.cumsum(_COMPONENT_COUNTS)[:-1]):
            exponents = np.maximum(mixture - mixture.max(axis=0), MIN_EXPONENT)
            np.exp(exponents, out=mixture)
            mixture /= mixture.sum(axis=0)
        return result


def _compute_sufficient_statistics(X: FloatArray) -> FloatArray:
    return np.column_stack([X, X**2])
