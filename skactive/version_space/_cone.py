"""The published margin-based schedules (Wang and Singh 2016; Balcan, Broder and Zhang 2007).

With ``T`` labels in ``d`` dimensions, there are ``E`` rounds of ``T / E`` labels. Round ``k``
queries rows with ``|w_(k-1) . x| <= b_(k-1)``, and ``w_k`` minimizes their error among the unit
vectors within the angle ``beta_(k-1)`` of ``w_(k-1)``. The first round is unrestricted.
"""

from dataclasses import dataclass
from math import ceil, log2, pi, sqrt
from typing import Literal

import numpy as np

from skactive._data.containers import is_sparse, iter_batches, to_dense
from skactive._features.pool_features import SEED_LIMIT, PoolFeatures
from skactive._features.table_views import LinearViewTransformer
from skactive._preprocessing.scaling import (
    PCAProjection,
    Standardizer,
    compute_whitening_matrix,
    normalize_rows,
)
from skactive._preprocessing.table_vectorizer import Vectorizer
from skactive._typing import FloatArray, Matrix, Preprocessor, TableLike

# The largest dimension of the sphere, not counting the intercept. Chosen empirically.
_MAX_DIMENSIONS = 50
# The number of `PoolFeatures` for hypotheses="auto". Chosen empirically.
_POOL_FEATURE_COUNT = 200
# The shrinkage of the whitening, chosen empirically. Most `PoolFeatures` have a tiny variance, and
# whitening them fully would add more noise than the few labels of a round can overcome.
_WHITENING_SHRINKAGE = {"linear": 0.01, "auto": 10.0}

# Rows are on the unit sphere if their norms are within this tolerance of 1.
_NORM_TOLERANCE = 1e-3
# They are centered if the norm of their mean is below this multiple of 1 / sqrt(n_samples), which
# is its root mean square for a centered distribution on the sphere.
_MAX_MEAN_STANDARD_ERRORS = 3


def count_rounds(T: int) -> int:
    """Return the number of rounds for ``T`` labels: ``E = ceil(log2(T) / 2)``, but at least 1."""
    if T <= 1:
        return 1
    return ceil(log2(T) / 2)


def cone_angle(k: int, alpha: float | None) -> float:
    """Return the angle ``beta_k`` after round ``k``, in radians.

    If the noise exponent ``alpha`` is None, ``beta_k = pi * 2**-k`` (Wang and Singh). Otherwise
    ``beta_k = 2**(alpha - 1) * beta_(k-1)`` with ``beta_0 = pi`` (Balcan, Broder and Zhang).
    """
    if alpha is None:
        return pi * 2.0**-k
    return pi * 2.0 ** (k * (alpha - 1))


def band_width(beta_k: float, E: int, d: int) -> float:
    """Return the half-width of the band after round ``k``: ``b_k = 2 * beta_k * sqrt(2E / d)``."""
    return 2 * beta_k * sqrt(2 * E / d)


