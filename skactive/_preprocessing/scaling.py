"""Standardization, principal component analysis and whitening of feature matrices."""

from dataclasses import dataclass
from typing import Self, overload

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from skactive._data.containers import is_sparse, to_dense
from skactive._typing import FloatArray, IntArray, Matrix, SparseMatrix

# Heuristic: input with more columns may be pixels, embeddings or words, which share one scale.
MAX_TABLE_COLUMNS = 300

# The next four constants are heuristics of `has_mixed_scales`.
# Rows that are inspected.
_SCALE_SAMPLE_ROWS = 500
# Fraction of cells equal to the median from which a column's standard deviation is ignored.
_MAX_MEDIAN_FRACTION = 0.5
# Ratio of a column's standard deviation to the median one that indicates a different unit.
_MAX_STD_RATIO = 5
# Columns beyond that ratio. Even an embedding has a few nearly constant or outlying columns.
_MIN_OUTLYING_COLUMNS = 5

# Heuristic: columns of wide input are divided by at least this quantile of the column scales.
_MIN_SCALE_QUANTILE = 0.9
# Heuristic: at this scale, a category's indicators vary about as much as one normal column.
_INDICATOR_SCALE = 2.0
# Heuristic: derived features with a smaller total standard deviation are treated as constant.
_MIN_VIEW_STD = 1e-5
# Power iterations of the randomized SVD. Heuristic.
_SVD_ITERATIONS = 2
# These two terms prevent division by zero.
_VARIANCE_EPSILON = 1e-12
_NORM_EPSILON = 1e-20


def has_mixed_scales(X: Matrix) -> bool:
    """Return whether the columns of ``X`` appear to have different units, as in a table."""
    if X.shape[1] <= MAX_TABLE_COLUMNS:
        return True
    if is_sparse(X):
        return False

    sample = X[:_SCALE_SAMPLE_ROWS].astype(float)
    median_fractions = np.mean(sample == np.median(sample, axis=0), axis=0)
    is_informative = median_fractions < _MAX_MEDIAN_FRACTION
    if not is_informative.any():
        return False

    stds = sample.std(axis=0)
    is_varying = np.ptp(sample, axis=0) > 0
    ratios = stds[is_informative] / np.median(stds[is_varying])
    is_outlying = (ratios > _MAX_STD_RATIO) | (ratios < 1 / _MAX_STD_RATIO)
    return int(np.count_nonzero(is_outlying)) >= _MIN_OUTLYING_COLUMNS


