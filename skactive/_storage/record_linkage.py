"""Record linkage between changed items and the fingerprints of labeled items.

A change that preserves the fingerprints, such as a new column, is resolved silently. A change that
would make the labeler label the same items again raises a `StoreError` that names the cause.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from skactive._data.hashing import count_prior_occurrences, find_first_indices
from skactive._storage.fingerprints import (
    MAX_BUCKETS,
    Columns,
    FingerprintGroup,
    ItemFingerprinter,
)
from skactive._storage.item_keys import add_occurrence_suffix, remove_occurrence_suffix
from skactive._typing import HashArray, IntArray, Label
from skactive.exceptions import StoreError

# For each column of a stored schema, the index of the current column or MISSING_COLUMN.
ColumnMap: TypeAlias = list[int]

MISSING_COLUMN = -1

# Labeled items that are needed to diagnose a change. Heuristic: fewer could match by chance.
_MIN_DIAGNOSIS_ITEMS = 5

# The fraction of labeled items that must have exactly one match to diagnose a change. For unrelated
# items the number of matches is about Poisson-distributed, so at most 1/e have exactly one.
_MIN_UNIQUE_MATCH_FRACTION = 0.6

# The fraction of labeled items that must match in the other columns to diagnose a removed column.
# Heuristic: a majority.
_MIN_PARTIAL_MATCH_FRACTION = 0.5

# Columns that an error message lists when several share the changed bucket.
_MAX_REPORTED_COLUMNS = 3

_CHANGED_COLUMN_REMEDY = (
    "The stored labels would be queried again. Restore the column; or open the store once with the "
    "earlier items and ids=, and keep those ids; or, if these are other items, pass another task= "
    "or store=."
)


class LinkageResult(NamedTuple):
    """The stored keys that were matched, by item index, and the column map that matched them."""

    keys: dict[int, str]
    column_map: ColumnMap


def find_column_maps(stored_columns: Columns, current_columns: Columns) -> list[ColumnMap]:
    """Return the candidate maps from the columns of a stored schema to the current columns.

    Columns are matched by name if the two lists differ but share a name. Otherwise the stored
    columns must be the first or the last current columns; a single one may be at any index.
    """
    have_names = isinstance(stored_columns[0], str) and isinstance(current_columns[0], str)
    share_a_name = have_names and not set(stored_columns).isdisjoint(current_columns)
    if share_a_name and stored_columns != current_columns:
        index_by_name = {name: index for index, name in enumerate(current_columns)}
        return [[index_by_name.get(name, MISSING_COLUMN) for name in stored_columns]]

    added_count = len(current_columns) - len(stored_columns)
    if added_count < 0:
        return []

    if len(stored_columns) == 1 and added_count < MAX_BUCKETS:
        offsets = list(range(added_count + 1))
    else:
        offsets = sorted({0, added_count})
    return [list(range(offset, offset + len(stored_columns))) for offset in offsets]


def find_complete_column_map(stored_columns: Columns, current_columns: Columns) -> ColumnMap | None:
    """Return the first of `find_column_maps`, or None if it lacks a column or there is none."""
    column_maps = find_column_maps(stored_columns, current_columns)
    if not column_maps or MISSING_COLUMN in column_maps[0]:
        return None
    return column_maps[0]


def find_missing_columns(column_map: ColumnMap) -> list[int]:
    """Return the indices of the stored columns that have no current column."""
    return [index for index, mapped in enumerate(column_map) if mapped == MISSING_COLUMN]


def check_ids_unchanged(
    fingerprinter: ItemFingerprinter, group: FingerprintGroup, index_by_key: Mapping[str, int]
) -> None:
    """Raise a `StoreError` if most labeled items are present under a different id.

    This happens when row numbers are used as ids and the rows are reordered.

    Parameters
    ----------
    fingerprinter : ItemFingerprinter
        The fingerprinter of the current items.
    group : FingerprintGroup
        Content fingerprints of items whose keys were computed from ids.
    index_by_key : mapping of str to int
        The index of the item that now has each key, for the keys that are still in use.
    """
    column_map = find_complete_column_map(group.schema.columns, fingerprinter.columns)
    if column_map is None or len(group.fingerprints) < _MIN_DIAGNOSIS_ITEMS:
        return

    stored_hashes = group.stack_buckets().sum(axis=1)
    item_indices = np.array([index_by_key.get(key, -1) for key in group.get_keys()])
    is_id_present = item_indices >= 0
    is_unchanged = np.zeros(len(item_indices), dtype=bool)
    if is_id_present.any():
        buckets = fingerprinter.compute_buckets(item_indices[is_id_present].tolist(), column_map)
        is_unchanged[is_id_present] = buckets.sum(axis=1) == stored_hashes[is_id_present]

    # Avoid hashing all items if too few can have moved.
    if is_unchanged.mean() >= 1 - _MIN_UNIQUE_MATCH_FRACTION:
        return

    hashes, counts = np.unique(fingerprinter.compute_item_hashes(column_map), return_counts=True)
    has_moved = np.isin(stored_hashes, hashes[counts == 1]) & ~is_unchanged
    if has_moved.mean() > _MIN_UNIQUE_MATCH_FRACTION:
        raise StoreError(
            "The ids have changed: most labeled items now have a different id, as after "
            "reset_index(). Pass the earlier ids, or none; or, if these are other items, pass "
            "another task= or store=."
        )


class RecordLinker:
    """A matcher of items to orphaned labels, whose key no current item has.

    Parameters
    ----------
    fingerprinter : ItemFingerprinter
        The fingerprinter of the current items, or of their ids.
    labels : mapping of str to label
        The orphaned labels, by key.
    separates_duplicates : bool
        Whether each occurrence of an item has its own key.
    """

    def __init__(
        self,
        fingerprinter: ItemFingerprinter,
        labels: Mapping[str, Label | None],
        separates_duplicates: bool,
    ) -> None:
        self._fingerprinter = fingerprinter
        self._labels = labels
        self._separates_duplicates = separates_duplicates

    def link_items(self, group: FingerprintGroup) -> LinkageResult | None:
        """Match the items to the fingerprints of ``group``.

        Returns
        -------
        LinkageResult or None
            The result of the column map with the most matches, or None if no map applies.

        Raises
        ------
        StoreError
            If a column was removed or changed, or an item matches two different labels.
        """
        schema = group.schema
        keys = group.get_keys()
        stored_buckets = group.stack_buckets()

        best = None
        for column_map in find_column_maps(schema.columns, self._fingerprinter.columns):
            if MISSING_COLUMN in column_map:
                self._check_no_column_removed(schema.columns, column_map, stored_buckets)
                continue

            hashes = self._fingerprinter.compute_item_hashes(column_map)
            # Unless the items have been cast, a match would be with a nearby, different number.
            if schema.as_float32 and not self._is_cast_to_float32(column_map, hashes):
                continue

            matched_keys = self._match_keys(hashes, keys, stored_buckets.sum(axis=1))
            if best is None or len(matched_keys) > len(best.keys):
                best = LinkageResult(matched_keys, column_map)

        if best is not None and not schema.as_float32:
            linked_keys = set(best.keys.values())
            unlinked_buckets = stored_buckets[[key not in linked_keys for key in keys]]
            self._check_no_column_changed(schema.columns, best.column_map, unlinked_buckets)
        return best

    def _is_cast_to_float32(self, column_map: ColumnMap, hashes: HashArray) -> bool:
        cast_hashes = self._fingerprinter.compute_item_hashes(column_map, as_float32=True)
        return np.array_equal(hashes, cast_hashes)

    def _match_keys(
        self, hashes: HashArray, stored_keys: list[str], stored_hashes: HashArray
    ) -> dict[int, str]:
        """Return the stored key of each item whose hash is one of ``stored_hashes``."""
        # The inner dicts are sets that keep their insertion order.
        keys_by_hash: dict[int, dict[str, None]] = defaultdict(dict)
        for key, stored_hash in zip(stored_keys, stored_hashes.tolist(), strict=True):
            keys_by_hash[stored_hash][key] = None

        item_indices = np.flatnonzero(find_first_indices(hashes, stored_hashes) >= 0)
        matched_hashes = hashes[item_indices]
        occurrence_numbers = count_prior_occurrences(matched_hashes)

        matched_keys = {}
        for item_index, item_hash, occurrence_number in zip(
            item_indices.tolist(), matched_hashes.tolist(), occurrence_numbers.tolist(), strict=True
        ):
            candidate_keys = keys_by_hash[item_hash]
            base_keys = list(dict.fromkeys(map(remove_occurrence_suffix, candidate_keys)))
            self._check_labels_agree(item_index, base_keys)

            key = base_keys[0]
            if self._separates_duplicates:
                key = add_occurrence_suffix(key, occurrence_number)
            if key in candidate_keys:
                matched_keys[item_index] = key
        return matched_keys

    def _check_labels_agree(self, item_index: int, keys: list[str]) -> None:
        distinct_labels = {repr(self._labels[key]) for key in keys if key in self._labels}
        if len(distinct_labels) > 1:
            raise StoreError(
                f"Item {item_index} matches several labeled items, which have different saved "
                "labels. Pass the items, and any ids=, as they were when they were labeled."
            )

    def _find_discriminative_buckets(self, column_map: ColumnMap) -> IntArray:
        """Return the indices of the buckets that contain no column of row numbers."""
        row_number_columns = self._fingerprinter.find_row_number_columns()
        row_number_buckets = [
            index % MAX_BUCKETS
            for index, mapped in enumerate(column_map)
            if mapped in row_number_columns
        ]
        return np.setdiff1d(np.arange(min(len(column_map), MAX_BUCKETS)), row_number_buckets)

    def _check_no_column_removed(
        self, columns: Columns, column_map: ColumnMap, stored_buckets: HashArray
    ) -> None:
        """Raise if most labeled items match an item in the columns that are still present."""
        missing_columns = find_missing_columns(column_map)
        missing_buckets = np.array(missing_columns) % MAX_BUCKETS
        bucket_indices = np.setdiff1d(
            self._find_discriminative_buckets(column_map), missing_buckets
        )
        if len(bucket_indices) == 0:
            return

        stored_hashes = stored_buckets[:, bucket_indices].sum(axis=1)
        hashes = self._fingerprinter.compute_item_hashes(column_map, bucket_indices)
        is_matched = find_first_indices(stored_hashes, hashes) >= 0
        if is_matched.mean() > _MIN_PARTIAL_MATCH_FRACTION:
            raise StoreError(
                f"The items have lost the column {columns[missing_columns[0]]!r} since they were "
                f"labeled. {_CHANGED_COLUMN_REMEDY}"
            )

    def _check_no_column_changed(
        self, columns: Columns, column_map: ColumnMap, stored_buckets: HashArray
    ) -> None:
        """Raise if most labeled items match exactly one item when one bucket is left out."""
        stored_count, bucket_count = stored_buckets.shape
        if stored_count < _MIN_DIAGNOSIS_ITEMS or bucket_count < 2:
            return

        bucket_indices = self._find_discriminative_buckets(column_map)
        stored_sums = _compute_leave_one_out_sums(stored_buckets[:, bucket_indices])
        sorted_sums = [np.unique(sums) for sums in stored_sums]

        # For each left-out bucket, the indices in sorted_sums that the items match.
        matches: dict[int, list[IntArray]] = defaultdict(list)
        for buckets in self._fingerprinter.iter_buckets(column_map):
            item_sums = _compute_leave_one_out_sums(buckets[:, bucket_indices])
            for left_out, sums in enumerate(item_sums):
                matches[left_out].append(_find_in_sorted(sums, sorted_sums[left_out]))

        for left_out, match_batches in matches.items():
            match_counts = np.bincount(np.concatenate(match_batches))
            if np.sum(match_counts == 1) > _MIN_UNIQUE_MATCH_FRACTION * stored_count:
                bucket_columns = columns[bucket_indices[left_out] :: MAX_BUCKETS]
                names = " or ".join(map(repr, bucket_columns[:_MAX_REPORTED_COLUMNS]))
                raise StoreError(
                    f"The values in the column {names} have changed since the items were "
                    f"labeled. {_CHANGED_COLUMN_REMEDY}"
                )


def _compute_leave_one_out_sums(buckets: HashArray) -> HashArray:
    """Return each item's sum of all buckets but one, of shape (n_buckets, n_items)."""
    return (buckets.sum(axis=1, keepdims=True) - buckets).T


def _find_in_sorted(values: HashArray, sorted_values: HashArray) -> IntArray:
    """Return the index in ``sorted_values`` of each of ``values`` that occurs there."""
    indices = np.minimum(sorted_values.searchsorted(values), len(sorted_values) - 1)
    return indices[sorted_values[indices] == values].astype(np.int32)
