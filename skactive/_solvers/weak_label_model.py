"""Inference of the true classes from the labels of weak labelers and a few trusted labels.

A model of the weak labels averages out their noise and retains their bias. A second model learns
that bias from the rows where trusted labels differ (Kennedy and O'Hagan 2000). Their sum is the
prior of a row's true class. The confusion matrix of each weak labeler (Dawid and Skene 1979) gives
the likelihood of the row's weak label.
"""

from typing import NamedTuple

import numpy as np

from skactive._features.kernel import Kernel, compute_inverse_cholesky
from skactive._features.view_set import ViewSet
from skactive._solvers.kernel_ridge import LowRankKernelRidge
from skactive._solvers.labeler_accuracy import LabelLikelihoods
from skactive._targets.calibration import compute_conservative_probabilities
from skactive._targets.class_scores import encode_one_hot
from skactive._typing import FloatArray, IntArray

# The code of a label that was not given.
MISSING_CODE = -1

# The prior of a confusion matrix, for each true class: a mean accuracy, its weight in labels, and
# the pseudo-count of errors, which is divided equally among the other classes. Heuristic.
_PRIOR_ACCURACY = 0.85
_PRIOR_LABEL_COUNT = 3
_PRIOR_ERROR_COUNT = 2

# Weight of a uniform component of the class prior, since queried rows are hard ones. Heuristic.
_UNIFORM_PRIOR_WEIGHT = 0.1

# The sample weight of an inferred label is _MAX_INFERRED_WEIGHT * probability**_WEIGHT_EXPONENT,
# where a trusted label has weight 1. Heuristic.
_MAX_INFERRED_WEIGHT = 0.4
_WEIGHT_EXPONENT = 6

# Noise variances of the two models, on the scale of the target matrix. Heuristic.
_MIN_WEAK_NOISE_VARIANCE = 0.3
_BIAS_NOISE_VARIANCE = 0.1

# Limits on the sizes of the kernel matrices of the bias model, in rows.
_MAX_TRUSTED_ROWS = 1000
_MAX_CANDIDATES = 400

# The verification priority of a label that all others confirm. They may share its bias. Heuristic.
_BASE_PRIORITY = 0.1

# Each early query represents a region of the pool, which may contain an undiscovered class; later
# queries represent only a boundary. This extra priority decays with the query order. Heuristic.
_EARLY_ROW_PRIORITY = 3
_EARLY_ROW_DECAY_ROWS = 50


class WeakLabelObservations(NamedTuple):
    """The labels of the training rows, as arrays of shape (n_samples,).

    Attributes
    ----------
    labeler_ids : ndarray
        The labeler of the weak label, for the rows that have one.
    weak_codes : ndarray
        The class index from a weak labeler, or `MISSING_CODE`.
    trusted_codes : ndarray
        The class index from a trusted labeler, or `MISSING_CODE`.
    """

    labeler_ids: IntArray
    weak_codes: IntArray
    trusted_codes: IntArray


