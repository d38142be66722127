"""Detection of concept drift in a stream of class labels."""

import numpy as np
from scipy.linalg import solve_triangular

from skactive._solvers.kernel_ridge import LowRankKernelRidge, RecentFit
from skactive._targets.class_scores import encode_one_hot
from skactive._typing import FloatArray, IntArray

# The log Bayes factor, in nats, above which drift is reported. Heuristic.
_EVIDENCE_THRESHOLD = 10.0

# Minimum number of labels after a change point, and in all. Heuristic.
_MIN_WINDOW_LABELS = 10
_MIN_TOTAL_LABELS = 3 * _MIN_WINDOW_LABELS

# A class is present on one side of a change point if it has this many labels there. Heuristic.
_MIN_LABELS_PER_CLASS = 3

# Minimum number of leave-one-out errors after a change point. Heuristic.
_MIN_WINDOW_ERRORS = 4

# Added to the diagonal before a Cholesky factorization, relative to that diagonal.
_RELATIVE_JITTER = 1e-6


def count_labels_since_drift(ridge: LowRankKernelRidge, codes: IntArray) -> int:
    """Return the number of labels after the most probable change point, or 0 if there is no drift.

    Each window of latest labels is tested for being far more probable under a new model than given
    all other labels. The new model uses the same basis; otherwise it would gain evidence from the
    part of the kernel that the basis omits.

    ``codes`` are the class indices to which ``ridge`` was fitted, in order of arrival.
    """
    if ridge.recent_fit is None or len(codes) < _MIN_TOTAL_LABELS:
        return 0

    # Index i of the arrays below refers to the window of the latest i + 1 labels.
    recent_count, n_classes = ridge.recent_fit.residuals.shape
    recent_codes = codes[::-1][:recent_count]
    is_class = recent_codes[:, None] == np.arange(n_classes)
    counts_in_window = np.cumsum(is_class, axis=0)
    counts_before_window = np.bincount(codes, minlength=n_classes) - counts_in_window

    # A new class is improbable under the old model, but is not drift, so its labels do not count.
    is_earlier_class = counts_before_window >= _MIN_LABELS_PER_CLASS
    label_evidence = _compute_label_evidence(
        ridge.recent_fit, encode_one_hot(recent_codes, n_classes)
    )
    class_evidence = np.cumsum(is_class * label_evidence[:, None], axis=0)
    evidence = np.sum(is_earlier_class * class_evidence, axis=1)

    # Drift requires two classes that are present on both sides of the change point.
    is_persistent_class = is_earlier_class & (counts_in_window >= _MIN_LABELS_PER_CLASS)
    evidence[is_persistent_class.sum(axis=1) < 2] = 0

    # A change in the class frequencies is not drift: it leaves the labels predictable.
    is_error = ridge.held_out_scores[::-1][:recent_count].argmax(axis=1) != recent_codes
    evidence[np.cumsum(is_error) < _MIN_WINDOW_ERRORS] = 0
    evidence[: _MIN_WINDOW_LABELS - 1] = 0

    return int(evidence.argmax()) + 1 if evidence.max() > _EVIDENCE_THRESHOLD else 0


def _compute_label_evidence(recent_fit: RecentFit, recent_targets: FloatArray) -> FloatArray:
    """Return each recent label's term of the log Bayes factor in favor of a new model."""
    recent_count, n_classes = recent_targets.shape
    degrees_of_freedom = n_classes - 1
    noise_variances = recent_fit.noise_variances
    noise_covariance = np.diag(noise_variances)

    new_quadratic, new_log_determinant = _compute_gaussian_terms(
        recent_fit.prior_covariance + noise_covariance, recent_targets
    )

    # The distribution of a block of labels given all others has a closed form in the hat matrix
    # (Rasmussen and Williams 2006, section 5.4.2).
    residual_covariance = noise_covariance - recent_fit.posterior_covariance
    precision = residual_covariance / np.outer(noise_variances, noise_variances)
    old_quadratic, old_log_determinant = _compute_gaussian_terms(
        precision, recent_fit.residuals / noise_variances[:, None]
    )

    # An underestimated noise variance would inflate the evidence.
    overdispersion = max(new_quadratic.sum() / (recent_count * degrees_of_freedom), 1)
    fit_gain = (old_quadratic - new_quadratic) / (2 * overdispersion)
    complexity_penalty = degrees_of_freedom * (old_log_determinant + new_log_determinant)
    return (fit_gain - complexity_penalty) / np.sqrt(degrees_of_freedom)


def _compute_gaussian_terms(
    matrix: FloatArray, vectors: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return ``trace(vectors.T @ inv(matrix) @ vectors)`` and ``log(det(matrix)) / 2`` by row.

    The cumulative sums of the two results are these quantities for each leading block.
    """
    factor = np.linalg.cholesky(matrix + _RELATIVE_JITTER * np.diag(matrix.diagonal()))
    solved = solve_triangular(factor, vectors, lower=True, check_finite=False)
    return np.sum(solved**2, axis=1), np.log(factor.diagonal())
