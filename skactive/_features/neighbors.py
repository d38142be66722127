"""Exact and approximate search for the nearest landmarks of each row."""

from collections.abc import Sequence
from functools import cached_property
from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skactive._data.containers import iter_batches
from skactive._features.kernel import compute_squared_norms
from skactive._typing import FloatArray, IntArray
from skactive._utils.pickling import get_state_without_caches

# Rows per batch. Heuristic: their distances to all landmarks fit in the CPU cache.
DISTANCE_BATCH_SIZE = 256

# The largest number of columns per group in `find_smallest`. Chosen empirically.
_MAX_GROUP_SIZE = 16

# Parameters of the inverted file. Chosen empirically.
_CELL_COUNT = 16
_MIN_CANDIDATES_PER_CELL = 1024
_KMEANS_ITERATION_COUNT = 4
# The weight of a path of two edges, relative to one edge, in the ranking of a cell's candidates.
_SECOND_HOP_WEIGHT = 0.01


class Neighbors(NamedTuple):
    """The nearest landmarks of each row, nearest first. Both arrays have shape (n_samples, k)."""

    indices: IntArray
    distances: FloatArray


class InvertedFileIndex:
    """An approximate nearest-neighbor index (Jégou, Douze and Schmid 2011).

    K-means divides the landmarks into cells, and a query is compared with the candidates of its
    nearest cell only. These are the cell's own landmarks, followed by their neighbors in the graph.

    Parameters
    ----------
    landmarks : ndarray of shape (n_landmarks, n_features)
        The rows to search among.
    adjacency : sparse array of shape (n_landmarks, n_landmarks)
        The unweighted nearest-neighbor graph of the landmarks.
    rng : Generator
        Selects the initial centroids.
    """

    def __init__(
        self, landmarks: FloatArray, adjacency: sparse.csr_array, rng: np.random.Generator
    ) -> None:
        self._landmarks = _augment_landmarks(landmarks)
        if len(landmarks) < 2 * _MIN_CANDIDATES_PER_CELL:
            # A single cell with all landmarks makes the search exact.
            self._centroids = _augment_landmarks(landmarks[:1])
            self._candidate_indices: IntArray = np.arange(len(landmarks))[None]
        else:
            self._centroids = _augment_landmarks(_fit_centroids(landmarks, rng))
            distances = _augment_queries(landmarks) @ self._centroids
            self._candidate_indices = _select_candidates(distances, adjacency)

    def __getstate__(self) -> dict[str, object]:
        return get_state_without_caches(self)

    def find_neighbors(self, X: FloatArray, k: int) -> Neighbors:
        """Find the ``k`` nearest candidates of each row, and their squared distances."""
        queries = _augment_queries(X).astype(self._landmarks.dtype, copy=False)
        cells = (queries @ self._centroids).argmin(axis=1)

        indices = np.empty((len(X), k), dtype=int)
        distances = np.empty((len(X), k), dtype=queries.dtype)
        for cell in np.unique(cells):
            positions = np.flatnonzero(cells == cell)
            neighbors = _search_exhaustively(queries[positions], self._candidates[cell], k)
            indices[positions] = self._candidate_indices[cell][neighbors.indices]
            distances[positions] = neighbors.distances
        return Neighbors(indices, distances)

    @cached_property
    def _candidates(self) -> list[FloatArray]:
        """The augmented candidates of each cell."""
        return [self._landmarks[:, indices] for indices in self._candidate_indices]


def find_neighbors(X: FloatArray, landmarks: FloatArray, k: int) -> Neighbors:
    """Find the exact ``k`` nearest landmarks of each row, and their squared distances."""
    augmented_landmarks = _augment_landmarks(landmarks).astype(X.dtype)
    return _search_exhaustively(_augment_queries(X), augmented_landmarks, k)


