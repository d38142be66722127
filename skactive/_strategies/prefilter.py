"""Cheap margin estimates, with which most rows of a stream are discarded unscored.

A linear model is its own prefilter. Any other model is approximated by a small kernel regression on
the scaled input features.
"""

from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from skactive._data.containers import concatenate_rows, count_rows, get_spaced_indices, to_dense
from skactive._features.kernel import compute_squared_norms
from skactive._features.table_views import LinearViewTransformer
from skactive._models.kernel_model import KernelModel
from skactive._solvers.kernel_ridge import MAX_BASIS_SIZE
from skactive._typing import FloatArray, Matrix, TableLike
from skactive._utils.threads import limit_blas_threads
from skactive.version_space import Ellipsoid

# With fewer labels, the variance of a row is as informative as its margin. Heuristic.
MIN_LABEL_COUNT = 150
# The same limit for a linear model, per coefficient. Heuristic.
_MIN_LABELS_PER_COEFFICIENT = 5
# The number of landmarks of the surrogate's kernel. Heuristic.
_LANDMARK_COUNT = 160
# The number of labeled rows that the surrogate is fitted on. Heuristic.
_MAX_LABELED_ROW_COUNT = 500
# The ridge penalty of the surrogate. Heuristic.
_RIDGE_PENALTY = 1e-3
# Keeps the logarithm of a uniform sort key finite.
_SORT_KEY_EPSILON = 1e-12
# Keeps the Gaussian kernel from underflowing in single precision.
_MIN_KERNEL_EXPONENT = -30


class Prefilter(ABC):
    """A fast estimator of the margins of one acquisition model.

    Attributes
    ----------
    rows_per_label : int
        The number of rows to let through to the model, per label of the budget.
    is_margin_sufficient : bool
        Whether there are so many labels that rows are selected by margin alone, without variances.
    """

    rows_per_label: int
    is_margin_sufficient: bool

    @abstractmethod
    def compute_exact_scores(self, rows: TableLike) -> FloatArray:
        """Return the scores of the acquisition model.

        Parameters
        ----------
        rows : TableLike
            Preprocessed rows.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
            The uncalibrated scores.
        """

    @abstractmethod
    def estimate_margins(self, rows: TableLike, sort_keys: FloatArray) -> FloatArray:
        """Estimate the margins of the acquisition model.

        Parameters
        ----------
        rows : TableLike
            Preprocessed rows.
        sort_keys : ndarray of shape (n_samples,)
            Uniform random numbers in [0, 1), with which an inexact estimate is randomized.

        Returns
        -------
        ndarray of shape (n_samples,)
            The estimated margins.
        """

    def estimate_unvalidated_margins(self, X: FloatArray, sort_keys: FloatArray) -> FloatArray:
        """Estimate the margins of numeric rows that may contain NaN or infinity.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            The rows as the user passed them.
        sort_keys : ndarray of shape (n_samples,)
            Uniform random numbers in [0, 1).

        Returns
        -------
        ndarray of shape (n_samples,)
            The estimated margins. A row that is not finite has a margin that is not finite.
        """
        if not np.isfinite(X).all():
            return np.full(len(X), np.nan)
        return self.estimate_margins(X, sort_keys)


@limit_blas_threads()
def create_prefilter(model: KernelModel, space: Ellipsoid) -> Prefilter | None:
    """Return a prefilter for ``space``, or None if it has too few labels or wraps an estimator."""
    ridge = space.ridge
    if (
        ridge.n_samples < MIN_LABEL_COUNT
        or not model.target.has_distinct_labels
        or not space.uses_builtin_model
    ):
        return None
    if not ridge.kernel.is_linear:
        return _SurrogatePrefilter(space)

    feature_count = ridge.kernel.count_dimensions(space.reference_rows)
    coefficient_count = feature_count * space.posterior.target.degrees_of_freedom
    if ridge.n_samples < _MIN_LABELS_PER_COEFFICIENT * coefficient_count:
        return None
    return _LinearPrefilter(space)


