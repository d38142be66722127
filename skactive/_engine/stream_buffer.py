"""A buffer for small stream chunks that contain no row worth querying.

Registering a chunk has a fixed cost, so such chunks are collected and registered together.
"""

from math import isfinite

import numpy as np

from skactive._strategies.base import SelectionThresholds
from skactive._typing import FloatArray

# The size of the largest chunk that is buffered. A larger one would gain little. Heuristic.
MAX_BUFFERED_CHUNK_SIZE = 64
# The buffer is full when its rows would add this many labels to the budget, or at this many rows.
# Heuristic.
_MAX_DEFERRED_LABEL_COUNT = 4
_MAX_BUFFERED_ROW_COUNT = 2000


class StreamBuffer:
    """Stream rows whose registration is deferred.

    Rows add to the budget only when they are registered, so buffering never causes overspending.

    Attributes
    ----------
    row_count : int
        The number of buffered rows.
    """

    def __init__(self) -> None:
        self.row_count = 0
        self._chunks: list[FloatArray] = []
        self._capacity = 0.0
        self._thresholds: SelectionThresholds | None = None
        self._audit_rate = 0.0
        # The sort keys of the last chunk, if try_add rejected it.
        self._rejected_sort_keys: FloatArray | None = None

    @property
    def is_full(self) -> bool:
        """Whether the rows must be registered before the next chunk. A disabled buffer is full."""
        return self.row_count >= self._capacity

    def enable(self, thresholds: SelectionThresholds, audit_rate: float, query_rate: float) -> None:
        """Accept chunks until `disable` is called.

        Parameters
        ----------
        thresholds : SelectionThresholds
            The conditions under which the strategy might select a row.
        audit_rate : float
            The sort key below which the risk bound samples a row.
        query_rate : float
            The number of labels per row that the budget allows.
        """
        self._thresholds = thresholds
        self._audit_rate = audit_rate
        self._capacity = min(_MAX_DEFERRED_LABEL_COUNT / query_rate, _MAX_BUFFERED_ROW_COUNT)

    def disable(self) -> None:
        """Stop accepting chunks, but keep the buffered rows."""
        self._thresholds = None
        self._capacity = 0.0

    def try_add(self, X: FloatArray, rng: np.random.Generator) -> bool:
        """Buffer ``X`` if neither the audit nor the strategy could select one of its rows.

        Returns
        -------
        is_buffered : bool
            If False, the caller must process ``X`` with the keys from `draw_sort_keys`.
        """
        if self._thresholds is None or self.is_full or not 0 < len(X) <= MAX_BUFFERED_CHUNK_SIZE:
            return False

        estimate_margins, max_margin, exploration_threshold = self._thresholds
        sort_keys = rng.random(len(X))
        self._rejected_sort_keys = sort_keys
        margins = estimate_margins(X, sort_keys)

        # For so few rows, a Python loop is faster than NumPy.
        for sort_key, margin in zip(sort_keys.tolist(), margins.tolist(), strict=True):
            is_sampled = sort_key < self._audit_rate or sort_key > exploration_threshold
            is_confident = margin > max_margin and isfinite(margin)
            if is_sampled or not is_confident:
                return False

        # The caller may reuse its array for the next chunk.
        self._chunks.append(X.copy())
        self.row_count += len(X)
        self._rejected_sort_keys = None
        return True

    def draw_sort_keys(self, row_count: int, rng: np.random.Generator) -> FloatArray:
        """Return the sort keys of a chunk that is not buffered.

        Keys that `try_add` has drawn are reused, since drawing again would bias the audit sample.
        """
        sort_keys = self._rejected_sort_keys
        self._rejected_sort_keys = None
        if sort_keys is not None and len(sort_keys) == row_count:
            return sort_keys
        return rng.random(row_count)

    def pop_rows(self) -> FloatArray:
        """Remove and return all buffered rows."""
        rows = np.concatenate(self._chunks)
        self._chunks = []
        self.row_count = 0
        return rows
