"""Rows that are held out from training, in a random order that does not depend on their content."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from skactive._data.containers import EMPTY_INDICES
from skactive._pool.data_source import PoolSource
from skactive._pool.row_registry import ABSENT
from skactive._typing import BoolArray, IntArray

# Decides whether a batch is worth sampling from, given the fraction of its rows that are missing.
MissingFractionPredicate: TypeAlias = Callable[[float], bool]

_ENTRY_DTYPE = np.dtype(
    [
        ("row_id", np.int32),
        ("batch", np.int32),
        ("sort_key", np.float64),
        ("is_popped", np.bool_),
        ("is_temporary", np.bool_),
    ]
)


class HoldoutQueue:
    """A queue of held-out rows.

    The rows that one call holds out form a batch. In the order of its sort keys, each batch is a
    random sample. The rows of a batch that a later pool lacks may be the difficult ones, so a
    missing row stays in the queue, where a risk bound must count it as an error.

    Attributes
    ----------
    available_count : int
        The number of queued rows that are present in the current call.
    """

    def __init__(self) -> None:
        self.available_count = 0
        self._entries = np.zeros(0, dtype=_ENTRY_DTYPE)
        self._batch_count = 0
        self._popped_count = 0
        self._pool_digest: int | None = None
        # For each queued row, its index in _entries and its position in the current call.
        self._queued_indices: IntArray = EMPTY_INDICES
        self._queued_positions: IntArray = EMPTY_INDICES

    @property
    def row_ids(self) -> IntArray:
        """The ids of all held-out rows, including those that have been popped."""
        return self._entries["row_id"]

    @property
    def cursor(self) -> tuple[int | None, int]:
        """A value that changes when rows are popped, or when another pool is enqueued."""
        return self._pool_digest, self._popped_count

    def add_batch(self, pool: PoolSource, positions: IntArray, permanent_count: int) -> None:
        """Hold out new rows, of which all but the first ``permanent_count`` are temporary."""
        entries = np.zeros(len(positions), dtype=_ENTRY_DTYPE)
        entries["row_id"] = pool.track_rows(positions)
        entries["batch"] = self._batch_count
        entries["sort_key"] = pool.get_sort_keys(positions)
        entries["is_temporary"][permanent_count:] = True

        self._entries = np.append(self._entries, entries)
        self._batch_count += 1

    def release_temporary_rows(self, pool: PoolSource) -> None:
        """Make unused temporary rows selectable, in each batch that has a row in ``pool``."""
        entries = self._entries
        is_releasable = entries["is_temporary"] & ~entries["is_popped"]
        if not is_releasable.any():
            return

        is_present = pool.get_positions(entries["row_id"]) != ABSENT
        is_released = is_releasable & np.isin(entries["batch"], entries["batch"][is_present])
        pool.untrack_rows(entries["row_id"][is_released])
        self._entries = entries[~is_released]

    def count_usable_rows(
        self, present_ids: IntArray, is_acceptable: MissingFractionPredicate
    ) -> int:
        """Return the `available_count` that a pool with the rows ``present_ids`` would have."""
        is_present = np.isin(self.row_ids, present_ids)
        queued_indices = self._sort_entries(is_present, is_acceptable)
        return int(np.count_nonzero(is_present[queued_indices]))

    def enqueue_pool(self, pool: PoolSource, is_acceptable: MissingFractionPredicate) -> None:
        """Replace the queue by the held-out rows that are worth sampling from ``pool``."""
        positions = pool.get_positions(self.row_ids)
        self._queued_indices = self._sort_entries(positions != ABSENT, is_acceptable)
        self._set_queued_positions(positions[self._queued_indices])
        self._pool_digest = pool.digest

    def enqueue_chunk(self, positions: IntArray) -> None:
        """Replace the queue by stream rows, which are already in random order and need no entry."""
        self._queued_indices = EMPTY_INDICES
        self._set_queued_positions(positions)
        self._pool_digest = None

    def peek_positions(self, count: int) -> IntArray:
        """Return the positions of the next ``count`` rows, with `ABSENT` for missing rows."""
        return self._queued_positions[:count]

    def peek_present_indices(self, count: int) -> IntArray:
        """Return the indices in the queue of the next ``count`` rows that are present."""
        missing_count = len(self._queued_positions) - self.available_count
        positions = self.peek_positions(count + missing_count)
        return np.flatnonzero(positions != ABSENT)[:count]

    def pop_rows(self, count: int) -> IntArray:
        """Remove the next ``count`` rows, and return their ids. Stream rows have no ids."""
        popped_indices = self._queued_indices[:count]
        self.available_count -= int(np.count_nonzero(self.peek_positions(count) != ABSENT))
        self._queued_indices = self._queued_indices[count:]
        self._queued_positions = self._queued_positions[count:]

        self._popped_count += count
        self._entries["is_popped"][popped_indices] = True
        return self.row_ids[popped_indices]

    def _set_queued_positions(self, positions: IntArray) -> None:
        self._queued_positions = positions
        self.available_count = int(np.count_nonzero(positions != ABSENT))

    def _sort_entries(
        self, is_present: BoolArray, is_acceptable: MissingFractionPredicate
    ) -> IntArray:
        """Return the indices of the entries to enqueue, by missing fraction and then sort key."""
        indices = np.flatnonzero(~self._entries["is_popped"])
        batches = self._entries["batch"][indices]
        missing_counts = np.bincount(batches, weights=~is_present[indices])
        missing_fractions = missing_counts / np.maximum(np.bincount(batches), 1)

        is_batch_usable = [
            fraction == 0 or (fraction < 1 and is_acceptable(fraction))
            for fraction in missing_fractions.tolist()
        ]
        is_usable = np.array(is_batch_usable, dtype=bool)[batches]
        indices = indices[is_usable]
        batches = batches[is_usable]

        order = np.lexsort((self._entries["sort_key"][indices], missing_fractions[batches]))
        return indices[order]
