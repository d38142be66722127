"""Detection of rows that are passed again, as opposed to new draws from the data.

A row that is passed again must not add to the budget or to the evidence for the risk bound. A new
draw that happens to equal an earlier row, as is common for discrete data, must add to both.
External ids tell the two cases apart. Without ids, a statistical test on the number of duplicates
does.
"""

from typing import NamedTuple

import numpy as np

from skactive._data.containers import EMPTY_INDICES
from skactive._data.hashing import compute_digest, count_prior_occurrences
from skactive._pool.frequency_sketch import FrequencySketch, Occurrences
from skactive._typing import BoolArray, HashArray, IntArray

# The namespace of rows that have no external ids.
NO_NAMESPACE = 0

# A chunk with this many distinct rows does not recur in the same order by chance. Heuristic.
_MIN_DISCRIMINATIVE_ROW_COUNT = 8


class ExternalIds(NamedTuple):
    """The ids that an Oracle assigns to the rows of a call.

    Attributes
    ----------
    namespace : int
        Ids are comparable only within one namespace.
    ids : ndarray of shape (n_samples,)
        A 64-bit id per row.
    spans_chunks : bool
        Whether the ids are unique across the chunks of a stream, and do not restart in each.
    """

    namespace: int
    ids: HashArray
    spans_chunks: bool


class Novelty(NamedTuple):
    """The classification of the rows of a call as new or previously seen.

    Attributes
    ----------
    is_new : ndarray of shape (n_samples,)
        Whether each row is a new draw.
    excluded_duplicates : ndarray of int
        The positions of rows that merely repeat another row, and are never queried.
    has_overlap : bool
        Whether any row has been seen before.
    """

    is_new: BoolArray
    excluded_duplicates: IntArray
    has_overlap: bool


