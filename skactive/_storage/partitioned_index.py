"""The mapping from the items of a Dask collection to their keys in the label store."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from skactive._data.containers import count_rows, iter_rows, take_rows
from skactive._data.hashing import RowHasher, count_prior_occurrences, splitmix64
from skactive._data.partitioned import LazyRange, PartitionedRows
from skactive._data.partitioned_search import find_duplicates
from skactive._data.random_order import compute_position_sort_keys
from skactive._storage.fingerprints import (
    FingerprinterPair,
    FingerprintGroup,
    ItemFingerprint,
    ItemFingerprinter,
    group_fingerprints,
)
from skactive._storage.item_index import (
    INVALID_IDS_MESSAGE,
    BaseItemIndex,
    ItemIndex,
    ItemIndices,
    ItemMetadata,
)
from skactive._storage.item_keys import (
    add_occurrence_suffix,
    compute_keys,
    keys_to_hashes,
    parse_occurrence_numbers,
)
from skactive._storage.label_store import LabelStore, StoredLabel
from skactive._storage.partitioned_linkage import find_items_by_fingerprint, find_items_by_key
from skactive._typing import HashArray, IntArray, TableLike

# Leading items from which the columns are inferred. Heuristic.
_HEAD_ITEM_COUNT = 100

# If fewer of the stored labels have an exact match, partial matches are fetched too, so that a
# removed or changed column is reported. Heuristic: a majority.
_MIN_EXACT_MATCH_FRACTION = 0.5


class PartitionedItemIndex(BaseItemIndex):
    """The index of items that are partitioned across Dask workers.

    Keys are computed on demand and cached. They equal those of `ItemIndex`, so one store serves
    the same items in memory and on Dask.

    Parameters
    ----------
    items : PartitionedRows
        The items.
    ids : PartitionedRows or None
        One distinct id per item, or None to identify the items by their content.
    """

    def __init__(self, items: PartitionedRows, ids: PartitionedRows | None) -> None:
        self._invalid_ids_message = INVALID_IDS_MESSAGE.format(item_count=len(items))
        if ids is not None and len(ids) != len(items):
            raise ValueError(self._invalid_ids_message)

        self._items = items
        self._ids = ids
        self.has_ids = ids is not None
        self._head_indices = np.arange(min(len(items), _HEAD_ITEM_COUNT))
        self._item_columns = ItemFingerprinter(items[self._head_indices]).columns
        self.schema = self._create_subset_index(self._head_indices).schema

        # The keys and exact keys that have been computed, by item index.
        self._keys: dict[int, str] = {}
        self._exact_keys: dict[int, str] = {}

    def link_to_store(self, store: LabelStore, stored_labels: Mapping[str, StoredLabel]) -> None:
        self._salt = store.salt
        self._numbers_duplicates = store.separates_duplicates and not self.has_ids

        # The workers only find candidates. An in-memory index of those makes the decisions.
        item_indices = self._head_indices
        if stored_labels:
            candidates = self._find_candidates(store.load_fingerprints(), stored_labels.keys())
            item_indices = np.union1d(item_indices, candidates)
        subset_index = self._create_subset_index(item_indices)
        subset_index.link_to_store(store, stored_labels)

        exact_keys = subset_index.get_exact_keys(store.separates_duplicates)
        keys = subset_index.get_keys(range(len(item_indices)))
        self._linked_keys = {
            exact_key: key
            for exact_key, key in zip(exact_keys, keys, strict=True)
            if exact_key != key
        }
        self._cache_keys(item_indices.tolist(), exact_keys)

    def get_keys(self, item_indices: Sequence[int] | IntArray) -> list[str]:
        indices = np.asarray(item_indices, dtype=int).tolist()
        uncached_indices = sorted({index for index in indices if index not in self._keys})
        if uncached_indices:
            self._cache_keys(uncached_indices, self._compute_exact_keys(uncached_indices))
        return [self._keys[index] for index in indices]

    def get_ids(self, item_indices: Sequence[int] | IntArray) -> list[object] | None:
        return None if self._ids is None else list(iter_rows(self._ids[item_indices]))

    def find_keys(
        self, item_indices: ItemIndices, keys: Collection[str] | None = None
    ) -> dict[int, str]:
        # The cache suffices, since it includes the first occurrence of each labeled item.
        matches = {index: key for index, key in self._keys.items() if keys is None or key in keys}
        if isinstance(item_indices, LazyRange):
            return dict(sorted(matches.items()))

        return {
            position: matches[index]
            for position, index in enumerate(item_indices.tolist())
            if index in matches
        }

    def get_metadata(self, item_indices: ItemIndices) -> ItemMetadata:
        indices = np.asarray(item_indices)
        duplicate_groups = _hash_keys_with_suffixes(self.get_keys(indices))

        # Keys without suffixes may repeat. Replace their occurrence number of 0 with the count
        # within this selection, so that the ids are computed as in ItemIndex.
        hashes = _hash_keys_with_suffixes([self._exact_keys[index] for index in indices.tolist()])
        occurrence_hashes = splitmix64(count_prior_occurrences(hashes).astype(np.uint64))
        first_occurrence_hash = splitmix64(np.zeros(1, dtype=np.uint64))

        return ItemMetadata(
            external_ids=hashes ^ occurrence_hashes ^ first_occurrence_hash,
            sort_keys=compute_position_sort_keys(indices, self._salt),
            duplicate_groups=duplicate_groups,
            has_duplicates=bool(count_prior_occurrences(duplicate_groups).any()),
        )

    def compute_fingerprints(self, item_indices: Sequence[int]) -> list[ItemFingerprint]:
        fingerprinters = FingerprinterPair(self._items[item_indices], self.get_ids(item_indices))
        keys = self.get_keys(item_indices)
        return fingerprinters.create_fingerprints(range(len(item_indices)), keys)

    def find_items_by_id(self, ids: list[object]) -> list[int]:
        """Return the indices of the items whose id equals one of ``ids`` after normalization."""
        if self._ids is None:
            return []

        item_indices = find_items_by_fingerprint(
            self._ids,
            current_columns=[0],
            stored_columns=[0],
            stored_buckets=ItemFingerprinter(ids).compute_buckets(range(len(ids)), column_map=[0]),
            occurrence_numbers=np.zeros(len(ids), dtype=int),
            partial_match=False,
        )
        # Caching the keys detects an id that several items have.
        self.get_keys(item_indices)
        return item_indices.tolist()

    def _create_subset_index(self, item_indices: IntArray) -> ItemIndex:
        return ItemIndex(self._items[item_indices], self.get_ids(item_indices))

    def _cache_keys(self, item_indices: list[int], exact_keys: list[str]) -> None:
        if self.has_ids:
            distinct_keys = {*self._exact_keys.values(), *exact_keys}
            if len(distinct_keys) < len(self._exact_keys) + len(exact_keys):
                raise ValueError(
                    f"{self._invalid_ids_message} A Dask index may restart in each partition."
                )

        for index, exact_key in zip(item_indices, exact_keys, strict=True):
            self._exact_keys[index] = exact_key
            self._keys[index] = self._linked_keys.get(exact_key, exact_key)

    def _compute_exact_keys(self, item_indices: list[int]) -> list[str]:
        """Return the exact keys. Their occurrence suffixes require a pass over all items."""
        ids = self.get_ids(item_indices)
        keys = compute_keys(self._items[item_indices] if ids is None else ids)
        if not self._numbers_duplicates:
            return keys

        hasher = RowHasher()
        content_hashes = hasher(self._items[item_indices])
        matches = find_duplicates(
            self._items,
            partial(_compute_candidate_key_hashes, content_hashes, hasher),
            keys_to_hashes(keys),
            max_counts=0,
            required_positions=np.array(item_indices),
        )
        return list(map(add_occurrence_suffix, keys, matches.occurrence_numbers.tolist()))

    def _find_candidates(
        self, fingerprints: list[ItemFingerprint], stored_keys: Collection[str]
    ) -> IntArray:
        """Return the indices of the items that may have stored labels."""
        # Labels from format 1 have no fingerprints.
        fingerprinted_keys = {fingerprint.key for fingerprint in fingerprints}
        format_1_keys = sorted(set(stored_keys) - fingerprinted_keys)
        key_source = self._items if self._ids is None else self._ids
        key_matches = find_items_by_key(key_source, format_1_keys)

        groups = group_fingerprints(fingerprints, stored_keys)
        exact_matches = self._search_groups(groups, partial_match=False)
        candidates = np.concatenate([key_matches, *exact_matches])
        if len(candidates) >= _MIN_EXACT_MATCH_FRACTION * len(stored_keys):
            return candidates
        return np.concatenate([candidates, *self._search_groups(groups, partial_match=True)])

    def _search_groups(self, groups: list[FingerprintGroup], partial_match: bool) -> list[IntArray]:
        """Return the indices of the matching items for each group that can be compared."""
        matches = []
        for group in groups:
            describes_ids = group.schema.describes_ids
            rows = self._ids if describes_ids else self._items
            if rows is None:
                continue

            item_indices = find_items_by_fingerprint(
                rows,
                current_columns=self.schema.columns if describes_ids else self._item_columns,
                stored_columns=group.schema.columns,
                stored_buckets=group.stack_buckets(),
                occurrence_numbers=parse_occurrence_numbers(group.get_keys()),
                partial_match=partial_match,
            )
            matches.append(item_indices)
        return matches


def _hash_keys_with_suffixes(keys: list[str]) -> HashArray:
    """Return a 64-bit hash of each key that also depends on its occurrence suffix."""
    return keys_to_hashes(keys) ^ splitmix64(parse_occurrence_numbers(keys).astype(np.uint64))


def _compute_candidate_key_hashes(
    content_hashes: HashArray, hasher: RowHasher, items: TableLike
) -> HashArray:
    """Return the key hash of each item that has one of ``content_hashes``, and 0 for the others.

    Keys are much slower to compute than content hashes.
    """
    candidate_indices = np.flatnonzero(np.isin(hasher(items), content_hashes))
    candidate_keys = compute_keys(take_rows(items, candidate_indices))

    key_hashes = np.zeros(count_rows(items), dtype=np.uint64)
    key_hashes[candidate_indices] = keys_to_hashes(candidate_keys)
    return key_hashes