class UnitSphereTransform:
    """A map to the setting of the papers, in which rows are centered and on the unit sphere.

    Rows that already satisfy this are unchanged. Others are standardized, or replaced by their
    `PoolFeatures`, and are then projected, whitened, given an intercept column and normalized.

    Parameters
    ----------
    sample : table-like
        The preprocessed rows to which the map is fitted.
    hypotheses : {"auto", "linear"}
        Whether to use `PoolFeatures` or the standardized columns.
    preprocess : callable
        Converts the rows that a user passes to those that `transform` takes.
    rng : Generator
        The source of randomness for fitting.
    """

    def __init__(
        self,
        sample: TableLike,
        hypotheses: Literal["auto", "linear"],
        preprocess: Preprocessor,
        rng: np.random.Generator,
    ) -> None:
        self.preprocess = preprocess
        self._views = LinearViewTransformer(sample, rng)
        # Numeric columns must be on the scale of any text or rare categories beside them. Alone,
        # they stay unscaled here, since they may already be on the sphere.
        self._scales_blocks = len(self._views.view_names) > 1

        X = self._convert_to_matrix(sample)
        self._is_identity = _is_centered_on_sphere(X)
        if self._is_identity:
            return

        self._feature_map: PoolFeatures | Standardizer
        if hypotheses == "auto":
            seed = int(rng.integers(SEED_LIMIT))
            self._feature_map = PoolFeatures(_POOL_FEATURE_COUNT, random_state=seed).fit(X)
        else:
            self._feature_map = Standardizer.from_columns(X)

        features = self._feature_map.transform(X)
        self._projection = PCAProjection(features, _MAX_DIMENSIONS, rng)
        self._whitening = compute_whitening_matrix(
            self._projection.transform(features), _WHITENING_SHRINKAGE[hypotheses]
        )

    @property
    def vectorizer(self) -> Vectorizer:
        """The vectorizer that converts the rows to numeric features."""
        return self._views.vectorizer

    def transform(self, rows: TableLike) -> FloatArray:
        """Map preprocessed rows to unit vectors, of shape (n_samples, d)."""
        X = self._convert_to_matrix(rows)
        if self._is_identity:
            return to_dense(X)

        whitened = self._projection.transform(self._feature_map.transform(X)) @ self._whitening
        return normalize_rows(np.column_stack([whitened, np.ones(len(whitened))]))

    def compute_hyperplane(self, separator: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Express the boundary of a separator on the sphere in the vectorizer's features.

        This requires ``hypotheses="linear"``. It returns the slopes, of shape (1, n_features), and
        the intercept, of shape (1,).
        """
        if self._is_identity:
            return separator[None], np.zeros(1)

        standardizer = self._feature_map
        assert isinstance(standardizer, Standardizer)
        projection = self._projection

        # Undo the steps of `transform` in reverse order. Normalization does not move the boundary.
        component_slopes = self._whitening @ separator[:-1]
        scaled_slopes = np.zeros((1, len(standardizer.factor)))
        scaled_slopes[0, projection.used_columns] = projection.axes @ component_slopes
        scaled_intercept = separator[-1:] - projection.mean @ component_slopes

        slopes, intercept = standardizer.to_input_units(scaled_slopes, scaled_intercept)
        if self._scales_blocks:
            return self._views.to_input_units(slopes, intercept)
        return slopes, intercept

    def _convert_to_matrix(self, rows: TableLike) -> Matrix:
        if self._scales_blocks:
            return self._views.scale_features(rows)
        return self._views.encode_features(rows)


@dataclass(frozen=True, repr=False, eq=False)
class Cone:
    """The separators within ``angle`` of ``centre``: the version space of a published schedule.

    The disagreement region is the band of rows ``x`` with ``|centre . x| <= band``, where ``x`` has
    been mapped to the unit sphere.

    Attributes
    ----------
    centre : ndarray of shape (d,)
        The current separator ``w_k``, a unit vector.
    angle : float
        The half-angle ``beta_k`` of the cone, in radians.
    band : float
        The half-width ``b_k`` of the band, times ``C0`` if that is given.
    """

    sphere: UnitSphereTransform
    centre: FloatArray
    angle: float
    band: float

    def __repr__(self) -> str:
        return f"Cone(angle={np.degrees(self.angle):.1f} degrees, band={self.band:.3g})"

    def disagreement(self, X: TableLike) -> FloatArray:
        """Indicate which rows are inside the band.

        Parameters
        ----------
        X : table-like of length n_samples
            Rows in any form that the estimator's ``predict`` accepts.

        Returns
        -------
        disagreement : ndarray of shape (n_samples,)
            1 inside the band, and 0 outside it.
        """
        margins = self.compute_margins(self.sphere.preprocess(X))
        return (np.abs(margins) <= self.band).astype(float)

    def compute_margins(self, rows: TableLike) -> FloatArray:
        """Compute the signed margin ``centre . x`` of each preprocessed row."""
        return np.concatenate(
            [self.sphere.transform(batch) @ self.centre for batch in iter_batches(rows)]
        )


def _is_centered_on_sphere(X: Matrix) -> bool:
    if is_sparse(X):
        return False
    if not np.allclose(np.linalg.norm(X, axis=1), 1, atol=_NORM_TOLERANCE):
        return False
    return bool(np.linalg.norm(X.mean(axis=0)) < _MAX_MEAN_STANDARD_ERRORS / sqrt(len(X)))
