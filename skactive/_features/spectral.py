"""Features that vary slowly on the nearest-neighbor graph, so that a cluster shares its labels."""

from typing import Self

import numpy as np
from scipy import sparse

from skactive._features.neighbors import (
    InvertedFileIndex,
    Neighbors,
    build_adjacency,
    find_neighbors,
)
from skactive._preprocessing.scaling import normalize_rows
from skactive._typing import FloatArray

# Parameters of the graph and its embedding. Chosen empirically.
NEIGHBOR_COUNT = 10
_MAX_EIGENVECTORS = 100
_MIN_LANDMARKS_PER_EIGENVECTOR = 4
# The weight of the edge to the farthest neighbor is about exp(-_EDGE_DECAY).
_EDGE_DECAY = 4
# Added to each degree, as a fraction of the mean degree.
_DEGREE_REGULARIZATION = 0.002
# Added to the eigenvalues of the Laplacian before they are inverted.
_EIGENVALUE_REGULARIZATION = np.float32(0.003)

# Added to the squared bandwidth, so that rounding errors do not give duplicates unequal weights.
_BANDWIDTH_EPSILON = np.float32(1e-5)

# The eigensolver's filter damps the eigenvalues from -1 to this cutoff. Chosen empirically.
_FILTER_CUTOFF = 0.7
_FILTER_DEGREE = 8
_SUBSPACE_ITERATION_COUNT = 3
# The floor on the eigenvalues of a Gram matrix, relative to the largest one.
_MIN_RELATIVE_EIGENVALUE = 1e-12


class SpectralFeatures:
    """A Laplacian eigenmap of landmarks, extended to any row by a weighted mean of its neighbors.

    Create an instance with `fit_transform`.
    """

    def __init__(self, index: InvertedFileIndex, embedding: FloatArray) -> None:
        self._index = index
        self._embedding = embedding

    @classmethod
    def fit_transform(
        cls, landmarks: FloatArray, rng: np.random.Generator
    ) -> tuple[Self, FloatArray]:
        """Fit to ``landmarks``, and return the instance and the features of the landmarks."""
        landmark_count = len(landmarks)
        indices, distances = find_neighbors(landmarks, landmarks, NEIGHBOR_COUNT + 1)

        # Each landmark is its own nearest neighbor, which the graph omits.
        adjacency = _build_graph(Neighbors(indices[:, 1:], distances[:, 1:]), landmark_count)
        index = InvertedFileIndex(landmarks, adjacency.sign(), np.random.default_rng(0))
        features = cls(index, _compute_embedding(adjacency, rng))

        # In `transform`, a row that equals a landmark has that landmark among its neighbors.
        return features, features._interpolate(Neighbors(indices[:, :-1], distances[:, :-1]))

    def transform(self, X: FloatArray) -> FloatArray:
        """Compute features of unit norm, of shape (n_samples, n_eigenvectors)."""
        return self._interpolate(self._index.find_neighbors(X, NEIGHBOR_COUNT))

    def _interpolate(self, neighbors: Neighbors) -> FloatArray:
        return normalize_rows(_build_graph(neighbors, len(self._embedding)) @ self._embedding)


def compute_leading_eigenvectors(
    matrix: sparse.csr_array, count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Approximate the ``count`` largest eigenpairs by Chebyshev-filtered subspace iteration.

    ARPACK converges slowly here, because the matrix of a graph has many eigenvalues near 1.

    Parameters
    ----------
    matrix : sparse array of shape (n, n)
        A symmetric matrix with eigenvalues in [-1, 1].
    count : int
        The number of eigenpairs.
    rng : Generator
        Draws the initial subspace.

    Returns
    -------
    eigenvalues : ndarray of shape (count,)
        In ascending order.
    eigenvectors : ndarray of shape (n, count)
        The corresponding columns.
    """
    # The map x = (2 * eigenvalue + 1 - cutoff) / (1 + cutoff) takes [-1, cutoff] to [-1, 1], where
    # Chebyshev polynomials are small. `doubled` is 2 * x in T_(k+1) = 2 * x * T_k - T_(k-1).
    identity = sparse.eye_array(matrix.shape[0], dtype=np.float32)
    doubled = (4 * matrix + 2 * (1 - _FILTER_CUTOFF) * identity) / (1 + _FILTER_CUTOFF)
    doubled = doubled.astype(np.float32).tocsr()

    basis = rng.standard_normal((matrix.shape[0], count), dtype=np.float32)
    for _ in range(_SUBSPACE_ITERATION_COUNT):
        previous = basis
        current = doubled @ basis / 2
        for _ in range(_FILTER_DEGREE - 1):
            previous, current = current, doubled @ current - previous
        basis = _orthonormalize(current.astype(float)).astype(np.float32)

    # The Rayleigh-Ritz step.
    eigenvalues, rotation = np.linalg.eigh(basis.T @ (matrix @ basis))
    return eigenvalues, basis @ rotation


def _orthonormalize(vectors: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the columns, computed from their Gram matrix."""
    eigenvalues, axes = np.linalg.eigh(vectors.T @ vectors)
    eigenvalues = np.maximum(eigenvalues, _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])
    return vectors @ (axes / np.sqrt(eigenvalues))


def _build_graph(neighbors: Neighbors, landmark_count: int) -> sparse.csr_array:
    """Build Gaussian edge weights, whose bandwidth is the distance to the farthest neighbor."""
    squared_bandwidths = neighbors.distances[:, -1:] + _BANDWIDTH_EPSILON
    weights = np.exp(-_EDGE_DECAY * neighbors.distances / squared_bandwidths)
    return build_adjacency(neighbors.indices, weights, landmark_count)


def _compute_embedding(adjacency: sparse.csr_array, rng: np.random.Generator) -> FloatArray:
    """Compute the smoothest eigenvectors of the Laplacian, each divided by its eigenvalue."""
    symmetric = (adjacency + adjacency.T) / 2
    degrees = symmetric.sum(axis=1)
    scaling = sparse.diags_array((degrees + _DEGREE_REGULARIZATION * degrees.mean()) ** -0.5)

    normalized = scaling @ symmetric @ scaling
    count = min(_MAX_EIGENVECTORS, len(degrees) // _MIN_LANDMARKS_PER_EIGENVECTOR)
    eigenvalues, eigenvectors = compute_leading_eigenvectors(normalized, count, rng)

    laplacian_eigenvalues = np.maximum(1 - eigenvalues, 0)
    return scaling @ eigenvectors / (laplacian_eigenvalues + _EIGENVALUE_REGULARIZATION)
