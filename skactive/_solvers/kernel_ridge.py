"""Low-rank kernel ridge regression, with posterior variances and leave-one-out scores."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skactive._features.kernel import Kernel, PartialKernel, compute_inverse_cholesky
from skactive._features.view_set import ViewSet, concatenate_view_sets
from skactive._solvers.full_scale_approximation import (
    ResidualCorrection,
    fit_joint_correction,
    fit_sequential_correction,
)
from skactive._solvers.nystroem import NystroemFeatures, fit_nystroem_features
from skactive._solvers.squared_hinge import relax_targets
from skactive._typing import FloatArray
from skactive._utils.pickling import get_state_without_caches

# Rows in the basis, at most. The time of a fit grows with its square. Heuristic.
MAX_BASIS_SIZE = 1000

# Number of latest training rows whose fit is kept for the drift test. Heuristic.
_RECENT_ROWS = 120

# Numerical safeguards against rounding errors.
_CHOLESKY_JITTER = 1e-9
_MIN_VARIANCE = 1e-9
_MAX_LEVERAGE = 1 - 1e-6


class Moments(NamedTuple):
    """The posterior mean and covariance of the scores of some rows.

    Attributes
    ----------
    scores : ndarray of shape (n_samples, n_outputs)
        The posterior mean.
    variance : ndarray of shape (n_samples,)
        The posterior variance, which is the same for all outputs.
    explained : ndarray of shape (n_samples, rank)
        The posterior covariance is ``kernel(rows, rows) - explained @ explained.T``.
    """

    scores: FloatArray
    variance: FloatArray
    explained: FloatArray


class RecentFit(NamedTuple):
    """The low-rank fit at the latest training rows, in reverse order of training.

    Attributes
    ----------
    residuals : ndarray of shape (n_recent, n_outputs)
    noise_variances : ndarray of shape (n_recent,)
    prior_covariance : ndarray of shape (n_recent, n_recent)
    posterior_covariance : ndarray of shape (n_recent, n_recent)
    """

    residuals: FloatArray
    noise_variances: FloatArray
    prior_covariance: FloatArray
    posterior_covariance: FloatArray


class _LowRankSolution(NamedTuple):
    """A ridge solution in the coordinates of `NystroemFeatures`."""

    feature_coef: FloatArray
    # The posterior covariance of feature_coef is inverse_factor.T @ inverse_factor.
    inverse_factor: FloatArray
    residuals: FloatArray
    held_out_scores: FloatArray
    recent_fit: RecentFit


class LowRankKernelRidge:
    """Kernel ridge regression in the span of a subset of the training rows, the basis.

    The size of the basis is bounded, so the cost per row levels off as the training set grows. The
    solution is exact while the basis spans all training rows: up to `MAX_BASIS_SIZE` rows, and
    always for a linear kernel on fewer columns than that. Beyond that size, wide rows get a
    correction for the residual kernel. On tables, the forest of `StackedPosterior` has that role.

    Parameters
    ----------
    kernel : Kernel
        The prior covariance and the noise variance.
    rows : ViewSet
        The training rows.
    targets : ndarray of shape (n_samples, n_outputs)
        The target matrix.
    weights : ndarray of shape (n_samples,)
        The sample weights, which divide the noise variance.
    hinge_steps : int
        The number of relaxation steps toward the squared hinge loss; 0 for the squared loss. They
        are skipped if the features are too large to cache, since each step reads all rows.

    Attributes
    ----------
    n_samples : int
        The number of training rows.
    basis : ViewSet
        The rows of the kernel expansion.
    coef : ndarray of shape (n_basis_rows, n_outputs)
        The scores of rows ``X`` are ``kernel(X, basis) @ coef``.
    held_out_scores : ndarray of shape (n_samples, n_outputs)
        The leave-one-out scores of the training rows.
    recent_fit : RecentFit or None
        None if there are no training rows.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: ViewSet,
        targets: FloatArray,
        weights: FloatArray,
        *,
        hinge_steps: int,
    ) -> None:
        self.kernel = kernel
        self.n_samples = len(targets)

        # Without training rows, the posterior is the prior.
        self.basis = rows
        self.coef = targets
        self.held_out_scores = targets
        self.recent_fit: RecentFit | None = None
        self._explained_transform: FloatArray = np.zeros((0, 0))
        if self.n_samples > 0:
            self._fit(rows, targets, weights, hinge_steps)

    def __getstate__(self) -> dict[str, object]:
        return get_state_without_caches(self)

    def predict(self, rows: ViewSet) -> FloatArray:
        """Return the scores of ``rows``, of shape (n_samples, n_outputs)."""
        return self._kernel_expansion(rows)

    def compute_moments(self, rows: ViewSet) -> Moments:
        """Return the posterior mean and covariance of the scores of ``rows``."""
        similarity = self._basis_kernel(rows)
        scores = similarity @ self.coef.astype(similarity.dtype)

        # The rows of a residual correction follow the low-rank basis, and do not affect variances.
        rank = len(self._explained_transform)
        explained = similarity[:, :rank] @ self._explained_transform
        variance = self.kernel.compute_diagonal(rows) - np.einsum("ij,ij->i", explained, explained)
        return Moments(scores, np.maximum(variance, _MIN_VARIANCE), explained)

    @cached_property
    def _basis_kernel(self) -> PartialKernel:
        return PartialKernel(self.kernel, self.basis)

    @cached_property
    def _kernel_expansion(self) -> Callable[[ViewSet], FloatArray]:
        return self._basis_kernel.build_expansion(self.coef)

    def _fit(
        self, rows: ViewSet, targets: FloatArray, weights: FloatArray, hinge_steps: int
    ) -> None:
        features = fit_nystroem_features(self.kernel, rows, self.n_samples, MAX_BASIS_SIZE)
        if not features.is_cached:
            hinge_steps = 0

        solution = _solve_low_rank(features, targets, weights / self.kernel.noise, hinge_steps)
        self.basis = features.basis
        self.coef = features.transform @ solution.feature_coef
        self.held_out_scores = solution.held_out_scores
        self.recent_fit = solution.recent_fit
        self._explained_transform = _compute_explained_transform(features, solution.inverse_factor)

        if self.kernel.is_tabular:
            return
        full_rank = min(self.n_samples, self.kernel.count_dimensions(rows.select(slice(1))))
        if full_rank > MAX_BASIS_SIZE:
            noise_variances = self.kernel.noise / weights
            correction = _fit_correction(features, solution, targets, noise_variances, hinge_steps)
            corrected_coef = features.transform @ correction.feature_coef
            self.basis = concatenate_view_sets([features.basis, correction.rows])
            self.coef = np.vstack([corrected_coef, correction.row_coef])
            self.held_out_scores = correction.held_out_scores


