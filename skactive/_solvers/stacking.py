"""The calibrated posterior: a ridge solution, stacked with a forest on tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from skactive._features.view_set import ViewName, ViewSet
from skactive._solvers.extra_trees import CrossFittedExtraTrees
from skactive._solvers.kernel_ridge import LowRankKernelRidge, Moments
from skactive._targets.base import Calibration, CodeArray, TargetType
from skactive._typing import FloatArray
from skactive._utils.pickling import get_state_without_caches

# With fewer labels, a forest costs time and gains no accuracy. Chosen empirically.
_MIN_FOREST_LABELS = 150
_MIN_FOREST_LABELS_PER_OUTPUT = 3

# The least-squares weight of the forest is shrunk toward 1/2 by a prior that is worth this many
# labels. Heuristic.
_PRIOR_LABEL_COUNT = 4.0

# Range of the forest's weight. The minimum is positive because squared error is the ridge's own
# loss, and understates what the forest contributes to accuracy. Chosen empirically.
_MIN_FOREST_WEIGHT = 0.25
_MAX_FOREST_WEIGHT = 0.95


@dataclass(frozen=True, eq=False)
class StackedPosterior:
    """A weighted mean of the scores of a ridge solution and of an optional forest.

    Attributes
    ----------
    ridge : LowRankKernelRidge
        The ridge solution, which also supplies the variances.
    target : TargetType
        The target type at the time of the fit.
    codes : ndarray of length n_samples
        The encoded labels to which ``ridge`` was fitted.
    forest : CrossFittedExtraTrees or None
    """

    ridge: LowRankKernelRidge
    target: TargetType
    codes: CodeArray
    forest: CrossFittedExtraTrees | None = None

    def __getstate__(self) -> dict[str, object]:
        return get_state_without_caches(self)

    def with_forest(self, rows: ViewSet, weights: FloatArray) -> Self:
        """Return a posterior with a forest fitted to the training ``rows``, if one is useful.

        Trees represent the discontinuities that a kernel smooths, but only if individual columns
        are meaningful, as in a table.
        """
        min_labels = max(_MIN_FOREST_LABELS, _MIN_FOREST_LABELS_PER_OUTPUT * self.target.n_outputs)
        if not self.ridge.kernel.is_tabular or self.ridge.n_samples < min_labels:
            return self
        forest = CrossFittedExtraTrees(_get_columns(rows), self.codes, weights, self.target)
        return replace(self, forest=forest)

    def predict(self, rows: ViewSet) -> FloatArray:
        """Return the scores of ``rows``, of shape (n_samples, n_outputs)."""
        return self._blend_with_forest(self.ridge.predict(rows), rows)

    def predict_decision_scores(self, rows: ViewSet) -> FloatArray:
        """Return scores that decode to the same labels as those of `predict`, in less time.

        The forest evaluates only the rows whose prediction it could change.
        """
        scores = self.ridge.predict(rows)
        if self.forest is None:
            return scores

        ridge_margins = (1 - self.forest_weight) * self.target.compute_margins(scores)
        max_forest_margin = self.forest_weight * self.target.target_scale
        undecided = np.flatnonzero(ridge_margins <= max_forest_margin)
        undecided_rows = ViewSet({ViewName.COLUMNS: _get_columns(rows)[undecided]})
        scores[undecided] = self._blend_with_forest(scores[undecided], undecided_rows)
        return scores

    def compute_moments(self, rows: ViewSet) -> Moments:
        """Return the stacked scores of ``rows``, with the covariance of the ridge solution."""
        scores, variance, explained = self.ridge.compute_moments(rows)
        return Moments(self._blend_with_forest(scores, rows), variance, explained)

    @cached_property
    def forest_weight(self) -> float:
        """The weight of the forest, by least squares on the held-out scores (Breiman 1996)."""
        if self.forest is None:
            return 0.0

        ridge_scores = self.ridge.held_out_scores
        differences = self.forest.held_out_scores - ridge_scores
        ridge_residuals = self.target.build_target_matrix(self.codes) - ridge_scores
        numerator = np.vdot(differences, ridge_residuals) + _PRIOR_LABEL_COUNT / 2
        denominator = np.vdot(differences, differences) + _PRIOR_LABEL_COUNT
        least_squares_weight = max(numerator / denominator, 0)

        weight = _MIN_FOREST_WEIGHT + (1 - _MIN_FOREST_WEIGHT) * least_squares_weight
        return float(min(weight, _MAX_FOREST_WEIGHT))

    @cached_property
    def held_out_scores(self) -> FloatArray:
        """The scores of each training row from models that were fitted without it."""
        ridge_scores = self.ridge.held_out_scores
        if self.forest is None:
            return ridge_scores
        return ridge_scores + self.forest_weight * (self.forest.held_out_scores - ridge_scores)

    @cached_property
    def held_out_error(self) -> float:
        """The mean squared error of `held_out_scores`: 0 for predictable labels, 1 for noise."""
        residuals = self.held_out_scores - self.target.build_target_matrix(self.codes)
        errors = np.sum(residuals**2, axis=1) / self.target.degrees_of_freedom
        # One pseudo-observation with error 1 defines the mean of an empty training set.
        return float((errors.sum() + 1) / (len(errors) + 1))

    @cached_property
    def calibration(self) -> Calibration:
        """The map from scores to logits, fitted to `held_out_scores`."""
        return self.target.fit_calibration(self.held_out_scores, self.codes)

    def _blend_with_forest(self, ridge_scores: FloatArray, rows: ViewSet) -> FloatArray:
        if self.forest is None:
            return ridge_scores
        forest_scores = self.forest.predict(_get_columns(rows))
        return ridge_scores + self.forest_weight * (forest_scores - ridge_scores)


def _get_columns(rows: ViewSet) -> FloatArray:
    """Return the standardized columns of a table, which are always dense."""
    return cast(FloatArray, rows[ViewName.COLUMNS])
