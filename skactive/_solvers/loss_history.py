"""Cumulative comparisons of each hypothesis with a reference hypothesis that may change."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from skactive._typing import FloatArray, IntArray

# Limits on the size of a preallocated block: 2 MB of values, and a number of rows.
_MAX_BLOCK_VALUES = 2**18
_MAX_BLOCK_ROWS = 256

# The sums are cached for this many recently used reference hypotheses. Heuristic.
_MAX_CACHED_REFERENCES = 16

# Maps losses of shape (n_samples, n_labels, n_hypotheses), and those of the reference, of shape
# (n_samples, n_labels, 1), to terms of shape (2, n_samples, n_hypotheses).
Comparison: TypeAlias = Callable[[FloatArray, FloatArray], FloatArray]


def compute_differences(losses: FloatArray, reference_losses: FloatArray) -> FloatArray:
    """Return the loss difference for the first label, and its square."""
    differences = (losses - reference_losses)[:, 0]
    return np.stack([differences, differences**2])


def compute_distances(losses: FloatArray, reference_losses: FloatArray) -> FloatArray:
    """Return the maximum absolute loss difference over the labels, and its square."""
    distances = np.abs(losses - reference_losses).max(axis=1)
    return np.stack([distances, distances**2])


class _CachedSums(NamedTuple):
    row_count: int
    sums: FloatArray


class _Block:
    """Preallocated storage for the losses of consecutive rows."""

    def __init__(self, start: int, hypothesis_indices: IntArray, n_labels: int) -> None:
        self.start = start
        self.stop = start
        self.hypothesis_indices = hypothesis_indices

        row_shape = (n_labels, len(hypothesis_indices))
        capacity = np.clip(_MAX_BLOCK_VALUES // np.prod(row_shape), 1, _MAX_BLOCK_ROWS)
        # The losses of a hypothesis remain NaN after its elimination.
        self._losses = np.full((capacity, *row_shape), np.nan)

    def can_append(self, losses: FloatArray) -> bool:
        """Return whether a row of ``losses`` fits, and fills at least half of the columns."""
        capacity, n_labels, n_hypotheses = self._losses.shape
        return (
            self.stop - self.start < capacity
            and losses.shape[0] == n_labels
            and 2 * losses.shape[1] >= n_hypotheses
        )

    def append(self, hypothesis_indices: IntArray, losses: FloatArray) -> None:
        column_indices = np.searchsorted(self.hypothesis_indices, hypothesis_indices)
        self._losses[self.stop - self.start][:, column_indices] = losses
        self.stop += 1

    def get_losses(self, first_row: int) -> FloatArray:
        """Return the losses of the rows from ``first_row`` on, counted over the whole history."""
        return self._losses[max(first_row - self.start, 0) : self.stop - self.start]


class LossHistory:
    """The losses of past rows, for the hypotheses that were active at each row.

    The sums of a hypothesis therefore end at its elimination. Sums are cached for recent reference
    hypotheses and updated incrementally, so the time per row is linear in the active hypotheses.

    Parameters
    ----------
    n_hypotheses : int
        The size of the hypothesis class.
    compare : callable
        `compute_differences` or `compute_distances`.
    """

    def __init__(self, n_hypotheses: int, compare: Comparison) -> None:
        self._n_hypotheses = n_hypotheses
        self._compare = compare
        self._blocks: list[_Block] = []
        # By reference index, from the least to the most recently used.
        self._cache: dict[int, _CachedSums] = {}

    def __len__(self) -> int:
        return self._blocks[-1].stop if self._blocks else 0

    def append(self, hypothesis_indices: IntArray, losses: FloatArray) -> None:
        """Add one row's ``losses``, of shape (n_labels, len(hypothesis_indices)).

        ``hypothesis_indices`` must be sorted, and a subset of those of the previous row.
        """
        if not self._blocks or not self._blocks[-1].can_append(losses):
            self._blocks.append(_Block(len(self), hypothesis_indices, len(losses)))
        self._blocks[-1].append(hypothesis_indices, losses)

    def compute_sums(self, reference_index: int) -> FloatArray:
        """Return the sums of the comparison terms over all rows, of shape (2, n_hypotheses).

        The hypothesis at ``reference_index`` must be active. The caller must not modify the result.
        """
        cached = self._cache.pop(reference_index, None)
        if cached is None:
            cached = _CachedSums(0, np.zeros((2, self._n_hypotheses)))
        summed_row_count, sums = cached

        for block in reversed(self._blocks):
            if block.stop <= summed_row_count:
                break
            losses = block.get_losses(summed_row_count)
            reference_column = np.searchsorted(block.hypothesis_indices, reference_index)
            terms = self._compare(losses, losses[:, :, [reference_column]])
            sums[:, block.hypothesis_indices] += np.nansum(terms, axis=1)

        self._cache[reference_index] = _CachedSums(len(self), sums)
        if len(self._cache) > _MAX_CACHED_REFERENCES:
            least_recent_index = next(iter(self._cache))
            del self._cache[least_recent_index]
        return sums
