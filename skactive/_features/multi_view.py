"""Several views of one matrix, all learned from unlabeled rows.

The kernel later weights the views according to the labels.
"""

from typing import NamedTuple

import numpy as np

from skactive._data.containers import is_sparse, to_dense
from skactive._features.diffusion import DiffusionMap
from skactive._features.kernel_priors import build_table_priors, build_wide_priors
from skactive._features.mixtures import MixtureFeatures
from skactive._features.neighbors import find_neighbors
from skactive._features.quantiles import PiecewiseLinearEncoder
from skactive._features.spectral import SpectralFeatures
from skactive._features.view_set import ViewName, ViewSet
from skactive._preprocessing.scaling import (
    PCAProjection,
    Standardizer,
    compute_whitening_matrix,
    has_mixed_scales,
    normalize_rows,
)
from skactive._typing import FloatArray, Matrix

# The views that depend on neighbors or clusters. They take most of the time of `transform`.
CLUSTER_VIEWS = (ViewName.WHITENED, ViewName.GRAPH, ViewName.MIXTURES, ViewName.DIFFUSION)

# Sample sizes, in rows. Chosen empirically.
MAX_FIT_ROWS = 4000
_MAX_MIXTURE_ROWS = 2000
_MIN_ROWS_FOR_CLUSTER_VIEWS = 30
# A larger sample gives views in single precision. That is twice as fast, but the score of a row
# then varies by about 1e-6 with its position in a batch.
_MAX_DOUBLE_PRECISION_ROWS = 400

# With more columns, a few hundred labels cannot determine a relevance for each. Heuristic.
_MAX_COLUMNS_WITH_RELEVANCE = 1024
# Dense input with more columns is replaced by its principal components. Heuristic.
_MAX_UNPROJECTED_COLUMNS = 1024
# Principal components of wide input. Chosen empirically.
_DENSE_COMPONENT_COUNT = 200
_DIRECTION_COMPONENT_COUNT = 50
# Standardized values are clipped to this magnitude, which limits the effect of outliers.
_MAX_STANDARDIZED_VALUE = 100

# Parameters of the local whitening. Chosen empirically.
_WHITENING_NEIGHBOR_COUNT = 5
_WHITENING_SHRINKAGE = 0.1
# The weight of the squared Euclidean distance that the graph adds to the whitened one.
_GRAPH_EUCLIDEAN_WEIGHT = 0.25
# The floor on a squared norm, to avoid division by zero.
_MIN_SQUARED_NORM = 1e-12


class _BaseFeatures(NamedTuple):
    """The inexpensive features of some rows, from which the cluster views are computed."""

    columns: Matrix
    ranks: FloatArray
    # The coordinates in which neighbors and mixtures are found.
    cluster_input: FloatArray
    # The coordinates to which the local whitening applies.
    whitening_input: FloatArray


