"""The subsample of a large data source that is scored in each round."""

import numpy as np

from skactive._features.table_views import ViewTransformer
from skactive._features.view_set import ViewSet, concatenate_view_sets
from skactive._pool.data_source import DataSource
from skactive._typing import IntArray

# Scoring this many rows takes about as long as a refit.
WINDOW_SIZE = 4000
# The number of rows that stay in the window from one round to the next. Heuristic.
_RETAINED_ROW_COUNT = WINDOW_SIZE // 2


class CandidateWindow:
    """A window that slides over a data source's queue and retains the most promising rows.

    Attributes
    ----------
    positions : ndarray of shape (n_rows,)
        The positions of the rows in the window.
    covers_source : bool
        Whether the whole queue fits into the window, as of the last call of `advance`.
    """

    def __init__(self) -> None:
        self.positions: IntArray = np.zeros(0, dtype=int)
        self.covers_source = False
        self._cursor = 0
        self._may_revisit_rows = False
        self._rows: ViewSet | None = None
        self._transformer: ViewTransformer | None = None

    def __getstate__(self) -> dict[str, object]:
        # The features are large, and `advance` recomputes them from the data source.
        return vars(self) | {"_rows": None}

    def advance(
        self,
        source: DataSource,
        transformer: ViewTransformer,
        min_row_count: int,
        extra_positions: IntArray,
    ) -> ViewSet | None:
        """Add ``extra_positions`` and the next ``min_row_count`` or more rows of the queue.

        Return the features of all rows in the window, or None if the window is empty.
        """
        self.covers_source = len(source.queue) <= WINDOW_SIZE
        if self._rows is None or self._transformer is not transformer:
            self._recompute_features(source, transformer)

        new_positions = self._read_queue(source.queue, min_row_count)
        if len(extra_positions):
            self._may_revisit_rows = True
        if self._may_revisit_rows:
            is_duplicate = np.isin(extra_positions, new_positions)
            new_positions = np.append(new_positions, extra_positions[~is_duplicate])
            new_positions = new_positions[~np.isin(new_positions, self.positions)]

        if len(new_positions):
            new_rows = transformer.transform(source.take_rows(new_positions))
            self._rows = (
                new_rows if self._rows is None else concatenate_view_sets([self._rows, new_rows])
            )
            self.positions = np.concatenate([self.positions, new_positions])
        return self._rows

    def retain_best(self, ranked_indices: IntArray) -> None:
        """Drop all rows but the first of ``ranked_indices``, which index into the window."""
        assert self._rows is not None
        retained_indices = ranked_indices[:_RETAINED_ROW_COUNT]
        self.positions = self.positions[retained_indices]
        self._rows = self._rows.select(retained_indices)

    def _recompute_features(self, source: DataSource, transformer: ViewTransformer) -> None:
        self._rows = (
            transformer.transform(source.take_rows(self.positions)) if len(self.positions) else None
        )
        self._transformer = transformer

    def _read_queue(self, queue: IntArray, min_row_count: int) -> IntArray:
        """Return the next positions of ``queue``, restarting at the end of a large one."""
        if self._cursor >= len(queue) and not self.covers_source:
            self._cursor = 0
            self._may_revisit_rows = True

        if self._cursor == 0:
            row_count = WINDOW_SIZE
        else:
            row_count = max(min_row_count, _RETAINED_ROW_COUNT - len(self.positions))
        positions = queue[self._cursor : self._cursor + row_count]
        self._cursor += len(positions)
        return positions
