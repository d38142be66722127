"""The mapping from an Oracle's items to their keys in the label store."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from skactive._data.containers import count_rows, take_rows
from skactive._data.hashing import count_prior_occurrences, find_member_indices, splitmix64
from skactive._data.partitioned import LazyRange
from skactive._data.random_order import hashes_to_sort_keys
from skactive._storage.fingerprints import (
    FingerprinterPair,
    FingerprintGroup,
    FingerprintSchema,
    ItemFingerprint,
    group_fingerprints,
)
from skactive._storage.item_keys import (
    add_occurrence_suffix,
    compute_format_1_sort_keys,
    compute_keys,
    keys_to_hashes,
)
from skactive._storage.label_store import LabelStore, StoredLabel
from skactive._storage.record_linkage import (
    ColumnMap,
    RecordLinker,
    check_ids_unchanged,
    find_complete_column_map,
)
from skactive._typing import FloatArray, HashArray, IntArray, TableLike

# The items of an Oracle or of a slice of it. A LazyRange stands for all items of a Dask collection.
ItemIndices: TypeAlias = IntArray | LazyRange

INVALID_IDS_MESSAGE = "ids must hold one distinct value for each of the {item_count} items."

# Attributes a warning of `ItemIndex.link_to_store` to the code that creates the Oracle.
_USER_STACK_LEVEL = 4


class ItemMetadata(NamedTuple):
    """The identity and the audit order of a selection of items.

    Attributes
    ----------
    external_ids : ndarray of shape (n_items,)
        A 64-bit id for each item, which also distinguishes duplicates.
    sort_keys : ndarray of shape (n_items,)
        Uniform random numbers that define the audit order.
    duplicate_groups : ndarray of shape (n_items,)
        Hashes that are equal for items that share a label.
    has_duplicates : bool
        False if no two of the items share a label.
    """

    external_ids: HashArray
    sort_keys: FloatArray
    duplicate_groups: HashArray
    has_duplicates: bool


class BaseItemIndex(ABC):
    """Interface for looking up the store keys of items.

    An item's *exact key* is computed from its id, or else from its content. Its *key* is the one
    under which its label is stored, which differs if the item has changed since it was labeled.
    `link_to_store` must be called once before any other method.

    Attributes
    ----------
    has_ids : bool
        Whether the user has passed ids.
    schema : FingerprintSchema
        The schema of the ids if there are any, else of the items.
    """

    has_ids: bool
    schema: FingerprintSchema

    @abstractmethod
    def link_to_store(self, store: LabelStore, stored_labels: Mapping[str, StoredLabel]) -> None:
        """Assign to each item the key of its stored label, if it has one.

        Parameters
        ----------
        store : LabelStore
            The opened store. Missing fingerprints are added to it, and keys may be replaced.
        stored_labels : mapping of str to StoredLabel
            All labels of the store, by key.

        Raises
        ------
        StoreError
            If the labeled items have changed in a way that cannot be resolved.
        """

    @abstractmethod
    def get_keys(self, item_indices: Sequence[int] | IntArray) -> list[str]:
        """Return the key of each of ``item_indices``."""

    @abstractmethod
    def get_ids(self, item_indices: Sequence[int] | IntArray) -> list[object] | None:
        """Return the user's id of each of ``item_indices``, or None if there are no ids."""

    @abstractmethod
    def find_keys(
        self, item_indices: ItemIndices, keys: Collection[str] | None = None
    ) -> dict[int, str]:
        """Return the keys of those items that may have a stored label.

        Parameters
        ----------
        item_indices : ndarray of shape (n_items,) or LazyRange
            The items to search.
        keys : collection of str, optional
            If given, only items with one of these keys are returned.

        Returns
        -------
        dict of int to str
            Keys by position in ``item_indices``.
        """

    @abstractmethod
    def get_metadata(self, item_indices: ItemIndices) -> ItemMetadata:
        """Return the identity and the audit order of ``item_indices``."""

    @abstractmethod
    def compute_fingerprints(self, item_indices: Sequence[int]) -> list[ItemFingerprint]:
        """Return the fingerprints to store with the labels of ``item_indices``."""


