"""Calibration of predicted error probabilities against recent outcomes."""

import json

import numpy as np
from scipy.special import expit, logit, softmax

from skactive._typing import BoolArray, FloatArray

# The bins of the logit of the predicted error probability. They are part of the store format.
_BIN_WIDTH = 0.5
_BIN_LOGITS = np.arange(-12.0, 7, _BIN_WIDTH)

# Heuristic: an outcome's weight falls with this power of the later growth in the label count.
_DECAY_EXPONENT = 3

# A candidate curve maps the predicted logit z to the error rate
#     floor + (1 - floor) * expit(pivot + shift + slope * (z - pivot)).
# The grid of candidates and their prior were fitted to runs on 28 data sets.
_PIVOT_LOGIT = -2.0
_SHIFT_STEP = 0.45
_BASE_SLOPE = 1.35
_SLOPE_STEP = 0.12
_BASE_FLOOR = 1e-3
_SHIFT_GRID = np.arange(-9, 9)
_SLOPE_GRID = np.arange(-2, 3)
_LOG_FLOOR_GRID = np.arange(-2, 4)
# On its grid, the shift has a Student's t prior. The other two have standard normal priors.
_SHIFT_DEGREES_OF_FREEDOM = 4


def _build_candidate_curves() -> tuple[FloatArray, FloatArray]:
    """Return the curves, of shape (n_curves, n_bins), and the log prior of each."""
    grids = np.meshgrid(_SHIFT_GRID, _SLOPE_GRID, _LOG_FLOOR_GRID)
    shift_steps, slope_steps, log_floor_steps = (grid.reshape(-1, 1) for grid in grids)

    shifts = _SHIFT_STEP * shift_steps
    slopes = _BASE_SLOPE + _SLOPE_STEP * slope_steps
    floors = _BASE_FLOOR * np.exp(log_floor_steps)
    logits = _PIVOT_LOGIT + shifts + slopes * (_BIN_LOGITS - _PIVOT_LOGIT)
    curves = floors + (1 - floors) * expit(logits)

    tail_exponent = (_SHIFT_DEGREES_OF_FREEDOM + 1) / 2
    shift_log_prior = -tail_exponent * np.log1p(shift_steps**2 / _SHIFT_DEGREES_OF_FREEDOM)
    log_prior = shift_log_prior - slope_steps**2 / 2 - log_floor_steps**2 / 2
    return curves, log_prior.ravel()


_CURVES, _LOG_PRIOR = _build_candidate_curves()


class ErrorCalibrator:
    """A posterior over curves from the predicted error probability to the observed error rate.

    Parameters
    ----------
    counts : ndarray of shape (2, n_bins), default=None
        The weighted numbers of correct predictions and of violations in each bin.
    """

    def __init__(self, counts: FloatArray | None = None) -> None:
        self._counts = np.zeros((2, len(_BIN_LOGITS))) if counts is None else counts

    @classmethod
    def from_json(cls, text: str) -> "ErrorCalibrator":
        """Deserialize the output of `to_json`."""
        return cls(np.array(json.loads(text)))

    def to_json(self) -> str:
        """Serialize the counts."""
        return json.dumps(self._counts.tolist())

    def add_outcomes(
        self, error_probabilities: FloatArray, is_violation: BoolArray, label_growth: float
    ) -> None:
        """Count new outcomes, which multiplied the number of labels by ``label_growth``."""
        self._counts = self._counts * label_growth**-_DECAY_EXPONENT

        logits = np.clip(logit(error_probabilities), _BIN_LOGITS[0], _BIN_LOGITS[-1])
        bin_indices = np.round((logits - _BIN_LOGITS[0]) / _BIN_WIDTH).astype(int)
        np.add.at(self._counts, (is_violation.astype(int), bin_indices), 1)

    def predict_error_rates(self, error_probabilities: FloatArray) -> FloatArray:
        """Return the posterior mean error rate for each predicted error probability."""
        correct_counts, violation_counts = self._counts
        posterior = softmax(
            _LOG_PRIOR + np.log1p(-_CURVES) @ correct_counts + np.log(_CURVES) @ violation_counts
        )
        return np.interp(logit(error_probabilities), _BIN_LOGITS, posterior @ _CURVES)