class _LinearPrefilter(Prefilter):
    """The exact margins of a linear model."""

    rows_per_label = 1
    is_margin_sufficient = True

    def __init__(self, space: Ellipsoid) -> None:
        assert isinstance(space.views, LinearViewTransformer)
        self._transformer = space.views
        self._target = space.posterior.target

        # Undo the calibration and the class weights, to get the scores of the ridge regression.
        slopes, intercepts = space.compute_hyperplanes()
        logits_per_score = space.posterior.calibration.mean_slope
        self._slopes = np.ascontiguousarray(slopes.T / logits_per_score)
        self._intercepts = (intercepts - space.logit_offsets) / logits_per_score

        # With two classes, the margin is the absolute value of a single linear function.
        self._binary_slopes: FloatArray | None = None
        self._binary_intercept = 0.0
        if self._target.is_multiclass and self._target.n_outputs == 2:
            self._binary_slopes = self._slopes[:, 1] - self._slopes[:, 0]
            self._binary_intercept = self._intercepts[1] - self._intercepts[0]

    def compute_exact_scores(self, rows: TableLike) -> FloatArray:
        return self._transformer.encode_features(rows) @ self._slopes + self._intercepts

    def estimate_margins(self, rows: TableLike, sort_keys: FloatArray) -> FloatArray:
        if self._binary_slopes is None:
            return self._target.compute_margins(self.compute_exact_scores(rows))
        return abs(
            self._transformer.encode_features(rows) @ self._binary_slopes + self._binary_intercept
        )

    def estimate_unvalidated_margins(self, X: FloatArray, sort_keys: FloatArray) -> FloatArray:
        if self._binary_slopes is None:
            return super().estimate_unvalidated_margins(X, sort_keys)
        # NaN and infinity propagate through the product, so no separate check is needed.
        return abs(X.dot(self._binary_slopes) + self._binary_intercept)


class _SurrogatePrefilter(Prefilter):
    """A ridge regression on the scores of a nonlinear model."""

    # Heuristic.
    rows_per_label = 6

    def __init__(self, space: Ellipsoid) -> None:
        ridge = space.ridge
        self.is_margin_sufficient = ridge.n_samples > MAX_BASIS_SIZE
        self._transformer = space.views
        self._posterior = space.posterior

        # Most labeled rows are near the boundary, and the reference rows cover the other regions.
        basis_size = ridge.basis.row_count
        labeled_rows = ridge.basis.select(get_spaced_indices(basis_size, _MAX_LABELED_ROW_COUNT))
        X_labeled = self._transformer.scale_features(labeled_rows.raw)
        X_reference = self._transformer.scale_features(space.reference_rows.raw)
        scores = np.vstack([space.posterior.predict(labeled_rows), space.reference_scores])

        landmarks = X_labeled[get_spaced_indices(count_rows(X_labeled), _LANDMARK_COUNT)]
        self._weighted_landmarks = landmarks.T
        self._feature_weights: FloatArray | None = None
        relevance = ridge.kernel.relevance
        if len(relevance) == X_labeled.shape[1]:
            self._feature_weights = relevance.astype(X_labeled.dtype)
            self._weighted_landmarks = (to_dense(landmarks) * self._feature_weights).T
        self._landmark_squared_norms = self._compute_squared_norms(landmarks)

        features = self._compute_kernel(concatenate_rows([X_labeled, X_reference])).astype(float)
        gram = features.T @ features
        self._coef = np.linalg.solve(gram + _RIDGE_PENALTY * np.eye(len(gram)), features.T @ scores)

        target = space.posterior.target
        residuals = target.compute_margins(features @ self._coef) - target.compute_margins(scores)
        self._margin_rmse = float(np.sqrt(np.mean(residuals**2)))

    def compute_exact_scores(self, rows: TableLike) -> FloatArray:
        components = self._posterior.ridge.kernel.components
        return self._posterior.predict(self._transformer.transform(rows, components))

    def estimate_margins(self, rows: TableLike, sort_keys: FloatArray) -> FloatArray:
        scores = self._compute_kernel(self._transformer.scale_features(rows)) @ self._coef
        # Subtract exponential noise on the scale of the surrogate's error, so that no region is
        # excluded permanently.
        noise = self._margin_rmse * np.log(sort_keys + _SORT_KEY_EPSILON)
        return self._posterior.target.compute_margins(scores) + noise

    def _compute_kernel(self, X: Matrix) -> FloatArray:
        """Return a Gaussian plus a linear kernel, of shape (n_samples, n_landmarks)."""
        products = to_dense(cast(Matrix, X @ self._weighted_landmarks))
        # The negative squared distances are turned into the result in place.
        kernel = 2 * products - self._compute_squared_norms(X)[:, None]
        kernel -= self._landmark_squared_norms
        np.maximum(kernel, _MIN_KERNEL_EXPONENT, out=kernel)
        np.exp(kernel, out=kernel)
        kernel += products
        return kernel

    def _compute_squared_norms(self, X: Matrix) -> FloatArray:
        if self._feature_weights is None:
            return compute_squared_norms(X)
        return (X * X) @ self._feature_weights
