"""The band of margin-based learning, which narrows as fast as the labels allow."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator

from skactive._data.containers import iter_batches
from skactive._features.view_set import ViewSet
from skactive._preprocessing.adapters import RawAndParsedRows
from skactive._solvers.estimator_adapter import compute_class_scores, fit_clone
from skactive._solvers.kernel_ridge import Moments
from skactive._targets.base import CodeArray
from skactive._typing import FloatArray, TableLike
from skactive.version_space._ellipsoid import ACQUISITION_STD_FLOOR, EPSILON, Ellipsoid

# The number of labels from which the user's estimator is fitted. Heuristic.
_MIN_LABELS_FOR_ESTIMATOR = 10
# The first queries come from about this fraction of the rows: those on which a warm-start
# estimator has the smallest margins. Heuristic.
_WARM_START_BAND_FRACTION = 0.05
# Rows per call of the user's estimator. Heuristic: bounds its memory use.
_ESTIMATOR_BATCH_SIZE = 20_000


@dataclass(frozen=True, repr=False, eq=False)
class Band(Ellipsoid):
    """The version space of `MarginActiveClassifier` for ``schedule="auto"``.

    The disagreement region consists of the rows whose margin is below `band`, which is the same
    for all rows. If the classifier has an ``estimator``, the scores of that estimator determine
    the margins and the predictions. The built-in model then only determines the fraction of the
    rows that the band contains.
    """

    # The unfitted estimator that the user passed.
    base_estimator: BaseEstimator | None = None
    # A clone of it that has been fitted to the current labels.
    estimator: BaseEstimator | None = None
    # The user's estimator if it was passed already fitted. It selects the first rows.
    warm_start_estimator: BaseEstimator | None = None

    def __repr__(self) -> str:
        return (
            f"Band(band={self.band:.3g}, angle={np.degrees(self.angle):.1f} degrees, "
            f"{self._format_summary()})"
        )

    @property
    def band(self) -> float:
        """The margin, in logits, below which a row is in the disagreement region."""
        return self.radius

    @property
    def angle(self) -> float:
        """The half-angle of the cone of plausible separators, in radians."""
        root_mean_square_margin = np.sqrt(np.mean(self._compute_reference_margins() ** 2))
        return float(np.arctan2(self.band, root_mean_square_margin))

    @property
    def uses_builtin_model(self) -> bool:
        """Whether the user passed no estimator."""
        return self.base_estimator is None

    def with_fitted_estimator(
        self, rows: TableLike, codes: CodeArray, sample_weight: FloatArray
    ) -> Self:
        """Return a copy whose `estimator` is a clone of `base_estimator`, fitted to ``codes``.

        While the estimator cannot be fitted, return this instance, which uses the built-in model.
        """
        if self.base_estimator is None:
            return self
        if len(codes) < _MIN_LABELS_FOR_ESTIMATOR or len(np.unique(codes)) < 2:
            return self

        if self.class_weight is not None:
            sample_weight = sample_weight * np.exp(self.logit_offsets)[codes]
        try:
            estimator = fit_clone(self.base_estimator, _get_user_rows(rows), codes, sample_weight)
        except ValueError as error:
            # For example, a rare class may have fewer labels than an inner cross-validation has
            # folds.
            warnings.warn(
                f"The built-in model is used until the estimator can be fitted: {error}",
                stacklevel=2,
            )
            return self
        return replace(self, estimator=estimator)

    def compute_scores(self, rows: TableLike) -> FloatArray:
        """Compute the scores of `estimator` if it is fitted, and otherwise the built-in logits."""
        if self.estimator is None:
            return super().compute_scores(rows)

        batches = iter_batches(rows, _ESTIMATOR_BATCH_SIZE)
        return np.concatenate([self._score_batch(self.estimator, batch) for batch in batches])

    def predict_proba(self, rows: TableLike) -> FloatArray:
        """Compute the class probabilities of preprocessed rows, of shape (n_samples, n_classes)."""
        if self.estimator is None:
            return super().predict_proba(rows)

        scores = self.compute_scores(rows)
        if hasattr(self.estimator, "predict_proba"):
            return scores
        logits = self.posterior.calibration.compute_logits(self._rescale_to_builtin(scores))
        return softmax(logits, axis=1)

    def predict_proba_from_views(self, rows: ViewSet) -> FloatArray:
        """Compute the class probabilities of rows whose views are available."""
        if self.estimator is None:
            return super().predict_proba_from_views(rows)
        return self.predict_proba(rows.raw)

    def compute_moments(self, rows: ViewSet) -> Moments:
        """Compute the built-in model's moments, with the scores of the user's estimator if any."""
        moments = super().compute_moments(rows)
        if self.estimator is not None:
            return moments._replace(scores=self._compute_acquisition_scores(rows))

        has_few_labels = self.ridge.n_samples < _MIN_LABELS_FOR_ESTIMATOR
        if self.warm_start_estimator is not None and has_few_labels:
            return moments._replace(scores=self._compute_warm_start_scores(rows, moments.variance))
        return moments

    def compute_hyperplanes(self) -> tuple[FloatArray, FloatArray]:
        """Return the built-in model's hyperplanes. Raise AttributeError if it is not in use."""
        if not self.uses_builtin_model:
            raise AttributeError("With an estimator, the coefficients are those of estimator_.")
        return super().compute_hyperplanes()

    def _compute_acquisition_scores(self, rows: ViewSet) -> FloatArray:
        if self.estimator is None:
            return super()._compute_acquisition_scores(rows)
        return self._rescale_to_builtin(self.compute_scores(rows.raw))

    def _compute_margin_std(self, variance: FloatArray, std_floor: float) -> FloatArray:
        # The band has the same width for all rows, so their own variance is ignored.
        return super()._compute_margin_std(self._median_variance, std_floor)

    @cached_property
    def _median_variance(self) -> FloatArray:
        """The median variance of the scores of the reference rows, of shape (1,)."""
        return np.median(self.ridge.compute_moments(self.reference_rows).variance, keepdims=True)

    def _score_batch(self, estimator: BaseEstimator, rows: TableLike) -> FloatArray:
        """Compute the scores of ``estimator``, with a column for each class of the target."""
        class_scores = compute_class_scores(estimator, _get_user_rows(rows))

        # A declared class that has no label yet gets the probability 0, or the lowest score.
        scores = np.zeros((len(class_scores), self._target.n_outputs))
        if not hasattr(estimator, "predict_proba"):
            scores += class_scores.min(axis=1, keepdims=True) - 1
        scores[:, estimator.classes_] = class_scores
        return scores

    def _rescale_to_builtin(self, scores: FloatArray) -> FloatArray:
        """Center and scale the estimator's scores, to match the built-in margins by quantile."""
        margins = self._target.compute_margins(scores)
        estimator_quantiles, builtin_quantiles = self._margin_quantiles
        builtin_margins = np.interp(margins, estimator_quantiles, builtin_quantiles)

        scales = builtin_margins / np.maximum(margins, EPSILON)
        return (scores - scores.mean(axis=1, keepdims=True)) * scales[:, None]

    @cached_property
    def _margin_quantiles(self) -> tuple[FloatArray, FloatArray]:
        """The estimator's distinct margins, and the built-in margins at the same quantiles."""
        rows = self.reference_rows
        estimator_margins = self._target.compute_margins(self.compute_scores(rows.raw))
        builtin_margins = self._target.compute_margins(self.posterior.predict(rows))

        # The appended zeros align the two decision boundaries. Ties get their middle rank.
        distinct_margins, counts = np.unique(np.append(estimator_margins, 0), return_counts=True)
        middle_ranks = counts.cumsum() - 1 - counts // 2
        return distinct_margins, np.sort(np.append(builtin_margins, 0))[middle_ranks]

    def _compute_warm_start_scores(self, rows: ViewSet, variance: FloatArray) -> FloatArray:
        """Build scores whose margins are proportional to the rank of the warm-start margins.

        Only the ranks are used, since the warm-start estimator may have different classes.
        """
        reference_margins = self._sorted_warm_start_margins
        ranks = np.searchsorted(reference_margins, self._compute_warm_start_margins(rows))
        quantiles = ranks / len(reference_margins)
        margin_std = self._compute_margin_std(variance, ACQUISITION_STD_FLOOR)

        scores = np.zeros((len(ranks), self._target.n_outputs), dtype=variance.dtype)
        scores[:, 0] = quantiles / _WARM_START_BAND_FRACTION * margin_std
        return scores

    def _compute_warm_start_margins(self, rows: ViewSet) -> FloatArray:
        scores = compute_class_scores(self.warm_start_estimator, _get_user_rows(rows.raw))
        return self._target.compute_margins(scores)

    @cached_property
    def _sorted_warm_start_margins(self) -> FloatArray:
        return np.sort(self._compute_warm_start_margins(self.reference_rows))


def _get_user_rows(rows: TableLike) -> TableLike:
    """Return the rows as the user passed them, which preprocessing keeps for an estimator."""
    assert isinstance(rows, RawAndParsedRows)
    return rows.raw