class NoveltyDetector:
    """A summary of all rows seen, in bounded memory, that classifies further rows."""

    def __init__(self) -> None:
        self.content_sketch = FrequencySketch()
        self._id_sketch = FrequencySketch()
        self._chunk_digest_sketch = FrequencySketch()
        self._namespaces: set[int] = set()
        self._last_pool_digest: int | None = None
        self._selected_hashes: set[int] = set()
        # The number of consecutive sampled stream rows that had been seen before.
        self._duplicate_run_length = 0
        self._is_second_pass = False

    def can_rely_on_ids(self, external_ids: ExternalIds | None) -> bool:
        """Return whether all earlier rows have ids in the namespace of ``external_ids``."""
        return external_ids is not None and self._namespaces <= {external_ids.namespace}

    def classify_pool(self, content_hashes: HashArray, external_ids: ExternalIds | None) -> Novelty:
        """Classify the rows of a pool, without changing any state."""
        if external_ids is not None and self.can_rely_on_ids(external_ids):
            return self._classify_by_id(external_ids)

        row_count = len(content_hashes)
        if self.content_sketch.total_count == 0:
            return Novelty(np.ones(row_count, dtype=bool), EMPTY_INDICES, has_overlap=False)

        # A row is new if the pool holds more instances of its content than were seen before.
        sampled = self.content_sketch.count_occurrences(content_hashes)
        is_sample_new = sampled.occurrence_numbers >= sampled.previous_counts
        is_extra_instance = is_sample_new & (sampled.previous_counts > 0)
        extra_count = int(is_extra_instance.sum())

        excluded_duplicates: IntArray = EMPTY_INDICES
        if extra_count and not self._are_natural_duplicates(extra_count, int(is_sample_new.sum())):
            is_sample_new &= ~is_extra_instance
            excluded_duplicates = sampled.positions[is_extra_instance]

        is_new = _extend_to_all_rows(is_sample_new, sampled.positions, row_count)
        if external_ids is not None:
            by_id = self._classify_by_id(external_ids)
            is_new &= by_id.is_new
            excluded_duplicates = np.union1d(excluded_duplicates, by_id.excluded_duplicates)
        return Novelty(is_new, excluded_duplicates, has_overlap=not is_sample_new.all())

    def add_pool(
        self,
        content_hashes: HashArray,
        external_ids: ExternalIds | None,
        is_new: BoolArray,
        digest: int,
    ) -> None:
        """Count the new rows of a pool whose ``content_hashes`` have the given ``digest``."""
        self._last_pool_digest = digest
        if not is_new.any():
            return

        self.content_sketch.add_pool(content_hashes if is_new.all() else content_hashes[is_new])
        self._add_namespace(external_ids)
        if external_ids is not None:
            self._id_sketch.add_pool(external_ids.ids[is_new])

    def add_chunk(
        self, content_hashes: HashArray, external_ids: ExternalIds | None
    ) -> tuple[Novelty, dict[int, int]]:
        """Classify the rows of a stream's chunk, and count them.

        Returns
        -------
        novelty : Novelty
            The classification of the rows.
        occurrence_numbers : dict
            By position, the number of earlier rows with the same content. The default is 0.
        """
        sampled = self.content_sketch.count_occurrences(content_hashes)
        is_new: BoolArray = np.ones(len(content_hashes), dtype=bool)
        is_counted = np.ones(len(sampled.positions), dtype=bool)
        excluded_duplicates: IntArray = EMPTY_INDICES

        if not self.can_rely_on_ids(external_ids):
            self._detect_second_pass(content_hashes, sampled)
            is_new = self._find_new_contents(content_hashes, sampled)
            if self._is_second_pass:
                is_counted &= sampled.previous_counts == 0

        if external_ids is not None:
            by_id = self._classify_by_id(external_ids)
            is_new &= by_id.is_new
            is_counted &= by_id.is_new[sampled.positions]
            excluded_duplicates = by_id.excluded_duplicates
            self._add_chunk_ids(external_ids.ids[is_new])

        prior_counts = sampled.previous_counts + sampled.occurrence_numbers
        counted_hashes = content_hashes[sampled.positions[is_counted]]
        self.content_sketch.add_chunk(counted_hashes, prior_counts[is_counted])
        self._add_namespace(external_ids)

        occurrence_numbers: dict[int, int] = {}
        if prior_counts.any():
            # A row that is passed again is one of the earlier instances, not a further one.
            numbers = np.where(is_new[sampled.positions], prior_counts, sampled.occurrence_numbers)
            occurrence_numbers.update(
                zip(sampled.positions.tolist(), numbers.tolist(), strict=True)
            )
        novelty = Novelty(is_new, excluded_duplicates, has_overlap=not is_new.all())
        return novelty, occurrence_numbers

    def mark_selected(self, content_hash: int) -> None:
        """Store the hash of a selected row, to recognize it even if the sketch does not."""
        self._selected_hashes.add(content_hash)

    def _add_namespace(self, external_ids: ExternalIds | None) -> None:
        self._namespaces.add(NO_NAMESPACE if external_ids is None else external_ids.namespace)

    def _add_chunk_ids(self, new_ids: HashArray) -> None:
        sampled_ids = new_ids[self._id_sketch.find_sampled_positions(new_ids)]
        self._id_sketch.add_chunk(sampled_ids, np.zeros(len(sampled_ids), dtype=int))

    def _classify_by_id(self, external_ids: ExternalIds) -> Novelty:
        ids = external_ids.ids
        sampled_positions = self._id_sketch.find_sampled_positions(ids)
        is_sample_new = self._id_sketch.get_counts(ids[sampled_positions]) == 0
        excluded_duplicates = np.flatnonzero(count_prior_occurrences(ids))

        is_new = _extend_to_all_rows(is_sample_new, sampled_positions, len(ids))
        is_new[excluded_duplicates] = False
        return Novelty(is_new, excluded_duplicates, has_overlap=not is_sample_new.all())

    def _are_natural_duplicates(self, duplicate_count: int, row_count: int) -> bool:
        """Return whether ``row_count`` new draws could well include so many duplicates."""
        if not self.content_sketch.has_common_duplicates:
            return False
        return not self.content_sketch.has_excess_duplicates(duplicate_count, row_count)

    def _detect_second_pass(self, content_hashes: HashArray, sampled: Occurrences) -> None:
        """Set ``_is_second_pass`` to whether this chunk replays earlier rows."""
        sampled_count = len(sampled.positions)
        duplicate_count = int(np.count_nonzero(sampled.previous_counts))
        are_all_duplicates = duplicate_count == sampled_count

        # A chunk without a sampled row is assumed to be like the previous chunk.
        if sampled_count > 0:
            # A second pass may arrive row by row, so the evidence accumulates over chunks.
            run_length = self._duplicate_run_length if are_all_duplicates else 0
            self._duplicate_run_length = run_length + duplicate_count if are_all_duplicates else 0
            self._is_second_pass = (
                duplicate_count > 0
                and self.content_sketch.has_excess_duplicates(
                    run_length + duplicate_count, run_length + sampled_count
                )
            )

        if duplicate_count > 0 or sampled.occurrence_numbers.any():
            self._detect_repeated_chunk(content_hashes, are_all_duplicates)

    def _detect_repeated_chunk(self, content_hashes: HashArray, are_all_duplicates: bool) -> None:
        """Set ``_is_second_pass`` if this chunk equals an earlier chunk or the last pool.

        For discrete data, the number of duplicates cannot reveal a second pass.
        """
        if len(content_hashes) < _MIN_DISCRIMINATIVE_ROW_COUNT:
            return

        digest = compute_digest(content_hashes)
        digest_array = np.array([digest], dtype=np.uint64)
        is_repeated = are_all_duplicates and (
            digest == self._last_pool_digest
            or self._chunk_digest_sketch.get_counts(digest_array)[0] > 0
        )
        if not is_repeated:
            self._chunk_digest_sketch.add_chunk(digest_array, np.zeros(1, dtype=int))
        elif len(np.unique(content_hashes)) >= _MIN_DISCRIMINATIVE_ROW_COUNT:
            self._is_second_pass = True

    def _find_new_contents(self, content_hashes: HashArray, sampled: Occurrences) -> BoolArray:
        """Return a mask of the rows of a chunk that count as new, judged by their contents."""
        row_count = len(content_hashes)
        is_sample_new = sampled.previous_counts == 0
        if self._is_second_pass:
            return _extend_to_all_rows(is_sample_new, sampled.positions, row_count)

        is_new = np.ones(row_count, dtype=bool)
        if self.content_sketch.has_common_duplicates:
            return is_new

        is_new[sampled.positions] = is_sample_new
        if len(sampled.positions) < row_count:
            hashes = content_hashes.tolist()
            if not self._selected_hashes.isdisjoint(hashes):
                is_new &= [value not in self._selected_hashes for value in hashes]
        return is_new


def _extend_to_all_rows(
    is_sample_new: BoolArray, sampled_positions: IntArray, row_count: int
) -> BoolArray:
    """Return a mask of new rows, in which unsampled rows are new only if all sampled rows are."""
    is_new = np.full(row_count, is_sample_new.all())
    is_new[sampled_positions] = is_sample_new
    return is_new
