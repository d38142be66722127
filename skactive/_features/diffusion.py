"""A random-walk embedding of sparse rows, in which texts without a common word can be similar."""

from typing import Self

import numpy as np
from scipy import linalg, sparse
from sklearn.preprocessing import normalize

from skactive._data.containers import iter_batches, to_dense
from skactive._features.neighbors import (
    DISTANCE_BATCH_SIZE,
    build_adjacency,
    concatenate_neighbors,
    find_smallest,
)
from skactive._features.spectral import NEIGHBOR_COUNT
from skactive._preprocessing.scaling import normalize_rows
from skactive._typing import FloatArray, SparseMatrix

# Heuristic: several dimensions for each of about 100 topics.
_MAX_DIMENSIONS = 300
# Iterations of the randomized range finder. Chosen empirically.
_POWER_ITERATION_COUNT = 3
# For a term that occurs in a larger fraction of the rows, a dense product is faster. Heuristic.
_FREQUENT_TERM_FRACTION = 0.05
# A neighbor with at least this cosine similarity is the row itself or a duplicate. It gets no
# edge, since landmarks would otherwise be embedded differently from new rows.
_DUPLICATE_SIMILARITY = 0.9999
# Added to a norm to avoid division by zero.
_NORM_EPSILON = 1e-12


class DiffusionMap:
    """An embedding of each row by the distribution of short random walks that start from it.

    Create an instance with `fit_transform`.
    """

    def __init__(self, graph: "_CosineGraph", embedding: FloatArray) -> None:
        self._graph = graph
        self._embedding = embedding

    @classmethod
    def fit_transform(
        cls, landmarks: SparseMatrix, rng: np.random.Generator
    ) -> tuple[Self, FloatArray]:
        """Fit to ``landmarks``, and return the instance and the features of the landmarks."""
        graph = _CosineGraph(landmarks)
        adjacency = graph.build_edges(landmarks)
        transition = normalize(adjacency + adjacency.T, "l1")

        dimension_count = min(_MAX_DIMENSIONS, landmarks.shape[0])
        embedding = _embed_random_walks(transition, dimension_count, rng)
        return cls(graph, embedding), normalize_rows(adjacency @ embedding)

    def transform(self, X: SparseMatrix) -> FloatArray:
        """Compute features of shape (n_samples, n_dimensions), with norm 1 or 0."""
        return normalize_rows(self._graph.build_edges(X) @ self._embedding)


class _CosineGraph:
    """Connects rows to the landmarks with the highest cosine similarity.

    The similarity is computed on the sparse rows, since a projection would lose the rare terms.
    """

    def __init__(self, landmarks: SparseMatrix) -> None:
        self._landmark_count = landmarks.shape[0]
        terms, document_counts = np.unique(landmarks.indices, return_counts=True)
        is_frequent = document_counts > _FREQUENT_TERM_FRACTION * self._landmark_count
        self._frequent_terms = terms[is_frequent]
        self._rare_terms = terms[~is_frequent]

        # The landmarks are negated, so that the most similar one has the smallest product.
        negated = -normalize(landmarks)
        self._frequent_weights = to_dense(negated[:, self._frequent_terms].T)
        self._rare_weights = negated[:, self._rare_terms].T.tocsr()

    def build_edges(self, X: SparseMatrix) -> sparse.csr_array:
        """Return squared similarities to the neighbors, of shape (n_samples, n_landmarks)."""
        X = normalize(X)
        frequent_batches = iter_batches(X[:, self._frequent_terms], DISTANCE_BATCH_SIZE)
        rare_batches = iter_batches(X[:, self._rare_terms], DISTANCE_BATCH_SIZE)

        results = []
        for frequent, rare in zip(frequent_batches, rare_batches, strict=True):
            frequent_products = to_dense(frequent) @ self._frequent_weights
            rare_products = to_dense(rare @ self._rare_weights)
            results.append(find_smallest(frequent_products + rare_products, NEIGHBOR_COUNT + 1))
        neighbors = concatenate_neighbors(results)

        similarities = -neighbors.distances
        weights = np.where(similarities < _DUPLICATE_SIMILARITY, similarities**2, 0)
        return build_adjacency(neighbors.indices, weights, self._landmark_count)


def _embed_random_walks(
    transition: sparse.csr_array, dimension_count: int, rng: np.random.Generator
) -> FloatArray:
    """Project the normalized rows of ``P**2 + P**3`` onto their leading principal axes.

    ``P`` is ``transition``. The sum is a dense matrix, so it is only applied to vectors and never
    formed, as in Halko, Martinsson and Tropp (2011).
    """
    dtype = transition.dtype
    random_axes = rng.standard_normal((transition.shape[0], dimension_count)).astype(dtype)
    projected = _apply_random_walks(transition, random_axes)

    # A Gaussian random projection preserves norms, up to the factor sqrt(dimension_count).
    projected_norms = np.linalg.norm(projected, axis=1, keepdims=True) + _NORM_EPSILON
    inverse_norms = (np.sqrt(dimension_count) / projected_norms).astype(dtype)

    transposed = transition.T.tocsr()
    for _ in range(_POWER_ITERATION_COUNT):
        back_projected = _apply_random_walks(transposed, inverse_norms**2 * projected)
        axes, _ = linalg.qr(back_projected, mode="economic")
        projected = _apply_random_walks(transition, axes)
    return inverse_norms * projected


def _apply_random_walks(P: sparse.csr_array, vectors: FloatArray) -> FloatArray:
    """Compute ``(P @ P + P @ P @ P) @ vectors``."""
    return P @ (P @ (vectors + P @ vectors))
