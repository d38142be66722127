"""Minimization of the zero-one loss over the linear separators in a cone.

``signed_rows`` has shape (n_samples, n_features) and holds ``y * x`` with ``y`` in {-1, 1}, so a
separator ``w`` classifies a row correctly if ``signed_row @ w > 0``.
"""

from math import pi

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from skactive._typing import FloatArray

# Line searches per dimension, for at most _MAX_SEARCH_DIMENSIONS dimensions. Heuristic.
_SEARCHES_PER_DIMENSION = 40
_MAX_SEARCH_DIMENSIONS = 10

# A weak penalty on the squared norm, which keeps the solution finite on separable rows.
_L2_PENALTY = 0.01

# Size of a perturbation that keeps a vector nonzero before it is normalized.
_PERTURBATION = 1e-9

# Numerical tolerances.
_MIN_PROJECTION_NORM = 1e-12
_MIN_ARC_RADIANS = 1e-12
_ERROR_TOLERANCE = 1e-9


def minimize_errors(
    signed_rows: FloatArray,
    weights: FloatArray,
    axis: FloatArray,
    angle: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return a unit vector within ``angle`` radians of ``axis`` that has a low weighted error.

    The exact problem is NP-hard. This function projects the logistic regression solution into the
    cone, and then searches random great circles exactly, so the error never increases.
    """
    n_features = len(axis)
    separator = fit_logistic_regression(signed_rows, weights) + _PERTURBATION * axis
    separator /= np.linalg.norm(separator)
    if n_features == 1:
        return separator if angle >= pi else axis

    if separator @ axis < np.cos(angle):
        separator += _PERTURBATION * rng.standard_normal(n_features)
        separator = np.cos(angle) * axis + np.sin(angle) * _orthonormalize(separator, axis)

    for _ in range(_SEARCHES_PER_DIMENSION * min(n_features, _MAX_SEARCH_DIMENSIONS)):
        direction = _orthonormalize(rng.standard_normal(n_features), separator)
        separator = search_great_circle(signed_rows, weights, separator, direction, axis, angle)
    return separator


def fit_logistic_regression(signed_rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the coefficients of a logistic regression without an intercept.

    Unlike scikit-learn's implementation, this accepts rows that all have the same class.
    """

    def compute_loss_and_gradient(coef: FloatArray) -> tuple[float, FloatArray]:
        margins = signed_rows @ coef
        loss = weights @ np.logaddexp(0, -margins) + _L2_PENALTY * coef @ coef
        gradient = 2 * _L2_PENALTY * coef - (weights * expit(-margins)) @ signed_rows
        return float(loss), gradient

    initial_coef = np.zeros(signed_rows.shape[1])
    return minimize(compute_loss_and_gradient, initial_coef, jac=True, method="L-BFGS-B").x


def search_great_circle(
    signed_rows: FloatArray,
    weights: FloatArray,
    separator: FloatArray,
    direction: FloatArray,
    axis: FloatArray,
    angle: float,
) -> FloatArray:
    """Return the best vector ``cos(t) * separator + sin(t) * direction`` in the cone.

    ``separator`` and ``direction`` are orthonormal. The result is the midpoint of an arc with
    minimal weighted error; among several, of the one nearest to ``separator``.
    """
    # The cone contains the arc of t from arc_start to arc_start + arc_length.
    axis_phase = np.arctan2(direction @ axis, separator @ axis)
    projection_norm = max(np.hypot(direction @ axis, separator @ axis), _MIN_PROJECTION_NORM)
    half_length = np.arccos(np.clip(np.cos(angle) / projection_norm, -1, 1))
    arc_start = axis_phase - half_length
    arc_length = 2 * half_length

    # A row is classified correctly on the half circle that is centered on its own phase.
    row_phases = np.arctan2(signed_rows @ direction, signed_rows @ separator)
    correct_from = (row_phases - pi / 2 - arc_start) % (2 * pi)
    incorrect_from = (correct_from + pi) % (2 * pi)
    breakpoints = np.concatenate([correct_from, incorrect_from])
    error_changes = np.concatenate([-weights, weights])

    # Sweep the arc. The errors are relative to the error at its start.
    inside = np.flatnonzero(breakpoints < arc_length)
    order = inside[np.argsort(breakpoints[inside])]
    errors = np.append(0, np.cumsum(error_changes[order]))
    edges = np.concatenate([[0], breakpoints[order], [arc_length]])
    # The arc between the breakpoints of duplicate rows is empty.
    errors[np.diff(edges) < _MIN_ARC_RADIANS] = np.inf

    midpoints = arc_start + (edges[:-1] + edges[1:]) / 2
    is_optimal = errors <= errors.min() + _ERROR_TOLERANCE
    best_phase = midpoints[np.argmin(np.where(is_optimal, np.abs(midpoints), np.inf))]
    return np.cos(best_phase) * separator + np.sin(best_phase) * direction


def _orthonormalize(vector: FloatArray, unit_vector: FloatArray) -> FloatArray:
    """Return the normalized component of ``vector`` that is orthogonal to ``unit_vector``."""
    component = vector - (vector @ unit_vector) * unit_vector
    return component / np.linalg.norm(component)
