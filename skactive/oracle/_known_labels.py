"""Validation of the ``known`` parameter of an Oracle."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from skactive._data.containers import count_rows, get_pandas_index, iter_rows
from skactive._data.partitioned import Partition, PartitionedRows, to_partitioned_or_indexable
from skactive._storage.item_index import BaseItemIndex
from skactive._storage.partitioned_index import PartitionedItemIndex
from skactive._targets.base import AnswerNormalizer
from skactive._targets.labels import is_blank
from skactive._typing import Label, TableLike
from skactive.oracle._request_batch import RequestBatch
from skactive.oracle._responses import parse_user_labels


def parse_known_labels(
    known: Any, items: TableLike, key_index: BaseItemIndex, normalizer: AnswerNormalizer
) -> dict[str, Label | None]:
    """Validate ``known``, as the user passed it, and return its labels by store key.

    Raises
    ------
    ValueError
        If an entry is invalid or refers to no item, or if duplicate items have different labels.
    """
    item_count = count_rows(items)
    item_indices: Sequence[int] = range(item_count)
    if isinstance(items, PartitionedRows) and isinstance(key_index, PartitionedItemIndex):
        known, item_indices = _select_partitioned_entries(known, items, key_index)
        items = items[item_indices]
    elif not _has_identifiers(known):
        _check_entry_count(len(known), item_count)

    batch = RequestBatch(item_indices, items, key_index.get_ids(item_indices), item_count)
    try:
        labels = parse_user_labels(known, batch, normalizer, none_abstains=False)
    except ValueError as error:
        raise ValueError(
            f"known must hold labels by id, or by position if there are no ids. {error}"
        ) from error
    return _merge_duplicates(labels, key_index.get_keys(list(labels)))


def _select_partitioned_entries(
    known: Any, items: PartitionedRows, key_index: PartitionedItemIndex
) -> tuple[object, list[int]]:
    """Return the entries of ``known`` in memory, and the items to which they may refer."""
    if not _has_identifiers(known):
        known = to_partitioned_or_indexable(known)
        _check_entry_count(count_rows(known), len(items))
        no_entries: dict[int, object] = {}
        entries = items.map_reduce(_collect_nonblank_entries, operator.or_, no_entries, known)
        # An empty list would be rejected as a missing response, unlike an empty dict.
        labels = list(entries.values()) if entries else {}
        return labels, list(entries)

    labels_by_id = dict(known.items())
    if key_index.has_ids:
        return labels_by_id, key_index.find_items_by_id(list(labels_by_id))

    indices = {int(item_id) for item_id in labels_by_id if str(item_id).strip().isdecimal()}
    return labels_by_id, sorted(index for index in indices if index < len(items))


def _collect_nonblank_entries(partition: Partition) -> dict[int, object]:
    """Return one partition's entries of ``known`` by item index, without the blank ones."""
    entries = enumerate(iter_rows(partition.aligned_rows[0]), partition.start)
    return {item_index: entry for item_index, entry in entries if not is_blank(entry)}


def _has_identifiers(known: object) -> bool:
    """Return whether ``known`` is a mapping or a Series, rather than one entry per item."""
    return isinstance(known, Mapping) or get_pandas_index(known) is not None


def _check_entry_count(entry_count: int, item_count: int) -> None:
    if entry_count != item_count:
        raise ValueError(
            f"known has {entry_count} entries for {item_count} items. Pass one entry per item, "
            "with None for an unknown label, or a dict from position or id to label."
        )


def _merge_duplicates(labels: dict[int, Label | None], keys: list[str]) -> dict[str, Label | None]:
    """Return ``labels`` by key, given the key of each entry. Equal keys must have equal labels."""
    first_indices: dict[str, int] = {}
    for (item_index, label), key in zip(labels.items(), keys, strict=True):
        first_index = first_indices.setdefault(key, item_index)
        if labels[first_index] != label:
            raise ValueError(
                f"Rows {first_index} and {item_index} are duplicates, but known gives them the "
                f"labels {labels[first_index]!r} and {label!r}. Make the labels equal, or pass "
                "ids= to treat the rows as different items."
            )
    return {key: labels[item_index] for key, item_index in first_indices.items()}
