"""The rows of a Dask pool that a run fetches: a random sample, and any other rows that it needs.

The query loop treats a working set as a pool in memory. A *position* is an index into the working
set, and a *pool index* is an index into the full pool. Only the query log and the labeler use
pool indices.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from skactive._data.containers import EMPTY_INDICES, count_rows, get_batch_slices
from skactive._data.partitioned import PartitionedRows
from skactive._data.partitioned_search import find_duplicates
from skactive._data.random_order import HashedOrder, compute_position_sort_keys
from skactive._pool.row_registry import RowRegistry
from skactive._typing import BoolArray, HashArray, IntArray
from skactive._utils.pickling import get_state_without_caches

# The limits on the number of sampled rows. A fit of 200 labels scores about 25,000 rows.
MAX_SAMPLE_ROWS = 50_000
_MIN_SAMPLE_ROWS = 10_000
# The size of the sample, within those limits. Heuristic.
_SAMPLE_BYTES = 100_000_000
# The number of earlier rows that are searched for, to detect that two pools overlap. Heuristic.
_MAX_PROBE_ROWS = 200
# The number of sort keys that are computed at once, which bounds the memory for sampling.
_BLOCK_ROWS = 1 << 17


def compute_sample_size(pool: PartitionedRows) -> int:
    """Return the expected number of sampled rows. A pool that is no larger is fetched in full."""
    row_count = _SAMPLE_BYTES / max(pool.row_bytes, 1)
    return int(min(max(row_count, _MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS))


@dataclass(frozen=True, eq=False)
class WorkingSet:
    """A subset of the rows of a Dask pool.

    Attributes
    ----------
    population_size : int
        The number of rows in the full pool.
    salt : int
        The seed of the rows' sort keys.
    sampling_rate : float
        The random sample consists of the rows whose sort key is below this value.
    pool_indices : ndarray of shape (n_samples,)
        The index of each row in the full pool.
    first_new_index : int
        The pool index before which no row is a new draw.
    content_hashes : ndarray of shape (n_samples,)
        The hash of each row. It is empty until a run has registered the rows.
    """

    population_size: int
    salt: int
    sampling_rate: float
    pool_indices: IntArray
    first_new_index: int = 0
    content_hashes: HashArray = field(default_factory=lambda: np.zeros(0, dtype=np.uint64))

    def __getstate__(self) -> dict[str, object]:
        return get_state_without_caches(self)

    @classmethod
    def from_random_sample(cls, pool: PartitionedRows, salt: int) -> Self:
        """Sample rows by index. Sampling by content would take all duplicates of a row or none."""
        population_size = count_rows(pool)
        sampling_rate = compute_sample_size(pool) / population_size

        sampled_blocks = []
        for block in get_batch_slices(pool, _BLOCK_ROWS):
            pool_indices = np.arange(*block.indices(population_size))
            sort_keys = compute_position_sort_keys(pool_indices, salt)
            sampled_blocks.append(pool_indices[sort_keys < sampling_rate])
        return cls(population_size, salt, sampling_rate, np.concatenate(sampled_blocks))

    @cached_property
    def row_order(self) -> HashedOrder:
        """The random order of the rows."""
        sort_keys = compute_position_sort_keys(self.pool_indices, self.salt)
        return HashedOrder(sort_keys, self.population_size)

    @property
    def is_sampled(self) -> BoolArray:
        """A mask of the rows that belong to the random sample."""
        return self.row_order.sort_keys < self.sampling_rate

    @property
    def may_be_new(self) -> BoolArray:
        """A mask of the rows that may count as new random draws."""
        return self.is_sampled & (self.pool_indices >= self.first_new_index)

    def estimate_population_growth(self, new_count: int) -> int:
        """Estimate the number of new rows in the full pool from the number in the sample."""
        if new_count == 0:
            return 0
        candidate_count = self.population_size - self.first_new_index
        return round(candidate_count * new_count / np.count_nonzero(self.may_be_new))

    def to_positions(self, pool_indices: Sequence[int] | IntArray) -> IntArray:
        """Convert the pool indices of rows in the working set to positions."""
        ranks = self.pool_indices.searchsorted(pool_indices, sorter=self._sorted_positions)
        return self._sorted_positions.take(ranks, mode="clip")

    def without_extra_rows(self) -> "WorkingSet":
        """Return the random sample alone, as `from_random_sample` would."""
        pool_indices = np.sort(self.pool_indices[self.is_sampled])
        return WorkingSet(self.population_size, self.salt, self.sampling_rate, pool_indices)

    def with_extra_rows(self, pool_indices: IntArray) -> Self:
        """Return a copy with further rows at the end, so that duplicates keep their order."""
        return replace(self, pool_indices=_concatenate_unique(self.pool_indices, pool_indices))

    def with_tracked_rows(
        self, previous: "WorkingSet | None", pool: PartitionedRows, registry: RowRegistry
    ) -> "WorkingSet":
        """Return a copy that also holds the tracked rows, at their current indices in ``pool``.

        ``previous`` is the working set of the last pool, if that pool had one.
        """
        if previous is None:
            previous = WorkingSet(0, self.salt, 0, EMPTY_INDICES)

        is_unmoved = _find_unmoved_rows(previous, pool, registry)
        if previous.population_size == self.population_size and is_unmoved.all():
            return replace(previous, first_new_index=self.population_size)

        tracked_hashes, _ = registry.get_tracked_contents()
        is_retained = is_unmoved & np.isin(previous.content_hashes, tracked_hashes)
        retained_indices = previous.pool_indices[is_retained]
        moved_indices = _search_moved_rows(previous, pool, registry, is_unmoved)

        if len(moved_indices) > 0:
            # Once rows have moved, an index no longer shows whether a row is new.
            first_new_index = self.population_size
        elif is_unmoved.any():
            first_new_index = previous.population_size
        else:
            first_new_index = 0

        pool_indices = _concatenate_unique(retained_indices, moved_indices, self.pool_indices)
        return replace(self, pool_indices=pool_indices, first_new_index=first_new_index)

    @cached_property
    def _sorted_positions(self) -> IntArray:
        return np.argsort(self.pool_indices)


def _find_unmoved_rows(
    previous: WorkingSet, pool: PartitionedRows, registry: RowRegistry
) -> BoolArray:
    """Return a mask of the rows of ``previous`` that ``pool`` has at the same index."""
    is_in_range = previous.pool_indices < count_rows(pool)
    is_unmoved = np.zeros(len(is_in_range), dtype=bool)
    if is_in_range.any():
        current_hashes = registry.hasher(pool[previous.pool_indices[is_in_range]])
        is_unmoved[is_in_range] = current_hashes == previous.content_hashes[is_in_range]
    return is_unmoved


def _search_moved_rows(
    previous: WorkingSet, pool: PartitionedRows, registry: RowRegistry, is_unmoved: BoolArray
) -> IntArray:
    """Search ``pool`` for the tracked rows that are not at their previous index.

    Some untracked rows are searched for too, since they show whether the two pools overlap.
    """
    tracked_hashes, occurrence_numbers = registry.get_tracked_contents()
    unmoved_hashes = np.sort(previous.content_hashes[is_unmoved])
    run_starts = unmoved_hashes.searchsorted(tracked_hashes, side="left")
    run_ends = unmoved_hashes.searchsorted(tracked_hashes, side="right")
    is_missing = run_ends - run_starts <= occurrence_numbers

    probe_hashes = previous.content_hashes[previous.is_sampled & ~is_unmoved]
    probe_step = len(probe_hashes) // _MAX_PROBE_ROWS + 1
    probe_hashes = probe_hashes[::probe_step]

    hashes = np.append(tracked_hashes[is_missing], probe_hashes)
    max_counts = np.append(occurrence_numbers[is_missing] + 1, np.ones(len(probe_hashes), int))
    matches = find_duplicates(pool, registry.hasher, hashes, max_counts)
    return np.setdiff1d(matches.positions, previous.pool_indices[is_unmoved])


def _concatenate_unique(*index_arrays: IntArray) -> IntArray:
    """Concatenate arrays, and keep the first occurrence of each value."""
    values = np.concatenate(index_arrays).astype(int)
    _, first_indices = np.unique(values, return_index=True)
    return values[np.sort(first_indices)]
