"""Correction of a low-rank ridge regression for the part of the kernel that its basis omits.

This is the full-scale approximation (Sang and Huang 2012). Among `MAX_CORRECTION_ROWS` training
rows, the residual kernel is treated as correlated noise, so the solution is exact up to that many.
"""

from typing import NamedTuple

import numpy as np

from skactive._data.containers import get_spaced_indices
from skactive._features.kernel import Kernel, compute_inverse_cholesky
from skactive._features.view_set import ViewSet
from skactive._solvers.nystroem import NystroemFeatures
from skactive._solvers.squared_hinge import relax_targets
from skactive._typing import FloatArray

# Solving for this many rows takes a few seconds.
MAX_CORRECTION_ROWS = 4000

# Added to the diagonal, relative to it. It safely exceeds the rounding error of single precision.
_RELATIVE_JITTER = 1e-4


class ResidualCorrection(NamedTuple):
    """A corrected solution.

    The scores of rows ``X`` are ``features(X) @ feature_coef + kernel(X, rows) @ row_coef``.
    """

    rows: ViewSet
    row_coef: FloatArray
    feature_coef: FloatArray
    held_out_scores: FloatArray


def fit_joint_correction(
    features: NystroemFeatures, noise_variances: FloatArray, targets: FloatArray, hinge_steps: int
) -> ResidualCorrection:
    """Fit the coefficients of the features and of the residual kernel together.

    ``noise_variances`` has shape (n_samples,), and ``targets`` has shape (n_samples, n_outputs).
    """
    values = features.get_rows()
    subset = get_spaced_indices(features.n_samples, MAX_CORRECTION_ROWS)
    subset_rows = features.rows.select(subset)
    inverse_factor = _factorize_residual_kernel(
        features.kernel, subset_rows, values[subset], noise_variances[subset]
    )

    def apply_noise_precision(matrix: FloatArray) -> FloatArray:
        result = matrix / noise_variances[:, None]
        result[subset] = inverse_factor.T @ (inverse_factor @ matrix[subset])
        return result

    # By the Woodbury identity, the precision matrix of the targets is that of the noise minus
    # explained @ explained.T.
    weighted_values = apply_noise_precision(values)
    coef_precision = np.eye(features.rank) + values.T @ weighted_values
    explained = weighted_values @ compute_inverse_cholesky(coef_precision).T

    def solve_dual(matrix: FloatArray) -> FloatArray:
        return apply_noise_precision(matrix) - explained @ (explained.T @ matrix)

    def fit_scores(matrix: FloatArray) -> FloatArray:
        return matrix - noise_variances[:, None] * solve_dual(matrix)

    targets = relax_targets(targets, fit_scores, hinge_steps)
    dual_coef = solve_dual(targets)
    feature_coef = values.T @ dual_coef - values[subset].T @ dual_coef[subset]

    precision_diagonal = 1 / noise_variances
    precision_diagonal[subset] = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
    precision_diagonal -= np.einsum("ij,ij->i", explained, explained)
    held_out_scores = targets - dual_coef / precision_diagonal[:, None]
    return ResidualCorrection(subset_rows, dual_coef[subset], feature_coef, held_out_scores)


def fit_sequential_correction(
    features: NystroemFeatures,
    noise_variances: FloatArray,
    residuals: FloatArray,
    feature_coef: FloatArray,
    held_out_scores: FloatArray,
) -> ResidualCorrection:
    """Fit the residual kernel to the ``residuals`` of a low-rank solution.

    This suffices when there are so many rows that they determine ``feature_coef`` without the
    correction. ``held_out_scores`` are returned unchanged.
    """
    subset = get_spaced_indices(features.n_samples, MAX_CORRECTION_ROWS)
    subset_rows = features.rows.select(subset)
    subset_values = features.get_rows(subset)
    inverse_factor = _factorize_residual_kernel(
        features.kernel, subset_rows, subset_values, noise_variances[subset]
    )

    row_coef = inverse_factor.T @ (inverse_factor @ residuals[subset])
    corrected_coef = feature_coef - subset_values.T @ row_coef
    return ResidualCorrection(subset_rows, row_coef, corrected_coef, held_out_scores)


def _factorize_residual_kernel(
    kernel: Kernel, rows: ViewSet, feature_values: FloatArray, noise_variances: FloatArray
) -> FloatArray:
    """Return the inverse Cholesky factor of the residual kernel of ``rows`` plus their noise."""
    covariance = kernel(rows, rows) - feature_values @ feature_values.T
    jitter = _RELATIVE_JITTER * kernel.compute_diagonal(rows)
    covariance[np.diag_indices_from(covariance)] += noise_variances + jitter
    return compute_inverse_cholesky(covariance)
