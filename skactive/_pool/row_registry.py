"""Row ids that remain valid from call to call.

A row is identified by its external id if an Oracle assigns one. Otherwise it is identified by its
content hash and its occurrence number, which is the number of earlier rows with the same content.
Only *tracked* rows, those that are held out or selected, get a row id and a record.
"""

from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skactive._data.containers import EMPTY_INDICES
from skactive._data.hashing import (
    RowHasher,
    compute_digest,
    count_prior_occurrences,
    find_candidate_indices,
    find_first_indices,
    splitmix64,
)
from skactive._pool.novelty import NO_NAMESPACE, ExternalIds, Novelty, NoveltyDetector
from skactive._typing import BoolArray, HashArray, IntArray, TableLike

# The position of a tracked row that is not in the current pool.
ABSENT = -1

_RECORD_DTYPE = np.dtype(
    [
        ("content_hash", np.uint64),
        ("occurrence_number", np.uint64),
        ("external_id", np.uint64),
        ("namespace", np.uint64),
        ("position", np.int64),
        ("is_active", np.bool_),
    ]
)
# The fraction by which the array of records is over-allocated, so that appends are amortized.
_OVERALLOCATION_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class RowMatchResult:
    """The rows of one call, matched against all earlier rows.

    Attributes
    ----------
    content_hashes : ndarray of shape (n_samples,)
        The hash of each row.
    external_ids : ExternalIds or None
        The ids that an Oracle assigns to the rows.
    is_new : ndarray of shape (n_samples,)
        Whether each row is a new draw.
    excluded_duplicates : ndarray of int
        The positions of rows that merely repeat another row, and are never queried.
    has_overlap : bool
        Whether any row has been seen before.
    tracked_ids : ndarray of shape (n_tracked,)
        The ids of the tracked rows that are present.
    tracked_positions : ndarray of shape (n_tracked,)
        The positions of those rows.
    """

    content_hashes: HashArray
    external_ids: ExternalIds | None
    is_new: BoolArray
    excluded_duplicates: IntArray
    has_overlap: bool
    tracked_ids: IntArray
    tracked_positions: IntArray


@dataclass(frozen=True, eq=False)
class PoolMatchResult(RowMatchResult):
    """The matched rows of a pool.

    Attributes
    ----------
    digest : int
        A hash of all rows, in their order.
    """

    digest: int

    def restrict_new_rows(self, may_be_new: BoolArray | bool) -> Self:
        """Return a copy in which only rows that ``may_be_new`` are new."""
        return replace(self, is_new=self.is_new & may_be_new)


@dataclass(frozen=True, eq=False)
class ChunkMatchResult(RowMatchResult):
    """The matched rows of a stream's chunk.

    Attributes
    ----------
    occurrence_numbers : dict
        By position, the number of earlier rows with the same content. The default is 0.
    """

    occurrence_numbers: dict[int, int]


class _PoolSummary(NamedTuple):
    """The data with which an unchanged pool is matched without a search."""

    content_digest: int
    id_digest: int | None
    excluded_duplicates: IntArray


