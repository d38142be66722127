"""Quantile ranks of the values in each column, and their piecewise-linear encoding."""

import numpy as np
from numpy.typing import DTypeLike

from skactive._data.containers import get_batch_slices, get_spaced_indices
from skactive._typing import FloatArray, IntArray

# The number of features per numeric column. Ranks range from 0 to this value. Chosen empirically.
BIN_COUNT = 6
# Quantiles per column, including the minimum and the maximum. Chosen empirically.
_QUANTILE_COUNT = 65

# Cells per column of the uniform grid that gives the search its starting point. Heuristic.
_GRID_SIZE = 512
# The entries per column in the lookup tables: the knots, then padding that a search may reach.
_TABLE_STRIDE = 2 * _QUANTILE_COUNT
# Values per batch. Heuristic: the temporary arrays fit in the CPU cache.
_VALUES_PER_BATCH = 1 << 14


class PiecewiseLinearEncoder:
    """Features whose squared Euclidean distance approximates the L1 distance between ranks.

    A kernel on that distance can therefore be computed by a matrix product. A numeric column has
    `BIN_COUNT` features, and feature ``i`` rises from 0 to 1 as the rank goes from ``i`` to
    ``i + 1``. Those of a binary column would be collinear, so one feature replaces them.

    Parameters
    ----------
    sample : ndarray of shape (n_samples, n_columns)
        The rows from which the quantiles are estimated.

    Attributes
    ----------
    is_binary : ndarray of shape (n_columns,)
        Whether each column has at most two distinct values.
    has_mixed_columns : bool
        Whether there is both a numeric column and a non-constant binary one.
    source_columns : ndarray of shape (n_features_out,)
        The column from which each feature is computed.
    """

    def __init__(self, sample: FloatArray) -> None:
        minima = sample.min(axis=0).astype(float)
        maxima = sample.max(axis=0).astype(float)
        self.is_binary = np.all((sample == minima) | (sample == maxima), axis=0)
        self._binary_columns = np.flatnonzero(self.is_binary)
        self._numeric_columns = np.flatnonzero(~self.is_binary)
        self.source_columns = np.append(
            np.tile(self._numeric_columns, BIN_COUNT), self._binary_columns
        )

        self._quantile_transform: QuantileTransform | None = None
        if len(self._numeric_columns):
            self._quantile_transform = QuantileTransform(sample[:, self._numeric_columns])

        self._binary_minima = minima[self._binary_columns]
        self._binary_maxima = maxima[self._binary_columns]
        self._binary_slopes = self._compute_binary_slopes(sample[:, self._binary_columns])

        has_varying_binary = bool(np.any(self._binary_minima < self._binary_maxima))
        self.has_mixed_columns = has_varying_binary and len(self._numeric_columns) > 0

    def transform(self, X: FloatArray, dtype: DTypeLike) -> FloatArray:
        """Compute the features, of shape (n_samples, n_features_out)."""
        has_binary = len(self._binary_columns) > 0
        parts = []
        if self._quantile_transform is not None:
            numeric = X.take(self._numeric_columns, axis=1) if has_binary else X
            ranks = self._quantile_transform.transform(numeric).astype(dtype)
            parts.append(_encode_ranks(ranks).reshape(len(X), -1))
        if has_binary:
            binary = X.take(self._binary_columns, axis=1)
            binary = binary.clip(self._binary_minima, self._binary_maxima)
            parts.append(((binary - self._binary_minima) * self._binary_slopes).astype(dtype))
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def _compute_binary_slopes(self, binary_sample: FloatArray) -> FloatArray:
        """Compute the scales at which single features give the distances of the full encoding."""
        if binary_sample.shape[1] == 0:
            return np.zeros(0)

        extremes = np.stack([self._binary_minima, self._binary_maxima])
        extreme_ranks = QuantileTransform(binary_sample).transform(extremes)
        encoded_minima, encoded_maxima = _encode_ranks(extreme_ranks)
        distances = np.linalg.norm(encoded_maxima - encoded_minima, axis=0)

        spans = self._binary_maxima - self._binary_minima
        return distances / np.where(spans > 0, spans, 1)