class ItemIndex(BaseItemIndex):
    """The index of items that are in memory.

    Parameters
    ----------
    items : table-like
        The items.
    ids : sequence or None
        One distinct id per item, or None to identify the items by their content.
    """

    def __init__(self, items: TableLike, ids: Sequence[object] | None) -> None:
        self._ids = ids
        self.has_ids = ids is not None
        # The exact keys without occurrence suffixes.
        self._base_keys = compute_keys(items if ids is None else ids)
        self._base_hashes = keys_to_hashes(self._base_keys)
        self._occurrence_numbers = count_prior_occurrences(self._base_hashes)

        item_count = count_rows(items)
        if ids is not None and (len(ids) != item_count or self._occurrence_numbers.any()):
            raise ValueError(INVALID_IDS_MESSAGE.format(item_count=item_count))

        self._fingerprinters = FingerprinterPair(items, ids)
        self.schema = self._fingerprinters.key_schema

    def get_exact_keys(self, separates_duplicates: bool) -> list[str]:
        """Return the exact key of each item, with occurrence suffixes if requested."""
        keys = list(self._base_keys)
        if separates_duplicates:
            for index in np.flatnonzero(self._occurrence_numbers).tolist():
                keys[index] = add_occurrence_suffix(keys[index], self._occurrence_numbers[index])
        return keys

    def link_to_store(self, store: LabelStore, stored_labels: Mapping[str, StoredLabel]) -> None:
        self._keys = self.get_exact_keys(store.separates_duplicates)
        exact_matches = self._locate_keys(stored_labels)
        orphaned_keys = stored_labels.keys() - exact_matches.keys()
        fingerprints = store.load_fingerprints() if stored_labels else []

        column_maps = {}
        if orphaned_keys:
            groups = group_fingerprints(fingerprints, orphaned_keys)
            column_maps = self._link_orphaned_keys(store, groups, stored_labels, orphaned_keys)
        if self.has_ids:
            self._check_ids_unchanged(fingerprints, stored_labels)

        self._add_missing_fingerprints(store, fingerprints, exact_matches)
        if column_maps and self.has_ids:
            self._replace_keys_with_ids(store, orphaned_keys)
        if orphaned_keys and not exact_matches and not fingerprints:
            warnings.warn(
                f"None of the {len(orphaned_keys)} labels in {store.path} belongs to these items. "
                "If they are the same items in another form, open the store once with them as they "
                "were, so that their fingerprints are saved.",
                stacklevel=_USER_STACK_LEVEL,
            )

        self._key_hashes = keys_to_hashes(self._keys) if column_maps else self._base_hashes
        self._metadata = self._compute_metadata(store, column_maps)

    def get_keys(self, item_indices: Sequence[int] | IntArray) -> list[str]:
        return take_rows(self._keys, item_indices)

    def get_ids(self, item_indices: Sequence[int] | IntArray) -> list[object] | None:
        return None if self._ids is None else take_rows(self._ids, item_indices)

    def find_keys(
        self, item_indices: ItemIndices, keys: Collection[str] | None = None
    ) -> dict[int, str]:
        indices = np.asarray(item_indices)
        if keys is None:
            return dict(enumerate(self.get_keys(indices)))

        # Compare 64-bit hashes first, so that only few strings are looked up.
        positions = find_member_indices(self._key_hashes[indices], keys_to_hashes(keys))
        candidates = zip(positions.tolist(), self.get_keys(indices[positions]), strict=True)
        return {position: key for position, key in candidates if key in keys}

    def get_metadata(self, item_indices: ItemIndices) -> ItemMetadata:
        indices = np.asarray(item_indices)
        return ItemMetadata(
            external_ids=self._metadata.external_ids[indices],
            sort_keys=self._metadata.sort_keys[indices],
            duplicate_groups=self._metadata.duplicate_groups[indices],
            has_duplicates=self._metadata.has_duplicates,
        )

    def compute_fingerprints(self, item_indices: Sequence[int]) -> list[ItemFingerprint]:
        return self._fingerprinters.create_fingerprints(item_indices, self.get_keys(item_indices))

    def _locate_keys(self, keys: Collection[str]) -> dict[str, int]:
        """Return the index of the last item with each of ``keys`` that is in use."""
        if not keys:
            return {}
        return {key: index for index, key in enumerate(self._keys) if key in keys}

    def _link_orphaned_keys(
        self,
        store: LabelStore,
        groups: list[FingerprintGroup],
        stored_labels: Mapping[str, StoredLabel],
        orphaned_keys: set[str],
    ) -> dict[str, ColumnMap]:
        """Assign orphaned keys to the items that match their fingerprints.

        Returns the column map of each schema, as JSON, through which a key was assigned.
        """
        orphaned_labels = {key: stored_labels[key].label for key in orphaned_keys}
        id_keys = _collect_id_keys(groups)
        unlinked_keys = set(orphaned_keys)
        column_maps = {}

        # Start with the single-precision fingerprints: after a cast, the exact ones would report
        # a changed column.
        for group in sorted(groups, key=lambda group: not group.schema.as_float32):
            describes_ids = group.schema.describes_ids
            # If an item had an id and the items still have ids, equal content is not a match.
            excludes_id_keys = self.has_ids and not describes_ids
            eligible_keys = unlinked_keys - id_keys if excludes_id_keys else unlinked_keys
            candidates = group.select_keys(eligible_keys)
            fingerprinter = self._fingerprinters.select(group.schema)
            if fingerprinter is None or not candidates.fingerprints:
                continue

            separates_duplicates = store.separates_duplicates and not describes_ids
            linker = RecordLinker(fingerprinter, orphaned_labels, separates_duplicates)
            result = linker.link_items(candidates)
            if result is None:
                continue

            unlinked_keys.difference_update(result.keys.values())
            for item_index, key in result.keys.items():
                if self._keys[item_index] not in stored_labels:
                    self._keys[item_index] = key
                    column_maps[group.schema_json] = result.column_map
        return column_maps

    def _check_ids_unchanged(
        self, fingerprints: list[ItemFingerprint], stored_keys: Collection[str]
    ) -> None:
        groups = group_fingerprints(fingerprints, stored_keys)
        id_keys = _collect_id_keys(groups)
        index_by_key = self._locate_keys(stored_keys)
        for group in groups:
            if not group.schema.describes_ids and not group.schema.as_float32:
                candidates = group.select_keys(id_keys)
                check_ids_unchanged(self._fingerprinters.for_items, candidates, index_by_key)

    def _add_missing_fingerprints(
        self, store: LabelStore, fingerprints: list[ItemFingerprint], index_by_key: dict[str, int]
    ) -> None:
        """Save fingerprints for the labels from format 1 whose items are present."""
        fingerprinted_keys = {fingerprint.key for fingerprint in fingerprints}
        item_indices = [
            index for key, index in index_by_key.items() if key not in fingerprinted_keys
        ]
        store.add_fingerprints(self.compute_fingerprints(item_indices))

    def _replace_keys_with_ids(self, store: LabelStore, orphaned_keys: set[str]) -> None:
        """Move the linked labels to the keys of their ids, which no edit of an item changes."""
        item_indices = [index for index, key in enumerate(self._keys) if key in orphaned_keys]
        key_pairs = [(self._keys[index], self._base_keys[index]) for index in item_indices]
        self._keys = list(self._base_keys)
        store.replace_keys(key_pairs, self.compute_fingerprints(item_indices))

    def _compute_metadata(
        self, store: LabelStore, column_maps: dict[str, ColumnMap]
    ) -> ItemMetadata:
        occurrence_hashes = splitmix64(self._occurrence_numbers.astype(np.uint64))
        duplicate_groups = self._key_hashes
        if store.separates_duplicates:
            duplicate_groups = duplicate_groups ^ occurrence_hashes

        return ItemMetadata(
            external_ids=self._base_hashes ^ occurrence_hashes,
            sort_keys=self._compute_sort_keys(store, column_maps),
            duplicate_groups=duplicate_groups,
            has_duplicates=bool(count_prior_occurrences(duplicate_groups).any()),
        )

    def _compute_sort_keys(
        self, store: LabelStore, column_maps: dict[str, ColumnMap]
    ) -> FloatArray:
        """Return the sort keys that define the audit order, which is part of the store format.

        They are computed from the columns with which the task was created, so a change that
        preserves the fingerprints also preserves the audit rows.
        """
        if store.order_schema_json is None:
            return compute_format_1_sort_keys(self._base_keys, store.salt)

        schema = FingerprintSchema.from_json(store.order_schema_json)
        fingerprinter = self._fingerprinters.select(schema) or self._fingerprinters.for_items
        column_map = (
            column_maps.get(store.order_schema_json)
            or find_complete_column_map(schema.columns, fingerprinter.columns)
            or list(range(len(fingerprinter.columns)))
        )

        hashes = fingerprinter.compute_item_hashes(column_map, as_float32=not schema.describes_ids)
        salted_hashes = splitmix64(hashes ^ np.uint64(store.salt))
        occurrence_numbers = count_prior_occurrences(hashes).astype(np.uint64)
        return hashes_to_sort_keys(splitmix64(salted_hashes + occurrence_numbers))


def _collect_id_keys(groups: list[FingerprintGroup]) -> set[str]:
    """Return the keys of the items that had ids when their fingerprints were saved."""
    keys: set[str] = set()
    for group in groups:
        if group.schema.describes_ids:
            keys.update(group.get_keys())
    return keys