def _solve_low_rank(
    features: NystroemFeatures, targets: FloatArray, noise_precisions: FloatArray, hinge_steps: int
) -> _LowRankSolution:
    """Solve the ridge regression of ``targets`` on ``features``, with a standard normal prior."""
    precisions = noise_precisions[:, None]

    # One pass over the rows accumulates both sides of the normal equations.
    normal_equations = sum(
        values.T @ (precisions[block] * np.column_stack([values, targets[block]]))
        for block, values in features.iter_blocks()
    )
    gram, projected_targets = np.hsplit(np.asarray(normal_equations), [features.rank])
    inverse_factor = compute_inverse_cholesky(np.eye(features.rank) + gram)

    # In whitened coordinates, the posterior covariance of the coefficients is the identity.
    whitened = features.multiply(inverse_factor.T)
    if hinge_steps > 0:
        targets, whitened_coef = _solve_relaxed(
            whitened.get_rows(), targets, precisions, hinge_steps
        )
    else:
        whitened_coef = inverse_factor @ projected_targets

    scores, variances = _compute_training_moments(whitened, whitened_coef)
    residuals = targets - scores
    leverages = np.minimum(precisions * variances[:, None], _MAX_LEVERAGE)

    recent_indices = np.arange(features.n_samples)[::-1][:_RECENT_ROWS]
    recent_values = features.get_rows(recent_indices)
    recent_whitened = whitened.get_rows(recent_indices)
    return _LowRankSolution(
        feature_coef=inverse_factor.T @ whitened_coef,
        inverse_factor=inverse_factor,
        residuals=residuals,
        held_out_scores=targets - residuals / (1 - leverages),
        recent_fit=RecentFit(
            residuals=residuals[recent_indices],
            noise_variances=1 / noise_precisions[recent_indices],
            prior_covariance=recent_values @ recent_values.T,
            posterior_covariance=recent_whitened @ recent_whitened.T,
        ),
    )


def _solve_relaxed(
    whitened_values: FloatArray, targets: FloatArray, precisions: FloatArray, hinge_steps: int
) -> tuple[FloatArray, FloatArray]:
    """Return the targets after the hinge relaxation, and their whitened coefficients."""

    def solve_coef(matrix: FloatArray) -> FloatArray:
        return whitened_values.T @ (precisions * matrix)

    def fit_scores(matrix: FloatArray) -> FloatArray:
        return whitened_values @ solve_coef(matrix)

    relaxed_targets = relax_targets(targets, fit_scores, hinge_steps)
    return relaxed_targets, solve_coef(relaxed_targets)


def _compute_training_moments(
    whitened: NystroemFeatures, whitened_coef: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the scores and the posterior variances of the training rows, in one pass."""
    score_blocks = []
    variance_blocks = []
    for _, values in whitened.iter_blocks():
        score_blocks.append(values @ whitened_coef)
        variance_blocks.append(np.einsum("ij,ij->i", values, values))
    return np.concatenate(score_blocks), np.concatenate(variance_blocks)


def _compute_explained_transform(
    features: NystroemFeatures, inverse_factor: FloatArray
) -> FloatArray:
    """Return the matrix that maps ``kernel(rows, basis)`` to `Moments.explained`."""
    prior_covariance = (1 + _CHOLESKY_JITTER) * np.eye(features.rank)
    explained_factor = np.linalg.cholesky(prior_covariance - inverse_factor.T @ inverse_factor)
    # With a single-precision kernel, this cast halves the time of compute_moments.
    return (features.transform @ explained_factor).astype(features.dtype)


def _fit_correction(
    features: NystroemFeatures,
    solution: _LowRankSolution,
    targets: FloatArray,
    noise_variances: FloatArray,
    hinge_steps: int,
) -> ResidualCorrection:
    """Fit the part of the kernel that the basis omits."""
    if features.is_cached:
        return fit_joint_correction(features, noise_variances, targets, hinge_steps)
    return fit_sequential_correction(
        features,
        noise_variances,
        solution.residuals,
        solution.feature_coef,
        solution.held_out_scores,
    )
