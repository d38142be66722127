"""The rows of one call: a pool, the working set of a Dask pool, or a chunk of a stream.

A *position* is an index into the ``X`` of the call. A *row id* is assigned by `RowRegistry`, and
remains valid from call to call.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from skactive._data.containers import EMPTY_INDICES, count_rows, take_rows
from skactive._data.random_order import MAX_HOLDOUT_ROWS, RowOrder, compute_holdout_threshold
from skactive._pool.row_registry import (
    ABSENT,
    ChunkMatchResult,
    PoolMatchResult,
    RowMatchResult,
    RowRegistry,
)
from skactive._pool.working_set import WorkingSet
from skactive._typing import BoolArray, FloatArray, HashArray, IntArray, Preprocessor, TableLike

# A call that takes this fraction of the rows at once would eventually preprocess most rows, some
# of them twice, so all rows are preprocessed instead. Heuristic.
_PREPROCESS_ALL_FRACTION = 0.3
# Preprocessing this many rows costs little more than preprocessing one. Heuristic.
_PREPROCESS_ALL_ROW_COUNT = 200


class DataSource(ABC):
    """The rows of one call, and which of them may still be selected.

    A data source lasts for one call, so a fitted estimator never references the user's rows.

    Parameters
    ----------
    X : TableLike
        The validated rows.
    preprocess : callable
        The function that converts rows of ``X`` to the model's input.
    registry : RowRegistry
        The run's registry, in which ``X`` is registered.
    match : RowMatchResult
        The result of matching ``X`` against the registry.
    index_offset : int
        The index of the first row in the query log.

    Attributes
    ----------
    is_stream : bool
        Whether more rows are expected after these.
    row_count : int
        The number of rows in ``X``.
    is_new : ndarray of shape (row_count,)
        Whether each row is a new draw, as opposed to a row that was passed before.
    new_count : int
        The number of new rows.
    content_hashes : ndarray of shape (row_count,)
        The hash of each row.
    excluded_duplicates : ndarray of int
        The positions of rows that merely repeat another row, and are never selectable.
    has_skipped_duplicates : bool
        Whether `get_selectable_mask` has rejected a row only as a duplicate of a training row.
    """

    is_stream: ClassVar[bool]

    def __init__(
        self,
        X: TableLike,
        preprocess: Preprocessor,
        registry: RowRegistry,
        match: RowMatchResult,
        index_offset: int,
    ) -> None:
        self._X = X
        self._preprocess = preprocess
        self._registry = registry
        self.index_offset = index_offset

        self.row_count = count_rows(X)
        self.is_new = match.is_new
        self.new_count = int(np.count_nonzero(match.is_new))
        self.content_hashes = match.content_hashes
        self.excluded_duplicates = match.excluded_duplicates
        self.has_skipped_duplicates = False

        # A row is unavailable if it is held out, selected, or an excluded duplicate.
        self._is_unavailable = np.zeros(self.row_count, dtype=bool)
        self._is_unavailable[match.tracked_positions] = True
        self._is_unavailable[match.excluded_duplicates] = True
        self._duplicate_groups: HashArray | None = None

        self._all_rows: TableLike | None = None
        self._cached_rows: TableLike | None = None
        self._cache_index_by_position: dict[int, int] = {}

    @property
    def population_size(self) -> int:
        """The number of rows in the user's input, of which ``X`` may be a subset."""
        return self.row_count

    @property
    def checksum(self) -> int:
        """A hash of the rows that does not depend on their order. Part of the store format."""
        return int(self.content_hashes.sum())

    @cached_property
    @abstractmethod
    def queue(self) -> IntArray:
        """The positions of the training candidates, in the order in which to consider them."""

    @abstractmethod
    def get_row_id(self, position: int) -> int | None:
        """Return the id of the row at ``position``, or None if the row is not tracked."""

    @abstractmethod
    def locate_rows(self, row_ids: Collection[int]) -> dict[int, int]:
        """Return the position, by row id, of each of the given rows that is present."""

    @abstractmethod
    def close(self) -> None:
        """Complete the registry's records at the end of the call."""

    @abstractmethod
    def _track_row(self, position: int) -> int:
        """Create a record for an untracked row, and return its id."""

    def get_log_index(self, position: int) -> int:
        """Return the value of the query log's column "index" for a row."""
        return self.index_offset + position

    def take_rows(self, positions: IntArray | list[int]) -> TableLike:
        """Return preprocessed rows. The other rows of a large source are not preprocessed."""
        if len(positions) == 1 and self._cached_rows is not None:
            cache_index = self._cache_index_by_position.get(positions[0])
            if cache_index is not None:
                return take_rows(self._cached_rows, [cache_index])

        if (
            self._all_rows is not None
            or self.row_count <= _PREPROCESS_ALL_ROW_COUNT
            or len(positions) >= _PREPROCESS_ALL_FRACTION * self.row_count
        ):
            return take_rows(self.take_all_rows(), positions)
        return self._preprocess(take_rows(self._X, positions))

    def take_row(self, position: int) -> TableLike:
        """Return a copy of one preprocessed row, which holds no reference to ``X``."""
        return self.take_rows([position])

    def take_all_rows(self) -> TableLike:
        """Return all preprocessed rows."""
        if self._all_rows is None:
            self._all_rows = self._preprocess(self._X)
        return self._all_rows

    def cache_rows(self, positions: IntArray, rows: TableLike) -> None:
        """Cache the preprocessed ``rows`` at ``positions`` for later calls of `take_row`.

        Preprocessing one row of a table takes as long as preprocessing a hundred.
        """
        self._cached_rows = rows
        self._cache_index_by_position = {
            position: cache_index for cache_index, position in enumerate(positions.tolist())
        }

    def mark_selected(self, position: int) -> int:
        """Exclude a row from later selections, and return its id."""
        row_id = self.get_row_id(position)
        if row_id is None:
            row_id = self._track_row(position)

        self._is_unavailable[position] = True
        self._registry.mark_selected(int(self.content_hashes[position]))
        return row_id

    def mark_selected_for_training(self, position: int) -> int:
        """Exclude a row and its duplicates from later selections, and return the row's id."""
        self._registry.add_training_group(int(self.content_hashes[position]))
        if self._duplicate_groups is not None:
            self._registry.add_training_group(int(self._duplicate_groups[position]))
        return self.mark_selected(position)

    def get_selectable_mask(self, positions: IntArray) -> BoolArray:
        """Return whether a strategy may select each row, and update `has_skipped_duplicates`."""
        is_available = ~self._is_unavailable[positions]
        if self._duplicate_groups is None:
            return is_available

        groups = self._duplicate_groups[positions].tolist()
        training_groups = self._registry.training_groups
        if training_groups.isdisjoint(groups):
            return is_available

        is_duplicate = is_available & [group in training_groups for group in groups]
        if is_duplicate.any():
            self.has_skipped_duplicates = True
        return is_available & ~is_duplicate

    def is_selectable(self, position: int) -> bool:
        """Return whether a strategy may select a row."""
        return not (self._is_unavailable[position] or self.is_training_duplicate(position))

    def is_training_duplicate(self, position: int) -> bool:
        """Return whether a row's duplicate group includes a row selected for training."""
        return self.get_duplicate_group(position) in self._registry.training_groups

    def set_duplicate_groups(self, groups: HashArray | None) -> None:
        """Treat rows with equal ``groups`` as duplicates, or all rows as distinct if None."""
        self._duplicate_groups = groups
        self.has_skipped_duplicates = False

    def get_duplicate_group(self, position: int) -> int:
        """Return a number that a row shares with its duplicates, and with no other row."""
        if self._duplicate_groups is None:
            # A negative number cannot collide with a hash.
            return -1 - position
        return int(self._duplicate_groups[position])