@dataclass
class Standardizer:
    """The affine map ``(X - mean) * factor``, fitted to give a total variance of 1.

    Attributes
    ----------
    mean : ndarray of shape (n_features,) or None
        None for wide sparse input, which is only scaled so that it stays sparse.
    factor : ndarray of shape (n_features,) or ()
        The multiplier of each column, or of all columns.
    """

    mean: FloatArray | None
    factor: FloatArray

    @classmethod
    def from_columns(cls, X: Matrix) -> Self:
        """Fit to the user's columns. If they share one scale, only the largest are scaled down."""
        if has_mixed_scales(X):
            return cls.from_table(to_dense(X))

        X = X.astype(float)
        if is_sparse(X):
            max_magnitudes = abs(sparse.csr_array(X)).max(axis=0).toarray().ravel()
            factor = _invert_clipped_scales(max_magnitudes)
            rms_row_norm = np.linalg.norm(X.data * factor[X.indices]) / X.shape[0] ** 0.5
            return cls(None, _divide_unless_zero(factor, rms_row_norm))

        stds = X.std(axis=0)
        factor = _invert_clipped_scales(stds)
        return cls(X.mean(axis=0), _divide_unless_zero(factor, np.linalg.norm(stds * factor)))

    @classmethod
    def from_table(cls, X: FloatArray, indicator_count: int = 0) -> Self:
        """Fit to columns with different units.

        The scale of a column is the geometric mean of its standard deviation and its range, so
        that a rare binary column does not produce outliers. The last ``indicator_count`` columns
        share one scale, so that the weight of a category does not depend on its cardinality.
        """
        X = X.astype(float)
        stds = X.std(axis=0)
        scales = np.sqrt(stds) * np.sqrt(np.ptp(X, axis=0))
        scales[len(scales) - indicator_count :] = _INDICATOR_SCALE

        factor = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        return cls(X.mean(axis=0), _divide_unless_zero(factor, np.linalg.norm(stds * factor)))

    @classmethod
    def from_view(cls, features: FloatArray) -> Self:
        """Fit to derived features, with one factor for all columns to preserve their geometry."""
        total_std = float(np.sqrt(features.var(axis=0).sum()))
        factor = 1 / total_std if total_std > _MIN_VIEW_STD else 0
        return cls(features.mean(axis=0), np.array(factor, dtype=features.dtype))

    @overload
    def transform(self, X: FloatArray) -> FloatArray: ...
    @overload
    def transform(self, X: SparseMatrix) -> Matrix: ...
    def transform(self, X: Matrix) -> Matrix:
        """Standardize ``X``. The result is sparse if ``mean`` is None, and dense otherwise."""
        if self.mean is None:
            rows = sparse.csr_array(X)
            scaled_data = rows.data * self.factor[rows.indices]
            return sparse.csr_array((scaled_data, rows.indices, rows.indptr), shape=rows.shape)

        standardized = to_dense(X) - self.mean
        standardized *= self.factor
        return standardized

    def to_input_units(
        self, slopes: FloatArray, intercepts: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Convert hyperplanes over the standardized columns to the same ones over the input.

        ``slopes`` has shape (n_hyperplanes, n_features) and ``intercepts`` (n_hyperplanes,).
        """
        input_slopes = slopes * self.factor
        if self.mean is None:
            return input_slopes, intercepts
        return input_slopes, intercepts - input_slopes @ self.mean


class PCAProjection:
    """The projection of standardized rows onto their leading principal axes.

    Parameters
    ----------
    X : ndarray or sparse matrix of shape (n_samples, n_features)
        The standardized sample to fit.
    n_components : int
        The maximum number of axes.
    rng : Generator
        The source of the seed of the randomized SVD.

    Attributes
    ----------
    used_columns : slice or ndarray of shape (n_used_columns,)
        The input columns that the axes refer to.
    axes : ndarray of shape (n_used_columns, n_components)
        The principal axes.
    mean : ndarray of shape (n_components,)
        The mean of the projected sample, which `transform` subtracts.
    """

    def __init__(self, X: Matrix, n_components: int, rng: np.random.Generator) -> None:
        self.used_columns: slice | IntArray = slice(None)
        if is_sparse(X):
            # Drop the empty columns, which are most columns of hashed text, but keep at least one.
            self.used_columns = np.union1d(X.indices, [0])
            X = X[:, self.used_columns]

        _, _, components = randomized_svd(
            X,
            min(n_components, *X.shape),
            n_iter=_SVD_ITERATIONS,
            random_state=rng.integers(2**31),
        )
        self.axes: FloatArray = np.ascontiguousarray(components.T)
        self.mean: FloatArray = np.mean(X @ self.axes, axis=0)

    def transform(self, X: Matrix) -> FloatArray:
        """Return the centered coordinates of ``X``, of shape (n_samples, n_components)."""
        # scipy-stubs has no overload for an index that is either a slice or an array.
        used_features = X[:, self.used_columns]  # type: ignore[index]
        return used_features @ self.axes - self.mean


def compute_whitening_matrix(centered_rows: FloatArray, shrinkage: float) -> FloatArray:
    """Return the square matrix that gives ``centered_rows`` unit variance in every direction.

    ``shrinkage`` times the mean variance is added to each variance, which limits the amplification
    of directions in which the rows hardly vary.
    """
    covariance = centered_rows.T @ centered_rows / len(centered_rows)
    variances, axes = np.linalg.eigh(covariance)
    regularized = np.maximum(variances, 0) + shrinkage * variances.mean() + _VARIANCE_EPSILON
    return axes / np.sqrt(regularized)


def normalize_rows(X: FloatArray) -> FloatArray:
    """Scale each row of ``X`` to unit Euclidean length. A row of zeros is unchanged."""
    return X / (np.linalg.norm(X, axis=1, keepdims=True) + _NORM_EPSILON)


def _invert_clipped_scales(scales: FloatArray) -> FloatArray:
    """Return the reciprocals of ``scales``, after raising the small scales to a common minimum."""
    min_scale = np.quantile(scales[scales > 0], _MIN_SCALE_QUANTILE) if scales.any() else 1
    return 1 / np.maximum(scales, min_scale)


def _divide_unless_zero(values: FloatArray, divisor: float | np.floating) -> FloatArray:
    return values if divisor == 0 else values / divisor
