"""A model of the probability that a draft or a weak label is correct."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from skactive._features.kernel import KernelPrior
from skactive._features.view_set import ViewSet
from skactive._solvers.kernel_ridge import LowRankKernelRidge
from skactive._solvers.kernel_selection import KernelSelection
from skactive._solvers.squared_hinge import choose_hinge_steps
from skactive._targets.classification import BINARY_TARGET
from skactive._typing import BoolArray, FloatArray, IntArray

# Special class indices of a draft.
NO_DRAFT = -1
UNKNOWN_CLASS = -2

# Bounds the logit of the model's probability of the drafted class.
_PROBABILITY_EPSILON = 1e-3
# Keeps the distribution over the other classes defined if the model gives them no probability.
_SMOOTHING = _PROBABILITY_EPSILON**3
# The prior probability that a draft of an unknown class is correct. Heuristic.
_UNKNOWN_CLASS_PRIOR = 0.5


class _NormalPrior(NamedTuple):
    mean: float
    std: float


# Heuristic priors on the coefficients of the log odds that a draft is correct.
_INTERCEPT_PRIOR = _NormalPrior(mean=1.0, std=1.5)
_MODEL_LOGIT_PRIOR = _NormalPrior(mean=0.8, std=0.4)
_CONFIDENCE_PRIOR = _NormalPrior(mean=0.7, std=0.6)
_LOCAL_ACCURACY_PRIOR = _NormalPrior(mean=0.5, std=1.0)
_CLASS_PRIOR = _NormalPrior(mean=0.0, std=0.6)


class DraftBatch(NamedTuple):
    """The drafts of some rows from one source.

    Attributes
    ----------
    class_indices : ndarray of shape (n_samples,)
        The index of each draft among the model's classes, `NO_DRAFT` or `UNKNOWN_CLASS`.
    confidence : ndarray of shape (n_samples,)
        The normal score of each draft's confidence.
    """

    class_indices: IntArray
    confidence: FloatArray


class DraftFeatures(NamedTuple):
    """The inputs of `DraftReliabilityModel`.

    Attributes
    ----------
    rows : ViewSet
        The features of the rows.
    drafts : DraftBatch
        The drafts of the rows.
    probabilities : ndarray of shape (n_samples, n_classes)
        The model's probabilities, which must not depend on the label of their own row.
    """

    rows: ViewSet
    drafts: DraftBatch
    probabilities: FloatArray

    def select_rows(self, indices: IntArray) -> "DraftFeatures":
        """Return the features of a subset of the rows."""
        drafts = DraftBatch(self.drafts.class_indices[indices], self.drafts.confidence[indices])
        return DraftFeatures(self.rows.select(indices), drafts, self.probabilities[indices])

    def build_design_matrix(self, local_accuracy: FloatArray) -> FloatArray:
        """Return the regressors in the order of the priors, shape (n_samples, 4 + n_classes)."""
        n_samples, n_classes = self.probabilities.shape
        class_indices = self.drafts.class_indices

        model_logits = np.zeros(n_samples)
        if n_classes > 1:
            drafted = self.probabilities[np.arange(n_samples), class_indices]
            model_logits = logit(np.clip(drafted, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON))

        intercept = np.ones(n_samples)
        class_indicators = np.eye(n_classes)[class_indices]
        return np.column_stack(
            [intercept, model_logits, self.drafts.confidence, local_accuracy, class_indicators]
        )


class DraftReliabilityModel:
    """A Bayesian logistic regression of whether a draft is correct.

    The regressors are the model's probability of the drafted class, the draft's confidence, the
    accuracy of the drafts of similar rows, and the drafted class.

    Parameters
    ----------
    kernel_priors : list of KernelPrior
        The candidate kernels that define similar rows. If it is empty, similarity is not used.
    """

    _coef: FloatArray
    # The smoothed number of wrong drafts, by drafted class and true class.
    _confusion_counts: FloatArray

    def __init__(self, kernel_priors: list[KernelPrior]) -> None:
        self._kernel_selection = (
            KernelSelection.from_priors(kernel_priors) if kernel_priors else None
        )
        self._accuracy_ridge: LowRankKernelRidge | None = None
        self._mean_accuracy_score = 0.0
        self._unknown_class_probability = _UNKNOWN_CLASS_PRIOR

    def fit(self, features: DraftFeatures, true_indices: IntArray) -> None:
        """Fit the model to labeled rows, given the index of the true class of each."""
        n_classes = features.probabilities.shape[1]

        # Every labeled row has a known class, so its draft of an unknown class was wrong.
        unknown_count = np.count_nonzero(features.drafts.class_indices == UNKNOWN_CLASS)
        self._unknown_class_probability = _UNKNOWN_CLASS_PRIOR / (1 + unknown_count)

        usable_indices = np.flatnonzero(features.drafts.class_indices >= 0)
        features = features.select_rows(usable_indices)
        true_indices = true_indices[usable_indices]
        draft_indices = features.drafts.class_indices
        is_correct = draft_indices == true_indices

        self._confusion_counts = np.ones((n_classes, n_classes))
        np.add.at(
            self._confusion_counts, (draft_indices[~is_correct], true_indices[~is_correct]), 1
        )

        local_accuracy = self._fit_local_accuracy(features.rows, is_correct)
        design_matrix = features.build_design_matrix(local_accuracy)
        self._coef = _fit_coefficients(design_matrix, is_correct, n_classes)

    def adjust_probabilities(self, features: DraftFeatures) -> FloatArray:
        """Return the class probabilities given the drafts, of shape (n_samples, n_classes).

        A row sums to less than 1 if its draft may name a class that has not been observed.
        """
        adjusted = features.probabilities.copy()
        is_unknown = features.drafts.class_indices == UNKNOWN_CLASS
        adjusted[is_unknown] *= 1 - self._unknown_class_probability

        usable_indices = np.flatnonzero(features.drafts.class_indices >= 0)
        if len(usable_indices):
            adjusted[usable_indices] = self._predict_proba(features.select_rows(usable_indices))
        return adjusted

    def _predict_proba(self, features: DraftFeatures) -> FloatArray:
        """Return the class probabilities of rows whose drafts name known classes."""
        design_matrix = features.build_design_matrix(self._predict_local_accuracy(features))
        reliability = expit(design_matrix @ self._coef)[:, None]

        draft_indices = features.drafts.class_indices
        is_drafted = draft_indices[:, None] == np.arange(features.probabilities.shape[1])
        alternatives = (features.probabilities + _SMOOTHING) * self._confusion_counts[draft_indices]
        alternatives[is_drafted] = 0
        alternatives /= np.maximum(alternatives.sum(axis=1, keepdims=True), _SMOOTHING)
        return np.where(is_drafted, reliability, (1 - reliability) * alternatives)

    def _fit_local_accuracy(self, rows: ViewSet, is_correct: BoolArray) -> FloatArray:
        """Fit `_predict_local_accuracy`, and return its leave-one-out values."""
        self._accuracy_ridge = None
        if self._kernel_selection is None or len(np.unique(is_correct)) < 2:
            return np.zeros(len(is_correct))

        targets = BINARY_TARGET.build_target_matrix(is_correct.astype(int))
        weights = np.ones(len(targets))
        self._kernel_selection = self._kernel_selection.tune(
            rows, targets, weights, BINARY_TARGET.degrees_of_freedom
        )

        kernel = self._kernel_selection.kernel
        self._accuracy_ridge = LowRankKernelRidge(
            kernel, rows, targets, weights, hinge_steps=choose_hinge_steps(kernel, len(targets))
        )
        self._mean_accuracy_score = targets[:, 1].mean()
        return self._accuracy_ridge.held_out_scores[:, 1] - self._mean_accuracy_score

    def _predict_local_accuracy(self, features: DraftFeatures) -> FloatArray:
        """Return a score of how much more accurate than average the drafts of similar rows are."""
        if self._accuracy_ridge is None:
            return np.zeros(len(features.probabilities))
        return self._accuracy_ridge.predict(features.rows)[:, 1] - self._mean_accuracy_score


def _fit_coefficients(
    design_matrix: FloatArray, is_correct: BoolArray, n_classes: int
) -> FloatArray:
    """Return the maximum a posteriori coefficients of the logistic regression."""
    priors = [_INTERCEPT_PRIOR, _MODEL_LOGIT_PRIOR, _CONFIDENCE_PRIOR, _LOCAL_ACCURACY_PRIOR]
    priors += [_CLASS_PRIOR] * n_classes
    means, stds = np.transpose(priors)
    # Offset the logit of an uninformed model, which is -log(n_classes - 1).
    means[0] += np.log(max(n_classes - 1, 1))

    def compute_loss_and_gradient(standardized_coef: FloatArray) -> tuple[float, FloatArray]:
        logits = design_matrix @ (means + stds * standardized_coef)
        log_loss = np.logaddexp(0, np.where(is_correct, -logits, logits)).sum()
        penalty = standardized_coef @ standardized_coef / 2
        gradient = stds * ((expit(logits) - is_correct) @ design_matrix) + standardized_coef
        return log_loss + penalty, gradient

    result = minimize(compute_loss_and_gradient, np.zeros(len(means)), jac=True, method="L-BFGS-B")
    return means + stds * result.x
