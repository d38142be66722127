"""Searches on Dask workers for the items that may have stored labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from skactive._data.containers import EMPTY_INDICES
from skactive._data.partitioned import PartitionedRows
from skactive._data.partitioned_search import find_duplicates
from skactive._storage.fingerprints import MAX_BUCKETS, Columns, ItemFingerprinter
from skactive._storage.item_keys import compute_keys, keys_to_hashes, parse_occurrence_numbers
from skactive._storage.record_linkage import ColumnMap, find_column_maps, find_missing_columns
from skactive._typing import HashArray, IntArray, TableLike

# Matches to return beyond the labeled occurrence. One suffices to show that a match is not unique.
_EXTRA_MATCH_COUNT = 1


def find_items_by_key(items: PartitionedRows, keys: Sequence[str]) -> IntArray:
    """Return the indices of the items that have ``keys``, and of their earlier duplicates."""
    max_counts = _compute_max_match_counts(parse_occurrence_numbers(keys))
    return find_duplicates(items, _compute_key_hashes, keys_to_hashes(keys), max_counts).positions


def find_items_by_fingerprint(
    items: PartitionedRows,
    current_columns: Columns,
    stored_columns: Columns,
    stored_buckets: HashArray,
    occurrence_numbers: IntArray,
    *,
    partial_match: bool,
) -> IntArray:
    """Return the indices of the items that match stored fingerprints.

    Parameters
    ----------
    items : PartitionedRows
        The items, or their ids.
    current_columns : list of str or list of int
        The columns of ``items``.
    stored_columns : list of str or list of int
        The columns of the fingerprints.
    stored_buckets : ndarray of shape (n_fingerprints, n_buckets)
        The fingerprints.
    occurrence_numbers : ndarray of shape (n_fingerprints,)
        The occurrence of the item to which each fingerprint belongs.
    partial_match : bool
        If False, all buckets must match. If True, the buckets of removed columns are ignored, or
        any one bucket if no column was removed.

    Returns
    -------
    ndarray of shape (n_matches,)
        Item indices, which are not sorted and may repeat.
    """
    max_counts = _compute_max_match_counts(occurrence_numbers)
    item_indices = [EMPTY_INDICES]
    for column_map in find_column_maps(stored_columns, current_columns):
        masks = _create_bucket_masks(stored_buckets.shape[1], column_map, partial_match)
        if not masks.any():
            continue

        matches = find_duplicates(
            items,
            partial(_sum_masked_buckets, column_map, masks),
            (stored_buckets @ masks).ravel(),
            np.repeat(max_counts, masks.shape[1]),
        )
        item_indices.append(matches.positions)
    return np.concatenate(item_indices)


def _create_bucket_masks(
    bucket_count: int, column_map: ColumnMap, partial_match: bool
) -> HashArray:
    """Return a 0/1 matrix of shape (n_buckets, n_comparisons) that selects buckets to compare."""
    missing_buckets = [index % MAX_BUCKETS for index in find_missing_columns(column_map)]
    if missing_buckets and not partial_match:
        return np.zeros((bucket_count, 0), dtype=np.uint64)

    masks = np.ones((bucket_count, 1), dtype=np.uint64)
    if missing_buckets:
        masks[missing_buckets] = 0
    elif partial_match:
        return masks - np.eye(bucket_count, dtype=np.uint64)
    return masks


def _compute_max_match_counts(occurrence_numbers: IntArray) -> IntArray:
    return occurrence_numbers + 1 + _EXTRA_MATCH_COUNT


def _compute_key_hashes(items: TableLike) -> HashArray:
    return keys_to_hashes(compute_keys(items))


def _sum_masked_buckets(column_map: ColumnMap, masks: HashArray, items: TableLike) -> HashArray:
    """Return the hashes of ``items`` for each mask, of shape (n_items, n_comparisons)."""
    batches = ItemFingerprinter(items).iter_buckets(column_map)
    return np.concatenate([buckets @ masks for buckets in batches])
