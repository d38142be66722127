"""The items of one request, and the lookup of the item to which an answer refers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from skactive._data.containers import get_pandas_index, to_flat_list
from skactive._typing import TableLike

# Maps one kind of identifier (ids, pandas index values or texts) to the index within the batch.
_Lookup: TypeAlias = dict[object, int]


@dataclass(frozen=True, eq=False)
class RequestBatch:
    """The items for which labels are requested in one call.

    Attributes
    ----------
    item_indices : sequence of int
        The index of each item among all items.
    items : table-like
        The items of the batch, as the labeler sees them.
    ids : sequence or None
        The user's id of each item. If None, ``item_indices`` serve as ids.
    population_size : int
        The number of all items.
    """

    item_indices: Sequence[int]
    items: TableLike
    ids: Sequence[object] | None
    population_size: int

    def __len__(self) -> int:
        return len(self.item_indices)

    def find_batch_index(self, identifier: object, by_id_only: bool) -> int | None:
        """Return the index of the item that a dict key or a pair refers to, or None.

        If the labeler was given ids, ``by_id_only`` is True. Otherwise ``identifier`` may be the
        user's id, a value of the items' pandas index, or the text of an item.
        """
        if not isinstance(identifier, Hashable):
            return None

        lookups = [self._id_lookup] if by_id_only else self._visible_lookups
        for lookup in lookups:
            for candidate in (identifier, str(identifier).strip()):
                if candidate in lookup:
                    return lookup[candidate]
        return None

    def align_series_index(self, series_index: list[object]) -> list[int]:
        """Return the batch index of each entry of a pandas Series, given the index of the Series.

        A Series whose index identifies no items is aligned by order.

        Raises
        ------
        ValueError
            If the alignment is ambiguous, or is by order and the length is wrong.
        """
        sequential = list(range(len(self)))
        has_batch_length = len(series_index) == len(self)
        alignments = self._find_alignments(series_index)

        # A default index may be accidental, and would hide which entry is missing.
        if series_index == list(range(len(series_index))):
            alignments = [*alignments, sequential] if has_batch_length else []

        if any(alignment != alignments[0] for alignment in alignments):
            raise ValueError(
                "The Series could be aligned by its index or by its order, and the two differ. "
                "Pass a dict to align by id, or a list to align by order."
            )
        if alignments:
            return alignments[0]
        if not has_batch_length:
            raise ValueError(
                f"Expected one label per row, of shape ({len(self)},); "
                f"got shape ({len(series_index)},)."
            )
        return sequential

    def _find_alignments(self, series_index: list[object]) -> list[list[int]]:
        """Return the batch indices for each interpretation of ``series_index``."""
        sequential = list(range(len(self)))
        alignments = []
        for lookup in self._visible_lookups:
            if _identifies_distinct_items(lookup, series_index):
                alignments.append([lookup[value] for value in series_index])

        # The items' own index aligns by order, even if it has duplicate values.
        items_index = get_pandas_index(self.items)
        if series_index == items_index:
            return [*alignments, sequential]
        if alignments:
            return alignments

        if self.ids is None and _identifies_distinct_items(self._id_lookup, series_index):
            by_item_index = [self._id_lookup[value] for value in series_index]
            # A permutation of all item indices may also be the index of a shuffled data frame.
            is_permutation = len(series_index) == self.population_size
            return [by_item_index, sequential] if is_permutation else [by_item_index]

        if set(series_index) <= set(items_index or ()):
            raise ValueError(
                "The Series is not in the order of the items, and cannot be aligned because their "
                "index has duplicate values."
            )
        return []

    @cached_property
    def _id_lookup(self) -> _Lookup:
        """The lookup by id. It includes each id as a string, since JSON keys are strings."""
        lookup = _create_lookup(self.item_indices if self.ids is None else self.ids)
        string_lookup: _Lookup = {str(item_id): index for item_id, index in lookup.items()}
        return string_lookup | lookup

    @cached_property
    def _visible_lookups(self) -> list[_Lookup]:
        """The lookups by the identifiers that a labeler can know without receiving ``ids``."""
        lookups = [] if self.ids is None else [self._id_lookup]

        items_index = get_pandas_index(self.items)
        if items_index is not None:
            lookups.append(_create_lookup(items_index))

        values = to_flat_list(self.items)
        if values and all(isinstance(value, str) for value in values):
            lookups.append(_create_lookup(values))
        return lookups


def _create_lookup(identifiers: Sequence[object]) -> _Lookup:
    """Return the index of each identifier, or an empty lookup if they are not distinct."""
    lookup = {identifier: index for index, identifier in enumerate(identifiers)}
    return lookup if len(lookup) == len(identifiers) else {}


def _identifies_distinct_items(lookup: _Lookup, identifiers: list[object]) -> bool:
    are_distinct = len(set(identifiers)) == len(identifiers)
    return are_distinct and all(identifier in lookup for identifier in identifiers)