class WeakLabelPosterior:
    """The posterior distribution of the true class of each training row.

    Parameters
    ----------
    observations : WeakLabelObservations
        Each row has a weak label, a trusted label or both.
    kernel : Kernel
    rows : ViewSet
        The training rows, in the order in which they were queried.
    n_classes : int

    Attributes
    ----------
    codes : ndarray of shape (n_samples,)
        The most probable class index of each row.
    weights : ndarray of shape (n_samples,)
        The sample weight with which to train on ``codes``.
    """

    def __init__(
        self, observations: WeakLabelObservations, kernel: Kernel, rows: ViewSet, n_classes: int
    ) -> None:
        self._observations = observations
        self._kernel = kernel
        self._rows = rows
        self._n_classes = n_classes
        self._has_weak_label = observations.weak_codes != MISSING_CODE
        self._has_trusted_label = observations.trusted_codes != MISSING_CODE
        self._trusted_indices = np.flatnonzero(self._has_trusted_label)[-_MAX_TRUSTED_ROWS:]

        weak_scores = self._fit_weak_scores()
        self._sqrt_weak_probabilities = np.sqrt(compute_conservative_probabilities(weak_scores))
        self._bias_inverse_factor = self._factorize_bias_covariance()
        corrected_scores = weak_scores + self._fit_bias(weak_scores)

        posterior = self._compute_posterior(corrected_scores)
        self._confidences = posterior.max(axis=1)
        self.codes = posterior.argmax(axis=1)
        inferred_weights = _MAX_INFERRED_WEIGHT * self._confidences**_WEIGHT_EXPONENT
        self.weights = np.where(self._has_trusted_label, 1, inferred_weights)

    def compute_label_likelihoods(self) -> LabelLikelihoods:
        """Return 1 for each weak label that equals the inferred class, and 0 for the others."""
        is_correct = self.codes == self._observations.weak_codes
        return LabelLikelihoods(
            labeler_ids=self._observations.labeler_ids[self._has_weak_label],
            probabilities=is_correct[None, self._has_weak_label].astype(float),
            n_classes=self._n_classes,
        )

    def select_rows_to_verify(self, unverified_indices: IntArray, max_count: int) -> list[int]:
        """Return up to ``max_count`` of ``unverified_indices`` for a trusted labeler to relabel.

        The rows are selected greedily, to minimize the priority-weighted variance of the bias.
        """
        n_samples = len(self.codes)
        early_row_weights = np.exp(-np.arange(n_samples) / _EARLY_ROW_DECAY_ROWS)
        priorities = (
            _BASE_PRIORITY + _EARLY_ROW_PRIORITY * early_row_weights + 1 - self._confidences
        )

        # The Gumbel-top-k method samples without replacement, in proportion to the priorities.
        gumbel_noise = np.random.default_rng(n_samples).gumbel(size=len(unverified_indices))
        sort_keys = np.log(priorities[unverified_indices]) + gumbel_noise
        candidates = unverified_indices[np.argsort(-sort_keys)[:_MAX_CANDIDATES]]

        cross_covariance = self._compute_bias_kernel(candidates, self._trusted_indices)
        explained = cross_covariance @ self._bias_inverse_factor.T
        covariance = self._compute_bias_kernel(candidates, candidates) - explained @ explained.T
        selected = _select_by_variance_reduction(covariance, priorities[candidates], max_count)
        return candidates[selected].tolist()

    def _fit_weak_scores(self) -> FloatArray:
        """Return the leave-one-out scores of a model of the weak labels."""
        codes = np.where(
            self._has_weak_label, self._observations.weak_codes, self._observations.trusted_codes
        )
        targets = encode_one_hot(codes, self._n_classes)
        weights = np.full(len(codes), min(self._kernel.noise / _MIN_WEAK_NOISE_VARIANCE, 1))
        ridge = LowRankKernelRidge(self._kernel, self._rows, targets, weights, hinge_steps=0)
        return ridge.held_out_scores

    def _compute_bias_kernel(self, row_indices: IntArray, column_indices: IntArray) -> FloatArray:
        """Return the prior covariance of the bias between two sets of training rows.

        Two rows share a bias if they are similar and the weak labels suggest the same class.
        """
        if len(column_indices) == 0:
            return np.zeros((len(row_indices), 0))
        sqrt_probabilities = self._sqrt_weak_probabilities
        class_overlap = sqrt_probabilities[row_indices] @ sqrt_probabilities[column_indices].T
        similarity = self._kernel(self._rows.select(row_indices), self._rows.select(column_indices))
        return similarity * class_overlap**2

    def _factorize_bias_covariance(self) -> FloatArray:
        """Return the inverse Cholesky factor of the covariance of the trusted rows' residuals."""
        covariance = self._compute_bias_kernel(self._trusted_indices, self._trusted_indices)
        if len(covariance) == 0:
            return covariance
        return compute_inverse_cholesky(covariance + _BIAS_NOISE_VARIANCE * np.eye(len(covariance)))

    def _fit_bias(self, weak_scores: FloatArray) -> FloatArray:
        """Return the correction of each row's scores from the trusted labels of the other rows."""
        trusted_indices = self._trusted_indices
        inverse_factor = self._bias_inverse_factor
        trusted_codes = self._observations.trusted_codes[trusted_indices]
        residuals = encode_one_hot(trusted_codes, self._n_classes) - weak_scores[trusted_indices]
        dual_coef = inverse_factor.T @ (inverse_factor @ residuals)
        bias = self._compute_bias_kernel(np.arange(len(weak_scores)), trusted_indices) @ dual_coef

        # Use leave-one-out estimates for the trusted rows.
        precision_diagonal = np.sum(inverse_factor**2, axis=0)
        bias[trusted_indices] = residuals - dual_coef / precision_diagonal[:, None]
        return bias

    def _compute_posterior(self, scores: FloatArray) -> FloatArray:
        """Return the probabilities of the true classes, of shape (n_samples, n_classes)."""
        prior = compute_conservative_probabilities(scores) + _UNIFORM_PRIOR_WEIGHT / self._n_classes
        trusted_one_hot = np.eye(self._n_classes)[self._observations.trusted_codes]
        joint = np.where(
            self._has_trusted_label[:, None], trusted_one_hot, prior * self._compute_likelihoods()
        )
        return joint / joint.sum(axis=1, keepdims=True)

    def _compute_likelihoods(self) -> FloatArray:
        """Return the probability of each row's weak label given each true class.

        The confusion matrices use only verified rows. If they also counted inferred labels, a large
        class could absorb a small one.
        """
        labeler_ids, weak_codes, trusted_codes = self._observations
        likelihoods = np.ones((len(weak_codes), self._n_classes))
        for labeler_id in np.unique(labeler_ids[self._has_weak_label]):
            is_from_labeler = self._has_weak_label & (labeler_ids == labeler_id)
            is_verified = is_from_labeler & self._has_trusted_label
            confusion = _estimate_confusion(
                weak_codes[is_verified], trusted_codes[is_verified], self._n_classes
            )
            likelihoods[is_from_labeler] = confusion[weak_codes[is_from_labeler]]
        return likelihoods


