"""Nystroem features: the coordinates of the training rows in a low-rank basis of a kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack

from skactive._data.containers import get_batch_slices, get_spaced_indices
from skactive._features.kernel import Kernel
from skactive._features.view_set import ViewSet
from skactive._typing import FloatArray, IntArray

# Limit on rows times rank for cached features. A fit holds a few arrays of this size (96 MB each).
MAX_CACHED_VALUES = 12_000_000

# Rows per block when the features are not cached. Heuristic.
_BLOCK_ROWS = 2000

# This many rows per dimension nearly always span the feature space of a linear kernel. Heuristic.
_CANDIDATES_PER_DIMENSION = 3

# The rank tolerance is sqrt(eps) times the mean of the kernel's diagonal, divided by this value.
# Heuristic.
_TOLERANCE_DIVISOR = 10


@dataclass(frozen=True, eq=False)
class NystroemFeatures:
    """The matrix ``kernel(rows, basis) @ transform``, either cached or computed in blocks.

    Attributes
    ----------
    kernel : Kernel
    rows : ViewSet
        The training rows.
    n_samples : int
        The number of training rows.
    basis : ViewSet
        The ``rank`` training rows that span the feature space.
    transform : ndarray of shape (rank, rank)
        The matrix that makes the basis orthonormal.
    dtype : numpy.dtype
        The floating-point type of the kernel's values.
    cached_values : ndarray of shape (n_samples, rank) or None
        None if the matrix has more than `MAX_CACHED_VALUES` entries.
    """

    kernel: Kernel
    rows: ViewSet
    n_samples: int
    basis: ViewSet
    transform: FloatArray
    dtype: np.dtype
    cached_values: FloatArray | None

    @property
    def rank(self) -> int:
        """The number of features."""
        return len(self.transform)

    @property
    def is_cached(self) -> bool:
        """Whether the whole matrix is in memory."""
        return self.cached_values is not None

    def get_rows(self, indices: slice | IntArray = slice(None)) -> FloatArray:
        """Return the features of the rows at ``indices``, computing them if they are not cached."""
        if self.cached_values is not None:
            return self.cached_values[indices]
        return self.kernel(self.rows.select(indices), self.basis) @ self.transform

    def iter_blocks(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield consecutive slices of the rows, each with its features."""
        block_rows = self.n_samples if self.is_cached else _BLOCK_ROWS
        for block in get_batch_slices(range(self.n_samples), block_rows):
            yield block, self.get_rows(block)

    def multiply(self, matrix: FloatArray) -> Self:
        """Return the features times ``matrix``.

        Use only `get_rows` and `iter_blocks` of the result: if it is cached, its `transform` does
        not include ``matrix``.
        """
        if self.cached_values is None:
            return replace(self, transform=self.transform @ matrix)
        return replace(self, cached_values=self.cached_values @ matrix)

    def compute_max_residual(self) -> float:
        """Return the largest squared distance of a row from the span of the basis."""
        squared_norms = [np.einsum("ij,ij->i", values, values) for _, values in self.iter_blocks()]
        return float(
            np.max(self.kernel.compute_diagonal(self.rows) - np.concatenate(squared_norms))
        )


def fit_nystroem_features(
    kernel: Kernel, rows: ViewSet, n_samples: int, max_rank: int
) -> NystroemFeatures:
    """Select a basis of at most ``max_rank`` of the ``rows``, and return their features in it."""
    max_candidates = min(n_samples, max_rank)

    # Try a few candidates first, and use all of them only if those do not span every row.
    candidate_count = _CANDIDATES_PER_DIMENSION * kernel.count_dimensions(rows.select(slice(1)))
    if candidate_count < max_candidates:
        features, tolerance = _fit_to_candidates(kernel, rows, n_samples, int(candidate_count))
        if features.compute_max_residual() <= tolerance:
            return features

    features, _ = _fit_to_candidates(kernel, rows, n_samples, max_candidates)
    return features


def _fit_to_candidates(
    kernel: Kernel, rows: ViewSet, n_samples: int, candidate_count: int
) -> tuple[NystroemFeatures, float]:
    """Select a basis by pivoted Cholesky factorization; return the features and rank tolerance."""
    candidates = rows.select(get_spaced_indices(n_samples, candidate_count))
    gram = kernel(candidates, candidates)
    tolerance = np.sqrt(np.finfo(gram.dtype).eps) * np.diag(gram).mean() / _TOLERANCE_DIVISOR

    factor, pivots, rank, _ = lapack.dpstrf(gram, tol=tolerance, lower=True)
    # LAPACK counts from 1.
    basis_indices = pivots[:rank] - 1
    basis = candidates.select(basis_indices)
    inverse_factor, _ = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=True)
    transform = inverse_factor.T

    if n_samples * rank > MAX_CACHED_VALUES:
        values = None
    elif candidate_count == n_samples:
        values = gram[:, basis_indices] @ transform
    else:
        values = kernel(rows.select(slice(None)), basis) @ transform
    features = NystroemFeatures(kernel, rows, n_samples, basis, transform, gram.dtype, values)
    return features, tolerance
