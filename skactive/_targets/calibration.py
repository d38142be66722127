"""Temperature scaling, which converts class scores to logits.

The constants of the calibration were fitted to the test accuracy of runs on 37 data sets.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from skactive._targets.class_scores import compute_margins
from skactive._typing import FloatArray, IntArray

# Relative increase of the slope from margin 0 to a perfect fit. Least squares estimates a
# probability, so the logit grows faster than the margin.
_CURVATURE = 0.7
_MEAN_RELATIVE_SLOPE = 1 + _CURVATURE / 2

# Coefficients of the inverse temperature at the center of the prior, as a function of n_classes.
_PRIOR_SCALE = 1.15
_PRIOR_CLASS_FACTOR = 4
_PRIOR_EXPONENT = 1.5

# The prior of the log inverse temperature is Student's t. It needs heavy tails, since a noise-free
# linear boundary can be a hundred times steeper than a typical one.
_PRIOR_DEGREES_OF_FREEDOM = 8
_PRIOR_PRECISION = 22.0

# The integration grid, as offsets of the log inverse temperature from the center of the prior.
_LOG_OFFSETS = np.linspace(-2.1, 5.1, 49)
_LOG_PRIOR = (
    -(_PRIOR_DEGREES_OF_FREEDOM + 1)
    / 2
    * np.log1p(_PRIOR_PRECISION * _LOG_OFFSETS**2 / _PRIOR_DEGREES_OF_FREEDOM)
)

# The kernel was tuned on the held-out labels too, so their scores are optimistic. This value
# divided by sqrt(n_samples) is subtracted from the log inverse temperature.
_OPTIMISM_CORRECTION = 2.3

# Multiples of the prior inverse temperature. Label noise flattens the scores, so the true classes
# have a higher inverse temperature than the labels suggest.
_NOISE_FREE_MULTIPLES = np.geomspace(0.7, 8, 8)

# Multiple of the prior inverse temperature that is used when no reliable labels exist to fit it.
_CONSERVATIVE_MULTIPLE = 0.8

# Limits on the rows, and on the rows times classes, that a fit uses. They bound its time.
_MAX_ROWS = 1200
_MAX_SCORES = 100_000

# Logits are clipped here because exp is slow where it underflows.
_MIN_LOGIT = -50


@dataclass(frozen=True)
class TemperatureScaling:
    """The `Calibration` of class scores."""

    inverse_temperature: float

    @property
    def mean_slope(self) -> float:
        """The logits per unit of score in a linear approximation of `compute_logits`."""
        return self.inverse_temperature * _MEAN_RELATIVE_SLOPE

    def compute_logits(self, scores: FloatArray) -> FloatArray:
        """Convert scores of shape (n_samples, n_classes) to logits of the same shape."""
        return self.inverse_temperature * scores_to_logits(scores)


def scores_to_logits(scores: FloatArray) -> FloatArray:
    """Convert scores of shape (n_samples, n_classes) to logits at inverse temperature 1."""
    # A perfect fit has a relative margin of 1.
    relative_margins = compute_margins(scores) / np.sqrt(scores.shape[1])
    slopes = 1 + _CURVATURE * np.minimum(relative_margins, 1)
    return scores * slopes[:, None]


def fit_inverse_temperature(held_out_scores: FloatArray, codes: IntArray) -> float:
    """Estimate the inverse temperature by the posterior mean of its logarithm.

    ``held_out_scores`` has shape (n_samples, n_classes), and ``codes`` has shape (n_samples,).
    """
    n_samples, n_classes = held_out_scores.shape
    latest = slice(-min(_MAX_ROWS, _MAX_SCORES // n_classes), None)
    prior_center = _compute_prior_inverse_temperature(n_classes)

    log_likelihoods = _compute_log_likelihoods(
        held_out_scores[latest], codes[latest], prior_center * np.exp(_LOG_OFFSETS)
    )
    mean_offset = softmax(log_likelihoods + _LOG_PRIOR) @ _LOG_OFFSETS
    correction = _OPTIMISM_CORRECTION / np.sqrt(max(n_samples, 1))
    return float(prior_center * np.exp(mean_offset - correction))


def compute_noise_free_probabilities(held_out_scores: FloatArray) -> FloatArray:
    """Return the probabilities of the true classes behind noisy labels, at several temperatures.

    The result has shape (n_temperatures, n_samples, n_classes).
    """
    prior_center = _compute_prior_inverse_temperature(held_out_scores.shape[1])
    inverse_temperatures = prior_center * _NOISE_FREE_MULTIPLES
    return softmax(inverse_temperatures[:, None, None] * scores_to_logits(held_out_scores), axis=2)


def compute_conservative_probabilities(scores: FloatArray) -> FloatArray:
    """Return class probabilities for scores whose labels cannot determine the temperature."""
    prior_center = _compute_prior_inverse_temperature(scores.shape[1])
    return softmax(_CONSERVATIVE_MULTIPLE * prior_center * scores_to_logits(scores), axis=1)


def _compute_log_likelihoods(
    scores: FloatArray, codes: IntArray, inverse_temperatures: FloatArray
) -> FloatArray:
    """Return the log-likelihood of ``codes`` at each of the ``inverse_temperatures``."""
    unit_logits = scores_to_logits(scores).T
    unit_logits -= unit_logits.max(axis=0)
    label_logit_sum = unit_logits[codes, np.arange(len(codes))].sum()

    # The shape is (n_classes, n_temperatures, n_samples), so use single precision, in place.
    logits = (
        inverse_temperatures.astype(np.float32)[:, None]
        * unit_logits.astype(np.float32, order="C")[:, None]
    )
    np.maximum(logits, _MIN_LOGIT, out=logits)
    exponentials = np.exp(logits, out=logits)
    log_normalizers = np.log(exponentials.sum(axis=0))
    return inverse_temperatures * label_logit_sum - log_normalizers.sum(axis=1, dtype=float)


def _compute_prior_inverse_temperature(n_classes: int) -> float:
    growth = np.log(_PRIOR_CLASS_FACTOR * n_classes) ** _PRIOR_EXPONENT
    return float(_PRIOR_SCALE * growth / np.sqrt(n_classes))