def _estimate_confusion(weak_codes: IntArray, true_codes: IntArray, n_classes: int) -> FloatArray:
    """Return the matrix whose entry ``[i, j]`` is the probability of label i given class j."""
    counts = np.zeros((n_classes, n_classes))
    np.add.at(counts, (weak_codes, true_codes), 1)

    correct_counts = counts.diagonal() + _PRIOR_LABEL_COUNT * _PRIOR_ACCURACY
    accuracies = correct_counts / (counts.sum(axis=0) + _PRIOR_LABEL_COUNT)

    is_diagonal = np.eye(n_classes, dtype=bool)
    error_counts = np.where(is_diagonal, 0, counts + _PRIOR_ERROR_COUNT / (n_classes - 1))
    error_probabilities = (1 - accuracies) * error_counts / error_counts.sum(axis=0)
    return np.where(is_diagonal, accuracies, error_probabilities)


def _select_by_variance_reduction(
    covariance: FloatArray, priorities: FloatArray, max_count: int
) -> list[int]:
    """Greedily select the indices whose observation most reduces the weighted total variance."""
    selected: list[int] = []
    for _ in range(min(max_count, len(covariance))):
        observation_variances = covariance.diagonal() + _BIAS_NOISE_VARIANCE
        gains = priorities @ covariance**2 / observation_variances
        gains[selected] = -1
        best_index = int(gains.argmax())
        selected.append(best_index)

        best_row = covariance[best_index]
        covariance = covariance - np.outer(best_row, best_row) / observation_variances[best_index]
    return selected