class PoolSource(DataSource):
    """A pool, whose rows may be selected in any order and may be passed again.

    Parameters
    ----------
    X, preprocess, registry, match, index_offset
        See `DataSource`.
    row_order : RowOrder
        A random order of the rows.

    Attributes
    ----------
    digest : int
        A hash of all rows, in their order.
    has_external_ids : bool
        Whether an Oracle identifies the rows.
    """

    is_stream = False

    def __init__(
        self,
        X: TableLike,
        preprocess: Preprocessor,
        registry: RowRegistry,
        match: PoolMatchResult,
        index_offset: int,
        row_order: RowOrder,
    ) -> None:
        super().__init__(X, preprocess, registry, match, index_offset)
        self.digest = match.digest
        self.has_external_ids = match.external_ids is not None
        self._match = match
        self._row_order = row_order
        self._holdout_positions: IntArray = EMPTY_INDICES

        # Each row's id plus one, or 0 for an untracked row. The operating system allocates zeroed
        # memory lazily, so a large pool with few tracked rows uses little of it.
        self._shifted_row_ids = np.zeros(self.row_count, dtype=np.int32)
        self._shifted_row_ids[match.tracked_positions] = match.tracked_ids + 1

    @property
    def population_growth(self) -> int:
        """The number of new rows in the user's pool."""
        return self.new_count

    @cached_property
    def queue(self) -> IntArray:
        order = self._row_order.permutation
        holdout_count = len(self._holdout_positions)
        is_holdout_prefix = np.array_equal(order[:holdout_count], self._holdout_positions)
        if is_holdout_prefix and len(self.excluded_duplicates) == 0:
            # A slice avoids a copy for a large pool.
            return order[holdout_count:]

        is_candidate = np.ones(self.row_count, dtype=bool)
        is_candidate[self._holdout_positions] = False
        is_candidate[self.excluded_duplicates] = False
        return order[is_candidate[order]]

    def get_row_id(self, position: int) -> int | None:
        shifted_row_id = int(self._shifted_row_ids[position])
        return shifted_row_id - 1 if shifted_row_id else None

    def locate_rows(self, row_ids: Collection[int]) -> dict[int, int]:
        positions = self.get_positions(row_ids).tolist()
        return {
            row_id: position
            for row_id, position in zip(row_ids, positions, strict=True)
            if position != ABSENT
        }

    def close(self) -> None:
        self._registry.update_occurrence_numbers(self._match)

    def get_positions(self, row_ids: Collection[int] | IntArray) -> IntArray:
        """Return the position of each row, or `ABSENT`."""
        return self._registry.get_positions(row_ids)

    def to_pool_indices(self, positions: Sequence[int] | IntArray) -> IntArray:
        """Convert positions to indices into the user's pool."""
        return np.asarray(positions, dtype=int)

    def to_positions(self, pool_indices: Sequence[int] | IntArray) -> IntArray:
        """Convert indices into the user's pool to positions."""
        return np.asarray(pool_indices, dtype=int)

    def get_new_positions(self) -> IntArray:
        """Return the positions of the new rows, in random order."""
        order = self._row_order.permutation
        if self.new_count == self.row_count:
            return order
        return order[self.is_new[order]]

    def get_sort_keys(self, positions: IntArray) -> FloatArray:
        """Return sort keys, comparable between calls, for a prefix of `get_new_positions`."""
        return self._row_order.get_sort_keys(positions, self.new_count)

    def count_holdout_rows(self) -> int:
        """Return the number of new rows whose sort key is below the holdout threshold."""
        # The expected count is at most MAX_HOLDOUT_ROWS, so twice as many rows suffice.
        sort_keys = self.get_sort_keys(self.get_new_positions()[: 2 * MAX_HOLDOUT_ROWS])
        threshold = compute_holdout_threshold(self._row_order.population_size)
        return int(np.searchsorted(sort_keys, threshold))

    def exclude_from_queue(self, row_ids: IntArray) -> None:
        """Omit held-out rows from `queue`, so that they do not influence even the features.

        This method must be called before `queue` is first read.
        """
        self._holdout_positions = self._get_present_positions(row_ids)

    def track_rows(self, positions: IntArray) -> IntArray:
        """Assign ids to untracked rows, exclude the rows from selection, and return the ids."""
        row_ids = self._registry.track_pool_rows(self._match, positions)
        self._shifted_row_ids[positions] = row_ids + 1
        self._is_unavailable[positions] = True
        return row_ids

    def untrack_rows(self, row_ids: IntArray) -> None:
        """Make held-out rows selectable again, whether or not they are present."""
        positions = self._get_present_positions(row_ids)
        self._shifted_row_ids[positions] = 0
        self._is_unavailable[positions] = False
        self._registry.untrack_rows(row_ids)

    def swap_duplicates(self, row_id: int, position: int) -> None:
        """Exchange the identities of the row ``row_id`` and of its duplicate at ``position``."""
        duplicate_id = self.get_row_id(position)
        old_position = int(self.get_positions([row_id])[0])
        self._registry.move_row(row_id, position)
        if duplicate_id is not None:
            self._registry.move_row(duplicate_id, old_position)

        if old_position != ABSENT:
            self._shifted_row_ids[old_position] = self._shifted_row_ids[position]
            self._is_unavailable[old_position] = self._is_unavailable[position]
        self._shifted_row_ids[position] = row_id + 1
        self._is_unavailable[position] = True

    def _track_row(self, position: int) -> int:
        return int(self.track_rows(np.array([position]))[0])

    def _get_present_positions(self, row_ids: IntArray) -> IntArray:
        positions = self.get_positions(row_ids)
        return positions[positions != ABSENT]