class RowRegistry:
    """The records of a run's tracked rows, and a summary of all other rows that it has seen.

    Attributes
    ----------
    hasher : RowHasher
        The function that computes content hashes.
    novelty_detector : NoveltyDetector
        The summary of all rows seen.
    """

    def __init__(self) -> None:
        self.hasher = RowHasher()
        self.novelty_detector = NoveltyDetector()
        # A row id is an index into this array, of which _record_count entries are used.
        self._record_buffer = np.zeros(0, dtype=_RECORD_DTYPE)
        self._record_count = 0
        self._last_pool: _PoolSummary | None = None
        # The rows whose occurrence number is out of date.
        self._stale_row_ids: list[int] = []
        self._training_groups: set[int] = set()

    @property
    def training_groups(self) -> Set[int]:
        """The content hashes and duplicate groups of the rows selected for training."""
        return self._training_groups

    def match_pool(self, X: TableLike, external_ids: ExternalIds | None) -> PoolMatchResult:
        """Match a pool against the earlier rows. No state changes until `register_pool`."""
        content_hashes = self.hasher(X)
        digest = compute_digest(content_hashes)

        if self._last_pool is not None and self._is_last_pool(digest, external_ids):
            positions = self._records["position"]
            is_new = np.zeros(len(content_hashes), dtype=bool)
            novelty = Novelty(is_new, self._last_pool.excluded_duplicates, has_overlap=True)
        else:
            positions = self._locate_records(content_hashes, external_ids)
            novelty = self.novelty_detector.classify_pool(content_hashes, external_ids)

        tracked_ids = np.flatnonzero(positions != ABSENT)
        tracked_positions = positions[tracked_ids]
        is_new = novelty.is_new
        is_new[tracked_positions] = False
        return PoolMatchResult(
            content_hashes,
            external_ids,
            is_new,
            novelty.excluded_duplicates,
            has_overlap=novelty.has_overlap or len(tracked_ids) > 0,
            tracked_ids=tracked_ids,
            tracked_positions=tracked_positions,
            digest=digest,
        )

    def register_pool(self, match: PoolMatchResult) -> bool:
        """Make this the pool to which positions refer, and return whether the pool has changed."""
        external_ids = match.external_ids
        if self._is_last_pool(match.digest, external_ids):
            return False

        id_digest = None if external_ids is None else compute_digest(external_ids.ids)
        self._last_pool = _PoolSummary(match.digest, id_digest, match.excluded_duplicates)
        self._records["position"] = ABSENT
        self._write_pool_records(match.tracked_ids, match, match.tracked_positions)
        self.novelty_detector.add_pool(
            match.content_hashes, external_ids, match.is_new, match.digest
        )
        return True

    def register_chunk(self, X: TableLike, external_ids: ExternalIds | None) -> ChunkMatchResult:
        """Match a stream's chunk against the earlier rows, and count its new rows."""
        content_hashes = self.hasher(X)
        if external_ids is not None and not external_ids.spans_chunks:
            external_ids = None

        novelty, occurrence_numbers = self.novelty_detector.add_chunk(content_hashes, external_ids)
        match = ChunkMatchResult(
            content_hashes,
            external_ids,
            novelty.is_new,
            novelty.excluded_duplicates,
            novelty.has_overlap,
            tracked_ids=EMPTY_INDICES,
            tracked_positions=EMPTY_INDICES,
            occurrence_numbers=occurrence_numbers,
        )
        if not match.has_overlap:
            return match

        # A row of the last pool may now be tracked through this chunk, without a pool position.
        self._last_pool = None
        return self._match_repeated_rows(match)

    def track_pool_rows(self, match: PoolMatchResult, positions: IntArray) -> IntArray:
        """Create records for rows of the current pool, and return their ids."""
        row_ids = self._allocate_records(len(positions))
        self._write_pool_records(row_ids, match, positions)
        return row_ids

    def track_chunk_row(self, match: ChunkMatchResult, position: int) -> int:
        """Create a record for a row of a chunk, and return its id."""
        external_id = 0
        namespace = NO_NAMESPACE
        if match.external_ids is not None:
            external_id = match.external_ids.ids[position]
            namespace = match.external_ids.namespace

        row_id = int(self._allocate_records(1)[0])
        content_hash = match.content_hashes[position]
        occurrence_number = match.occurrence_numbers.get(position, 0)
        record = (content_hash, occurrence_number, external_id, namespace, ABSENT, True)
        self._records[row_id] = record
        return row_id

    def untrack_rows(self, row_ids: IntArray) -> None:
        """Deactivate the records of these rows, so that the rows may be selected like any other."""
        self._records["is_active"][row_ids] = False
        self._records["position"][row_ids] = ABSENT

    def move_row(self, row_id: int, position: int) -> None:
        """Assign a tracked row to another position with the same content."""
        self._records["position"][row_id] = position
        self._stale_row_ids.append(row_id)

    def update_occurrence_numbers(self, match: PoolMatchResult) -> None:
        """Compute the occurrence numbers of the rows that were tracked or moved in this pool.

        This takes a pass over the pool, so it is deferred to the end of a call.
        """
        if not self._stale_row_ids:
            return

        row_ids = np.array(self._stale_row_ids)
        self._stale_row_ids = []
        row_ids = row_ids[self.get_positions(row_ids) != ABSENT]

        tracked_hashes = self._records["content_hash"][row_ids]
        candidate_positions = find_candidate_indices(match.content_hashes, tracked_hashes)
        occurrence_numbers = count_prior_occurrences(match.content_hashes[candidate_positions])
        candidate_indices = candidate_positions.searchsorted(self.get_positions(row_ids))
        self._records["occurrence_number"][row_ids] = occurrence_numbers[candidate_indices]

    def mark_selected(self, content_hash: int) -> None:
        """Record that a row with this content was selected."""
        self.novelty_detector.mark_selected(content_hash)

    def add_training_group(self, group: int) -> None:
        """Add a content hash or a duplicate group to `training_groups`."""
        self._training_groups.add(group)

    def get_tracked_contents(self) -> tuple[HashArray, IntArray]:
        """Return the content hash and the occurrence number of each tracked row."""
        records = self._records[self._records["is_active"]]
        return records["content_hash"], records["occurrence_number"].astype(int)

    def get_content_hash(self, row_id: int) -> int:
        return int(self._records["content_hash"][row_id])

    def get_positions(self, row_ids: Collection[int] | IntArray) -> IntArray:
        """Return the position of each row in the last pool, or `ABSENT`."""
        indices = row_ids if isinstance(row_ids, np.ndarray) else list(row_ids)
        return self._records["position"][indices]

    @property
    def _records(self) -> NDArray[np.void]:
        """A view of the used part of the record buffer."""
        return self._record_buffer[: self._record_count]

    def _allocate_records(self, count: int) -> IntArray:
        first_id = self._record_count
        if first_id + count > len(self._record_buffer):
            extra_count = count + int(_OVERALLOCATION_FRACTION * first_id)
            extra_records = np.zeros(extra_count, dtype=_RECORD_DTYPE)
            self._record_buffer = np.append(self._record_buffer, extra_records)

        self._record_count += count
        return np.arange(first_id, self._record_count)

    def _write_pool_records(
        self, row_ids: IntArray, match: PoolMatchResult, positions: IntArray
    ) -> None:
        records = self._records
        records["content_hash"][row_ids] = match.content_hashes[positions]
        records["position"][row_ids] = positions
        records["is_active"][row_ids] = True
        self._write_external_ids(row_ids, match.external_ids, positions)
        self._stale_row_ids += row_ids.tolist()

    def _write_external_ids(
        self, row_ids: IntArray, external_ids: ExternalIds | None, positions: IntArray
    ) -> None:
        if external_ids is not None:
            self._records["external_id"][row_ids] = external_ids.ids[positions]
            self._records["namespace"][row_ids] = external_ids.namespace

    def _is_last_pool(self, digest: int, external_ids: ExternalIds | None) -> bool:
        if self._last_pool is None or self._last_pool.content_digest != digest:
            return False
        return external_ids is None or self._last_pool.id_digest == compute_digest(external_ids.ids)

    def _locate_records(
        self, content_hashes: HashArray, external_ids: ExternalIds | None
    ) -> IntArray:
        """Return the position of each record among the given rows, or `ABSENT`.

        A record is matched by external id if both sides have one, and otherwise by content.
        """
        records = self._records
        positions = np.full(len(records), ABSENT)
        if len(records) == 0:
            return positions

        is_matched_by_content = records["is_active"].copy()
        if external_ids is not None:
            has_id = records["is_active"] & (records["namespace"] == external_ids.namespace)
            positions[has_id] = find_first_indices(records["external_id"][has_id], external_ids.ids)
            is_matched_by_content &= ~has_id
        if is_matched_by_content.any():
            positions[is_matched_by_content] = _locate_by_content(
                records[is_matched_by_content], content_hashes
            )

        # Records with equal contents and different ids may match the same position. A match by id
        # takes precedence, and then a record that was in the last pool.
        precedence = np.lexsort((records["position"] == ABSENT, is_matched_by_content))
        _, first_indices = np.unique(positions[precedence], return_index=True)
        matched_ids = precedence[first_indices]
        unique_positions = np.full(len(records), ABSENT)
        unique_positions[matched_ids] = positions[matched_ids]
        return unique_positions

    def _match_repeated_rows(self, match: ChunkMatchResult) -> ChunkMatchResult:
        """Return ``match`` with the tracked rows among those that were seen before."""
        repeated_positions = np.flatnonzero(~match.is_new)
        repeated_hashes = match.content_hashes[repeated_positions]
        repeated_ids = match.external_ids
        if repeated_ids is not None:
            repeated_ids = repeated_ids._replace(ids=repeated_ids.ids[repeated_positions])

        indices = self._locate_records(repeated_hashes, repeated_ids)
        tracked_ids = np.flatnonzero(indices != ABSENT)
        tracked_positions = repeated_positions[indices[tracked_ids]]
        self._write_external_ids(tracked_ids, match.external_ids, tracked_positions)

        excluded_duplicates = match.excluded_duplicates
        if not self.novelty_detector.can_rely_on_ids(match.external_ids):
            # An unmatched row with the content of a tracked row might be that row.
            tracked_hashes, _ = self.get_tracked_contents()
            is_ambiguous = np.isin(repeated_hashes, tracked_hashes)
            ambiguous_positions = np.setdiff1d(repeated_positions[is_ambiguous], tracked_positions)
            excluded_duplicates = np.union1d(excluded_duplicates, ambiguous_positions)

        return replace(
            match,
            excluded_duplicates=excluded_duplicates,
            tracked_ids=tracked_ids,
            tracked_positions=tracked_positions,
        )


def _locate_by_content(records: NDArray[np.void], content_hashes: HashArray) -> IntArray:
    """Return the position of each record's content and occurrence number, or `ABSENT`."""
    candidate_positions = find_candidate_indices(content_hashes, records["content_hash"])
    candidate_hashes = content_hashes[candidate_positions]
    candidate_keys = _hash_occurrences(candidate_hashes, count_prior_occurrences(candidate_hashes))
    record_keys = _hash_occurrences(records["content_hash"], records["occurrence_number"])

    # The index -1, for a key that is not found, selects the appended ABSENT.
    candidate_indices = find_first_indices(record_keys, candidate_keys)
    return np.append(candidate_positions, ABSENT)[candidate_indices]


def _hash_occurrences(content_hashes: HashArray, occurrence_numbers: IntArray) -> HashArray:
    return content_hashes ^ splitmix64(occurrence_numbers.astype(np.uint64))