class MultiViewTransformer:
    """The views of one matrix for ``hypotheses="auto"``. `ViewName` describes them.

    Parameters
    ----------
    sample : matrix of shape (n_samples, n_features)
        Unlabeled rows in random order, without missing values.
    rng : Generator
        The source of randomness for fitting.

    Attributes
    ----------
    dtype : type
        The floating-point type of the views.
    priors : list of KernelPrior
        The candidate priors for a kernel on the views.
    """

    def __init__(self, sample: Matrix, rng: np.random.Generator) -> None:
        n_samples, n_features = sample.shape
        self.dtype = np.float32 if n_samples > _MAX_DOUBLE_PRECISION_ROWS else np.float64
        self._standardizer = Standardizer.from_columns(sample)

        # The rank of a single pixel or word is uninformative, so wide input is projected instead.
        self._encoder: PCAProjection | PiecewiseLinearEncoder
        if n_features > _MAX_COLUMNS_WITH_RELEVANCE or not has_mixed_scales(sample):
            scaled = self.scale_features(sample)
            count = _DIRECTION_COMPONENT_COUNT if is_sparse(scaled) else _DENSE_COMPONENT_COUNT
            self._encoder = PCAProjection(scaled, count, rng)
        else:
            self._encoder = PiecewiseLinearEncoder(to_dense(sample))

        base = self._compute_base_features(sample)
        views = {ViewName.COLUMNS: base.columns, ViewName.RANKS: base.ranks}
        self._has_cluster_views = n_samples >= _MIN_ROWS_FOR_CLUSTER_VIEWS
        if self._has_cluster_views:
            views |= self._fit_cluster_views(base, rng)

        self._view_standardizers = {
            name: Standardizer.from_view(view)
            for name, view in views.items()
            if not is_sparse(view)
        }
        if isinstance(self._encoder, PCAProjection):
            self.priors = build_wide_priors(views)
        else:
            self.priors = build_table_priors(views, self._encoder)

    def transform(self, X: Matrix, include_cluster_views: bool = True) -> ViewSet:
        """Compute the views of ``X``. Each dense view is centered and has a total variance of 1."""
        base = self._compute_base_features(X)
        views = {ViewName.COLUMNS: base.columns, ViewName.RANKS: base.ranks}
        if include_cluster_views and self._has_cluster_views:
            views |= self._compute_cluster_views(base)

        for name, standardizer in self._view_standardizers.items():
            if name in views:
                views[name] = standardizer.transform(views[name])
        return ViewSet(views)

    def scale_features(self, X: Matrix) -> Matrix:
        """Standardize the columns of ``X``, and convert them to `dtype`."""
        scaled = self._standardizer.transform(X)
        if not is_sparse(scaled):
            scaled = np.clip(scaled, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)
        return scaled.astype(self.dtype)

    def _compute_base_features(self, X: Matrix) -> _BaseFeatures:
        scaled = self.scale_features(X)
        if isinstance(self._encoder, PiecewiseLinearEncoder):
            columns = to_dense(scaled)
            ranks = self._encoder.transform(to_dense(X), self.dtype)
            return _BaseFeatures(columns, ranks, cluster_input=columns, whitening_input=columns)

        projected = self._encoder.transform(scaled)
        directions = normalize_rows(projected[:, :_DIRECTION_COMPONENT_COUNT])
        keeps_columns = is_sparse(scaled) or scaled.shape[1] <= _MAX_UNPROJECTED_COLUMNS
        return _BaseFeatures(
            columns=scaled if keeps_columns else projected,
            ranks=directions,
            cluster_input=directions,
            whitening_input=directions if is_sparse(scaled) else projected,
        )

    def _fit_cluster_views(
        self, base: _BaseFeatures, rng: np.random.Generator
    ) -> dict[ViewName, Matrix]:
        """Fit the transforms of the cluster views, and return those views of the sample."""
        self._whitening = _fit_local_whitening(base)
        whitened = base.whitening_input @ self._whitening

        # The whitened and the Euclidean metric are both diagonal in the whitened axes, so their
        # weighted sum is a rescaling of those axes.
        squared_norms = np.maximum(np.sum(self._whitening**2, axis=0), _MIN_SQUARED_NORM)
        self._graph_scale = np.sqrt(1 + _GRAPH_EUCLIDEAN_WEIGHT / squared_norms)
        graph_input = self._compute_graph_input(base, whitened)
        self._spectral, graph_view = SpectralFeatures.fit_transform(graph_input, rng)

        self._mixtures = MixtureFeatures(base.cluster_input[:_MAX_MIXTURE_ROWS], rng)
        views: dict[ViewName, Matrix] = {
            ViewName.WHITENED: whitened,
            ViewName.GRAPH: graph_view,
            ViewName.MIXTURES: self._mixtures.transform(base.cluster_input),
        }

        if is_sparse(base.columns):
            self._diffusion, diffusion_view = DiffusionMap.fit_transform(base.columns, rng)
            views[ViewName.DIFFUSION] = diffusion_view
        return views

    def _compute_cluster_views(self, base: _BaseFeatures) -> dict[ViewName, Matrix]:
        whitened = base.whitening_input @ self._whitening
        views: dict[ViewName, Matrix] = {
            ViewName.WHITENED: whitened,
            ViewName.GRAPH: self._spectral.transform(self._compute_graph_input(base, whitened)),
            ViewName.MIXTURES: self._mixtures.transform(base.cluster_input),
        }
        if is_sparse(base.columns):
            views[ViewName.DIFFUSION] = self._diffusion.transform(base.columns)
        return views

    def _compute_graph_input(self, base: _BaseFeatures, whitened: FloatArray) -> FloatArray:
        if isinstance(self._encoder, PCAProjection):
            return base.cluster_input
        return whitened * self._graph_scale


def _fit_local_whitening(base: _BaseFeatures) -> FloatArray:
    """Return the matrix that whitens the differences between neighboring rows.

    The directions in which neighbors differ are mostly within-class noise, so they are shrunk.
    """
    X = base.whitening_input
    neighbors = find_neighbors(
        base.cluster_input, base.cluster_input, _WHITENING_NEIGHBOR_COUNT + 1
    )
    # Each row is its own nearest neighbor.
    differences = X[:, None] - X[neighbors.indices[:, 1:]]

    matrix = compute_whitening_matrix(differences.reshape(-1, X.shape[1]), _WHITENING_SHRINKAGE)
    matrix *= Standardizer.from_view(X @ matrix).factor
    return matrix