class QuantileTransform:
    """The interpolated empirical distribution function of each column, scaled to `BIN_COUNT`.

    The result equals that of ``np.interp`` on each column, but all columns are searched at once,
    and a uniform grid narrows each binary search to a few steps. With ``np.interp``, predicting
    one row takes 1.2 to 1.5 times as long.

    Parameters
    ----------
    sample : ndarray of shape (n_samples, n_columns)
        The rows from which the quantiles are estimated.
    """

    def __init__(self, sample: FloatArray) -> None:
        sorted_sample = np.sort(sample.astype(float), axis=0)
        quantiles = sorted_sample[get_spaced_indices(len(sample), _QUANTILE_COUNT)]
        column_count = quantiles.shape[1]
        self._minima = quantiles[0]
        self._maxima = quantiles[-1]

        # A column whose span is so small that the division would overflow has a single grid cell.
        spans = self._maxima - self._minima
        is_divisible = spans > np.finfo(float).tiny * _GRID_SIZE
        self._cells_per_unit = np.zeros_like(spans)
        self._cells_per_unit[is_divisible] = (_GRID_SIZE - 1) / spans[is_divisible]
        self._grid_offsets = _GRID_SIZE * np.arange(column_count)

        knots = np.full((column_count, _TABLE_STRIDE), np.inf)
        ranks = np.full_like(knots, np.inf)
        slopes = np.full_like(knots, np.inf)
        # For each boundary between grid cells, the last knot before it, or else the first knot.
        preceding_knots = np.zeros((column_count, _GRID_SIZE + 1), dtype=np.intp)
        quantile_cells = self._find_grid_cells(quantiles)
        for column in range(column_count):
            values, first_indices, counts = np.unique(
                quantiles[:, column], return_index=True, return_counts=True
            )
            # Tied quantiles get their mid-rank.
            mid_ranks = (counts.cumsum() - counts / 2) * BIN_COUNT / len(quantiles)
            knots[column, : len(values)] = values
            ranks[column, : len(values)] = mid_ranks
            slopes[column, : len(values)] = np.append(np.diff(mid_ranks) / np.diff(values), 0)

            knot_cells = quantile_cells[first_indices, column]
            preceding_counts = knot_cells.searchsorted(np.arange(_GRID_SIZE + 1))
            preceding_knots[column] = np.maximum(preceding_counts - 1, 0)

        # The tables are flat, so that one `take` serves all columns.
        self._knots = knots.ravel()
        self._ranks = ranks.ravel()
        self._slopes = slopes.ravel()
        table_offsets = _TABLE_STRIDE * np.arange(column_count)
        self._search_starts = (preceding_knots[:, :-1] + table_offsets[:, None]).ravel()

        max_knots_per_cell = int(np.diff(preceding_knots).max(initial=1))
        step_count = max_knots_per_cell.bit_length()
        self._search_steps = [1 << power for power in reversed(range(step_count))]

    def transform(self, X: FloatArray) -> FloatArray:
        """Compute the rank of each value of ``X``, in an array of the same shape."""
        ranks = np.empty(X.shape)
        for batch in get_batch_slices(X, max(_VALUES_PER_BATCH // X.shape[1], 1)):
            values = np.minimum(np.maximum(X[batch], self._minima), self._maxima)
            indices = self._find_knots(values)
            values -= self._knots.take(indices)
            ranks[batch] = self._ranks.take(indices) + self._slopes.take(indices) * values
        return ranks

    def _find_knots(self, values: FloatArray) -> IntArray:
        """Return the table index of the last knot that is at most each value."""
        indices = self._search_starts.take(self._find_grid_cells(values) + self._grid_offsets)
        for step in self._search_steps:
            # Multiplying by the mask makes this a binary search without branches.
            can_advance = self._knots[step:].take(indices) <= values
            indices += step * can_advance
        return indices

    def _find_grid_cells(self, values: FloatArray) -> IntArray:
        return ((values - self._minima) * self._cells_per_unit).astype(np.intp)


def _encode_ranks(ranks: FloatArray) -> FloatArray:
    """Convert ranks of shape (n_samples, n_columns) to (n_samples, BIN_COUNT, n_columns)."""
    bin_starts = np.arange(BIN_COUNT, dtype=ranks.dtype)
    features = ranks[:, None] - bin_starts[:, None]
    return features.clip(0, 1, out=features)