class PartitionedPoolSource(PoolSource):
    """A Dask pool, of which ``X`` holds only the rows of ``working_set``."""

    def __init__(
        self,
        X: TableLike,
        preprocess: Preprocessor,
        registry: RowRegistry,
        match: PoolMatchResult,
        index_offset: int,
        working_set: WorkingSet,
    ) -> None:
        super().__init__(X, preprocess, registry, match, index_offset, working_set.row_order)
        self.working_set = working_set

    @property
    def population_size(self) -> int:
        return self.working_set.population_size

    @property
    def population_growth(self) -> int:
        return self.working_set.estimate_population_growth(self.new_count)

    @property
    def checksum(self) -> int:
        return int(self.content_hashes[self.working_set.is_sampled].sum())

    def get_log_index(self, position: int) -> int:
        return self.index_offset + int(self.working_set.pool_indices[position])

    def to_pool_indices(self, positions: Sequence[int] | IntArray) -> IntArray:
        return self.working_set.pool_indices[np.asarray(positions, dtype=int)]

    def to_positions(self, pool_indices: Sequence[int] | IntArray) -> IntArray:
        return self.working_set.to_positions(pool_indices)


class StreamSource(DataSource):
    """A chunk of a stream, whose rows are available only during this call.

    Parameters
    ----------
    X, preprocess, registry, match, index_offset
        See `DataSource`.
    sort_keys : ndarray of shape (row_count,)
        A uniform random number per row, independent of the row's content.
    query_rate : float
        The number of training labels per row that the budget allows.
    """

    is_stream = True

    def __init__(
        self,
        X: TableLike,
        preprocess: Preprocessor,
        registry: RowRegistry,
        match: ChunkMatchResult,
        index_offset: int,
        sort_keys: FloatArray,
        query_rate: float,
    ) -> None:
        super().__init__(X, preprocess, registry, match, index_offset)
        self.sort_keys = sort_keys
        self.query_rate = query_rate
        self._match = match
        self._row_id_by_position: dict[int, int] = dict(
            zip(match.tracked_positions.tolist(), match.tracked_ids.tolist(), strict=True)
        )

    @cached_property
    def queue(self) -> IntArray:
        return np.flatnonzero(~self._is_unavailable)

    def restrict_queue(self, positions: IntArray) -> None:
        """Replace `queue` by a subset of its positions."""
        self.queue = positions

    def get_row_id(self, position: int) -> int | None:
        return self._row_id_by_position.get(position)

    def locate_rows(self, row_ids: Collection[int]) -> dict[int, int]:
        return {
            row_id: position
            for position, row_id in self._row_id_by_position.items()
            if row_id in row_ids
        }

    def close(self) -> None:
        """Do nothing, since the record of a stream row is complete when it is created."""

    def _track_row(self, position: int) -> int:
        row_id = self._registry.track_chunk_row(self._match, position)
        self._row_id_by_position[position] = row_id
        return row_id