def find_smallest(distances: FloatArray, k: int) -> Neighbors:
    """Find the ``k`` smallest entries in each row of a matrix of distances.

    The columns are divided into groups of equal size. The result lies in the ``k`` groups with the
    smallest minima or in the remaining columns, so only those are sorted.
    """
    row_count, column_count = distances.shape
    # A size near sqrt(column_count / k) balances the two sorts. Round it down to a power of 2.
    balanced_size = isqrt(column_count // k)
    group_size = min(1 << (balanced_size.bit_length() - 1), _MAX_GROUP_SIZE)
    group_count = column_count // group_size
    grouped_count = group_count * group_size

    # Group g consists of the columns g, g + group_count, g + 2 * group_count, and so on.
    groups = distances[:, :grouped_count].reshape(row_count, group_size, group_count)
    best_groups = _argsort_smallest(groups.min(axis=1), k)
    member_offsets = group_count * np.arange(group_size)
    candidates = (best_groups[:, None] + member_offsets[:, None]).reshape(row_count, -1)
    if grouped_count < column_count:
        remaining_columns = np.tile(np.arange(grouped_count, column_count), (row_count, 1))
        candidates = np.column_stack([candidates, remaining_columns])

    row_indices = np.arange(row_count)[:, None]
    flat_offsets = row_indices * column_count
    best_candidates = _argsort_smallest(distances.take(candidates + flat_offsets), k)
    indices = candidates[row_indices, best_candidates]
    return Neighbors(indices, distances.take(indices + flat_offsets))


def concatenate_neighbors(parts: Sequence[Neighbors]) -> Neighbors:
    """Concatenate the results for consecutive batches of rows."""
    indices = np.concatenate([part.indices for part in parts])
    distances = np.concatenate([part.distances for part in parts])
    return Neighbors(indices, distances)


def build_adjacency(
    indices: IntArray, weights: FloatArray, landmark_count: int
) -> sparse.csr_array:
    """Build the sparse matrix whose row ``i`` has ``weights[i]`` in the columns ``indices[i]``."""
    row_count, k = indices.shape
    indptr = np.arange(0, weights.size + 1, k)
    return sparse.csr_array(
        (weights.ravel(), indices.ravel(), indptr), shape=(row_count, landmark_count)
    )


def _argsort_smallest(values: FloatArray, k: int) -> IntArray:
    """Return the column indices of each row's ``k`` smallest values, and overwrite ``values``.

    The lowest mantissa bits of each value are replaced by its column index, so that a plain sort
    gives the indices. Values that differ only in those bits may be in the wrong order. With
    ``np.argpartition``, an estimator's ``predict`` took about 18% longer on 20,000 rows of 64
    columns.
    """
    column_count = values.shape[1]
    index_mask = (1 << column_count.bit_length()) - 1
    bits = values.view(f"i{values.itemsize}")
    bits &= ~index_mask
    bits |= np.arange(column_count, dtype=bits.dtype)
    values.sort()
    return bits[:, :k] & index_mask


def _search_exhaustively(queries: FloatArray, landmarks: FloatArray, k: int) -> Neighbors:
    """Find the nearest of the augmented ``landmarks`` for each of the augmented ``queries``."""
    batches = iter_batches(queries, DISTANCE_BATCH_SIZE)
    neighbors = concatenate_neighbors([find_smallest(batch @ landmarks, k) for batch in batches])
    # Rounding can make a squared distance negative.
    return Neighbors(neighbors.indices, np.maximum(neighbors.distances, 0))


def _fit_centroids(landmarks: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Run Lloyd's k-means algorithm, and return centroids of shape (n_cells, n_features)."""
    queries = _augment_queries(landmarks)
    centroids = landmarks[rng.choice(len(landmarks), _CELL_COUNT, replace=False)]
    for _ in range(_KMEANS_ITERATION_COUNT):
        membership = _assign_to_cells(queries @ _augment_landmarks(centroids))
        cell_sizes = np.maximum(membership.sum(axis=1, keepdims=True), 1)
        centroids = membership @ landmarks / cell_sizes
    return centroids


def _assign_to_cells(distances: FloatArray) -> FloatArray:
    """Convert distances of shape (n_landmarks, n_cells) to one-hot columns of the nearest cell."""
    is_member = distances.argmin(axis=1) == np.arange(_CELL_COUNT)[:, None]
    return is_member.astype(distances.dtype)


def _select_candidates(distances: FloatArray, adjacency: sparse.csr_array) -> IntArray:
    """Return the sorted indices of each cell's candidates, of shape (n_cells, n_candidates)."""
    membership = _assign_to_cells(distances)
    path_counts = membership + membership @ adjacency
    path_counts += _SECOND_HOP_WEIGHT * (path_counts @ adjacency)

    # Rank by membership, then by the paths from the members, then by distance to the centroid.
    ranking = np.lexsort((distances.T, -path_counts, -membership))
    candidate_count = int(max(_MIN_CANDIDATES_PER_CELL, membership.sum(axis=1).max()))
    return np.sort(ranking[:, :candidate_count])


def _augment_queries(X: FloatArray) -> FloatArray:
    """Return the rows ``(x, |x|**2, 1)``. See `_augment_landmarks`."""
    return np.column_stack([X, compute_squared_norms(X), np.ones(len(X), X.dtype)])


def _augment_landmarks(X: FloatArray) -> FloatArray:
    """Return the columns ``(-2 * x, 1, |x|**2)``.

    The product of augmented queries and augmented landmarks is their matrix of squared distances.
    """
    return np.vstack([-2 * X.T, np.ones(len(X), X.dtype), compute_squared_norms(X)])
