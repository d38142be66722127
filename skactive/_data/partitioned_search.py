"""Searches over `PartitionedRows` whose results have a size independent of the row count."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from skactive._data.containers import EMPTY_INDICES, count_rows
from skactive._data.hashing import count_prior_occurrences, find_first_indices
from skactive._data.partitioned import Partition, PartitionedRows
from skactive._typing import FloatArray, HashArray, IntArray, TableLike

# Returns hashes of shape (n_samples,) or (n_samples, n_hashes_per_row).
_HashFunction: TypeAlias = Callable[[TableLike], HashArray]


class DuplicateMatches(NamedTuple):
    """The rows that `find_duplicates` found."""

    positions: IntArray = EMPTY_INDICES
    # For each match, the number of earlier rows with the same hash.
    occurrence_numbers: IntArray = EMPTY_INDICES


class _PartitionMatches(NamedTuple):
    """The rows of one partition that have a requested hash."""

    positions: IntArray
    # For each match, the index of its hash among the distinct requested hashes.
    hash_indices: IntArray


class _SearchState(NamedTuple):
    """The result of `find_duplicates` for the partitions that have been combined so far."""

    # For each distinct requested hash, the number of rows that have it.
    occurrence_counts: IntArray
    matches: DuplicateMatches


def find_duplicates(
    rows: PartitionedRows,
    hash_rows: _HashFunction,
    hashes: HashArray,
    max_counts: int | IntArray,
    required_positions: IntArray = EMPTY_INDICES,
) -> DuplicateMatches:
    """Find the first rows that have each of ``hashes``.

    Parameters
    ----------
    rows : PartitionedRows
        The rows to search.
    hash_rows : callable
        Returns one hash, or several hashes, for each row of a partition.
    hashes : ndarray of shape (n_hashes,)
        The hashes to find.
    max_counts : int or ndarray of shape (n_hashes,)
        The maximum number of rows to return for each hash.
    required_positions : ndarray, default=empty
        Positions at which a matching row is returned regardless of ``max_counts``.

    Returns
    -------
    matches : DuplicateMatches
        The matching rows, in order of position.
    """
    if len(hashes) == 0:
        return DuplicateMatches()

    unique_hashes, hash_indices = np.unique(hashes, return_inverse=True)
    limits = np.zeros(len(unique_hashes), dtype=int)
    np.maximum.at(limits, hash_indices, max_counts)

    state = rows.map_reduce(
        partial(_match_partition, hash_rows, unique_hashes),
        partial(_merge_matches, limits, required_positions),
        _SearchState(np.zeros(len(unique_hashes), dtype=int), DuplicateMatches()),
    )
    return state.matches


def _match_partition(
    hash_rows: _HashFunction, unique_hashes: HashArray, partition: Partition
) -> _PartitionMatches:
    hash_indices = find_first_indices(hash_rows(partition.rows), unique_hashes)
    hash_indices = hash_indices.reshape(count_rows(partition.rows), -1)
    row_indices, column_indices = np.nonzero(hash_indices >= 0)
    return _PartitionMatches(
        positions=partition.start + row_indices,
        hash_indices=hash_indices[row_indices, column_indices],
    )


def _merge_matches(
    limits: IntArray, required_positions: IntArray, state: _SearchState, new: _PartitionMatches
) -> _SearchState:
    earlier_counts = state.occurrence_counts[new.hash_indices]
    occurrence_numbers = earlier_counts + count_prior_occurrences(new.hash_indices)
    is_within_limit = occurrence_numbers < limits[new.hash_indices]
    is_kept = is_within_limit | np.isin(new.positions, required_positions)

    matches = DuplicateMatches(
        np.append(state.matches.positions, new.positions[is_kept]),
        np.append(state.matches.occurrence_numbers, occurrence_numbers[is_kept]),
    )
    new_counts = np.bincount(new.hash_indices, minlength=len(limits))
    return _SearchState(state.occurrence_counts + new_counts, matches)


class TopK(NamedTuple):
    """The rows with the lowest keys, in ascending order of key."""

    positions: IntArray = EMPTY_INDICES
    keys: FloatArray = np.zeros(0)
    # The number of rows from which these were selected.
    total_count: int = 0

    @classmethod
    def from_keys(cls, positions: IntArray, keys: FloatArray, k: int) -> Self:
        """Select the ``k`` of ``positions`` with the lowest ``keys``. Ties keep their order."""
        if k < len(keys):
            candidates = np.flatnonzero(keys <= np.partition(keys, k)[k])
        else:
            candidates = np.arange(len(keys))

        selected = candidates[np.argsort(keys[candidates], kind="stable")[:k]]
        return cls(positions[selected], keys[selected], total_count=len(keys))

    @property
    def is_complete(self) -> bool:
        """Whether every ranked row was selected."""
        return len(self.positions) == self.total_count


def find_top_k(
    rows: PartitionedRows,
    rank_partition: Callable[[Partition], list[TopK]],
    max_counts: Sequence[int],
    *aligned: TableLike | None,
) -> list[TopK]:
    """Compute several rankings of ``rows`` in one pass. Ties are broken by position.

    Parameters
    ----------
    rows : PartitionedRows
        The rows to rank.
    rank_partition : callable
        Returns one `TopK` per ranking for a partition.
    max_counts : sequence of int
        The number of rows to keep in each ranking.
    *aligned : PartitionedRows, table-like or None
        Collections with the same number of rows, which fill `Partition.aligned_rows`.

    Returns
    -------
    rankings : list of TopK
        One ranking over all partitions for each element of ``max_counts``.
    """
    empty_rankings = [TopK()] * len(max_counts)
    merge = partial(_merge_rankings, max_counts)
    return rows.map_reduce(rank_partition, merge, empty_rankings, *aligned)


def _merge_rankings(
    max_counts: Sequence[int], earlier_rankings: list[TopK], later_rankings: list[TopK]
) -> list[TopK]:
    rankings = []
    for k, earlier, later in zip(max_counts, earlier_rankings, later_rankings, strict=True):
        positions = np.append(earlier.positions, later.positions)
        keys = np.append(earlier.keys, later.keys)
        merged = TopK.from_keys(positions, keys, k)
        rankings.append(merged._replace(total_count=earlier.total_count + later.total_count))
    return rankings
