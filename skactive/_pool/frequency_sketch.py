"""Occurrence counts of row hashes in bounded memory, and a test for excess duplicates."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from skactive._data.hashing import count_prior_occurrences
from skactive._typing import BoolArray, HashArray, IntArray

# The largest number of distinct hashes that are counted. They take 3 MB.
CAPACITY = 1 << 18

# A merge copies the whole table, so the hashes of a stream are buffered until there are this many
# chunks of them, and at least this many hashes. Heuristic.
_BUFFERED_CHUNK_COUNT = 32
_MIN_BUFFER_SIZE = 8192

# Selects the low bits of a hash that index the bit filter. With 16 entries per counted hash, about
# one new hash in 16 passes the filter.
_FILTER_MASK = np.uint64(16 * CAPACITY - 1)

# Below this duplicate rate, excluding duplicates from an audit hardly biases it. Heuristic.
_NEGLIGIBLE_DUPLICATE_RATE = 0.02
# The significance level of the binomial test for excess duplicates. Heuristic.
_SIGNIFICANCE_LEVEL = 1e-3

_MAX_HASH = np.uint64(np.iinfo(np.uint64).max)
# The last element of each sorted array, so that searchsorted always returns a valid index.
_SENTINEL = np.array([_MAX_HASH])


class Occurrences(NamedTuple):
    """The counts of those hashes of an array that a `FrequencySketch` samples.

    Attributes
    ----------
    positions : ndarray of shape (n_sampled,)
        The indices of the sampled hashes in the array.
    previous_counts : ndarray of shape (n_sampled,)
        The count of each hash in the sketch.
    occurrence_numbers : ndarray of shape (n_sampled,)
        The number of equal hashes earlier in the array.
    """

    positions: IntArray
    previous_counts: IntArray
    occurrence_numbers: IntArray


class FrequencySketch:
    """Exact counts of all hashes up to a threshold.

    The threshold decreases as needed to keep at most `CAPACITY` distinct hashes. Those are a
    uniform sample of all distinct hashes.

    Attributes
    ----------
    total_count : int
        The sum of all counts.
    """

    def __init__(self) -> None:
        self.total_count = 0
        self._threshold = _MAX_HASH
        self._singleton_count = 0
        # Sorted distinct hashes, and their counts.
        self._hashes: HashArray = _SENTINEL
        self._counts = np.zeros(1, dtype=np.uint32)
        # Sorted hashes, with duplicates, that are not yet merged into _hashes.
        self._buffer: HashArray = _SENTINEL
        self._bit_filter: BoolArray | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_bit_filter": None}

    @property
    def table_size(self) -> int:
        """The number of distinct hashes in the table, which excludes the buffer."""
        return len(self._hashes) - len(_SENTINEL)

    @property
    def has_common_duplicates(self) -> bool:
        """Whether independent draws from the data often equal earlier rows."""
        return self._duplicate_rate >= _NEGLIGIBLE_DUPLICATE_RATE

    def find_sampled_positions(self, hashes: HashArray) -> IntArray:
        """Return the indices of the hashes that do not exceed the threshold."""
        return (hashes <= self._threshold).nonzero()[0]

    def count_occurrences(self, hashes: HashArray) -> Occurrences:
        """Count the earlier occurrences of each sampled hash, in the sketch and in ``hashes``."""
        positions = self.find_sampled_positions(hashes)
        sampled_hashes = hashes[positions]
        return Occurrences(
            positions, self.get_counts(sampled_hashes), count_prior_occurrences(sampled_hashes)
        )

    def get_counts(self, hashes: HashArray) -> IntArray:
        """Return the count of each hash, which is 0 for a hash that is not sampled."""
        counts = np.zeros(len(hashes), dtype=np.int64)
        candidate_positions = self._get_bit_filter()[hashes & _FILTER_MASK].nonzero()[0]
        if len(candidate_positions) == 0:
            return counts

        candidates = hashes[candidate_positions]
        indices = self._hashes.searchsorted(candidates)
        table_counts = np.where(self._hashes[indices] == candidates, self._counts[indices], 0)
        buffer_starts = self._buffer.searchsorted(candidates, side="left")
        buffer_ends = self._buffer.searchsorted(candidates, side="right")
        counts[candidate_positions] = table_counts + (buffer_ends - buffer_starts)
        return counts

    def has_excess_duplicates(self, duplicate_count: int, row_count: int) -> bool:
        """Test whether more rows match earlier ones than independent draws would.

        The observation is that ``duplicate_count`` of ``row_count`` rows match an earlier row.
        """
        # The rate is only an estimate, so the null hypothesis allows about twice as much, but at
        # most the midpoint between the rate and 1.
        rate = self._duplicate_rate
        null_rate = min(2 * rate + 1 / (self.total_count + 1), (1 + rate) / 2)
        p_value = bdtrc(duplicate_count - 1, row_count, null_rate)
        return bool(p_value < _SIGNIFICANCE_LEVEL)

    def add_pool(self, hashes: HashArray) -> None:
        """Count the hashes of a pool."""
        self._merge_into_table(hashes)
        self._bit_filter = None

    def add_chunk(self, hashes: HashArray, prior_counts: IntArray) -> None:
        """Count sampled ``hashes``, each of which has occurred ``prior_counts`` times before."""
        self._get_bit_filter()[hashes & _FILTER_MASK] = True

        max_buffer_size = max(_BUFFERED_CHUNK_COUNT * len(hashes), _MIN_BUFFER_SIZE)
        if len(self._buffer) + len(hashes) > min(max_buffer_size, CAPACITY):
            self._merge_into_table(hashes)
            return
        if len(hashes) == 0:
            return

        # A stable sort merges two sorted runs in one pass.
        self._buffer = np.concatenate([self._buffer, np.sort(hashes)])
        self._buffer.sort(kind="stable")

        # A first occurrence adds a singleton, and a second occurrence removes one.
        self._singleton_count += int(np.count_nonzero(prior_counts == 0))
        self._singleton_count -= int(np.count_nonzero(prior_counts == 1))
        self.total_count += len(hashes)

    @property
    def _duplicate_rate(self) -> float:
        """The Good-Turing estimate (Good 1953) of the probability that a draw is a duplicate."""
        if self.total_count == 0:
            return 0.0
        return 1 - self._singleton_count / self.total_count

    def _get_bit_filter(self) -> BoolArray:
        """Return a table that is True at the low bits of every counted hash, built on first use.

        The table saves most new rows the binary searches, which slow a long stream by about 10%.
        """
        if self._bit_filter is None:
            bit_filter = np.zeros(int(_FILTER_MASK) + 1, dtype=bool)
            bit_filter[self._hashes & _FILTER_MASK] = True
            bit_filter[self._buffer & _FILTER_MASK] = True
            self._bit_filter = bit_filter
        return self._bit_filter

    def _merge_into_table(self, hashes: HashArray) -> None:
        """Add the buffer and ``hashes`` to the table, and lower the threshold if necessary."""
        new_hashes, new_counts = _count_smallest_hashes(np.concatenate([self._buffer[:-1], hashes]))
        merged_hashes = np.concatenate([self._hashes[:-1], new_hashes])
        merged_counts = np.concatenate([self._counts[:-1], new_counts])
        order = np.argsort(merged_hashes, kind="stable")
        merged_hashes = merged_hashes[order]
        merged_counts = merged_counts[order]

        # A hash that is in both arrays now occupies two adjacent entries.
        pair_starts = np.flatnonzero(merged_hashes[1:] == merged_hashes[:-1])
        if len(pair_starts) > 0:
            merged_counts[pair_starts] += merged_counts[pair_starts + 1]
            merged_hashes = np.delete(merged_hashes, pair_starts + 1)
            merged_counts = np.delete(merged_counts, pair_starts + 1)

        if len(merged_hashes) > CAPACITY:
            self._threshold = min(self._threshold, merged_hashes[CAPACITY - 1])
        table_size = merged_hashes.searchsorted(self._threshold, side="right")

        self._hashes = np.append(merged_hashes[:table_size], _SENTINEL)
        self._counts = np.append(merged_counts[:table_size], np.uint32(0))
        self._buffer = _SENTINEL
        self.total_count = int(self._counts.sum())
        self._singleton_count = int(np.count_nonzero(self._counts == 1))


def _count_smallest_hashes(hashes: HashArray) -> tuple[HashArray, IntArray]:
    """Return the ``CAPACITY + 1`` smallest distinct hashes and their counts.

    ``hashes`` is sorted in place. The extra hash shows the caller that the capacity is exceeded.
    """
    hashes.sort()
    is_run_end = np.ones(len(hashes), dtype=bool)
    is_run_end[:-1] = hashes[1:] != hashes[:-1]
    run_ends = np.flatnonzero(is_run_end)[: CAPACITY + 1]
    return hashes[run_ends], np.diff(run_ends, prepend=-1).astype(np.uint32)
